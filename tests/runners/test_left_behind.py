"""CTest, Maven and Gradle, whose results are read from the files that they leave."""

import os

import pytest

from tests.support.toolchains import require

PROJECT = "cmake_minimum_required(VERSION 3.19)\nproject(p NONE)\nenable_testing()\n"
GREEN = {
    "CMakeLists.txt": PROJECT
    + 'add_test(NAME one COMMAND true)\nadd_test(NAME "two words" COMMAND echo Test Failed.)\n',
    "CMakePresets.json": '{"version": 3, "configurePresets": [{"name": "p", "binaryDir": "out/p"}],'
    '"testPresets": [{"name": "p", "configurePreset": "p"}]}',
}


@pytest.mark.toolchain
@pytest.mark.parametrize(
    "command",
    [
        "cmake -B build && ctest --test-dir build --output-on-failure -j 2",
        "mkdir build && cd build && cmake .. && ctest -N && ctest -VV --schedule-random --timeout 9 --no-tests=error",
        "cmake -B build && make -C build test",
        "cmake -B build && cmake --build build --target test; exit",
        "cmake --preset p && ctest --preset p -Q --repeat until-fail:2 --stop-on-failure",
        "cmake -B b && cd b && ctest -R one --output-junit out.xml && ctest -E one && test -s out.xml && rm -r ../b",
        "build=$(mktemp -d) && cmake -B $build && ctest --test-dir $build -C Debug",
        "cmake -B build && cd build && touch DartConfiguration.tcl && ctest -T Test",
    ],
)
def test_everyday_commands_of_ctest(checks, monkeypatch, command):
    require(monkeypatch, "cmake")
    assert checks.passes(GREEN, command).passing == {"ctest::one", "ctest::two words"}


KINDS = """add_test(NAME fails COMMAND sh -c "echo not 2; exit 1")
add_test(NAME absent COMMAND no-such-program)
add_test(NAME hangs COMMAND sleep 20)
add_test(NAME must_fail COMMAND false)
add_test(NAME says COMMAND echo wrong)
add_test(NAME skips COMMAND sh -c "exit 77")
add_test(NAME disabled COMMAND true)
add_test(NAME starts_ctest COMMAND sh -c "cmake -S ../inner -B inner && ! ctest --test-dir inner")
set_tests_properties(hangs PROPERTIES TIMEOUT 0.2)
set_tests_properties(must_fail PROPERTIES WILL_FAIL TRUE)
set_tests_properties(says PROPERTIES PASS_REGULAR_EXPRESSION right)
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
set_tests_properties(disabled PROPERTIES DISABLED TRUE)
"""


def test_each_kind_of_result_of_ctest(checks, monkeypatch):
    require(monkeypatch, "cmake")
    files = {
        "CMakeLists.txt": PROJECT + KINDS,
        "inner/CMakeLists.txt": PROJECT + "add_test(NAME inner COMMAND false)\n",
    }
    results = checks.run(files, "cmake -B build && ctest --test-dir build").results
    assert results.passing == {"ctest::must_fail", "ctest::starts_ctest"}
    assert results.skipped == {"ctest::skips", "ctest::disabled"}
    assert results.failing.keys() == {"ctest::fails", "ctest::absent", "ctest::hangs", "ctest::says"}
    assert results.failing["ctest::fails"] == "not 2"


def report(name):
    return f'<testsuite><testcase classname="p.A" name="{name}"/></testsuite>'


def test_only_the_reports_that_this_check_wrote_count(checks):
    files = {"pom.xml": "", "target/surefire-reports/TEST-committed.xml": report("committed"), "old": report("old")}
    checks.settings = {"setup": "mkdir -p m/target/surefire-reports && cp old m/target/surefire-reports/TEST-old.xml"}
    assert checks.run(files, "true").results is None
    command = f"sleep 0.1; touch target/*/*; echo '{report('new')}' >target/surefire-reports/TEST-new.xml"
    assert checks.passes(files, command).passing == {"p.A::new"}


JAVA = {
    "src/test/java/p/ATest.java": """package p;
import org.junit.*;
public class ATest {
    @Test public void good() {}
    @Test public void bad() { Assert.assertEquals(1, 2); }
    @Ignore @Test public void later() {}
}
""",
    "src/test/java/p/BTest.java": """package p;
import org.junit.*;
public class BTest {
    @BeforeClass public static void start() { throw new IllegalStateException("no server"); }
    @Test public void heldUp() {}
}
""",
}
JARS = "/usr/share/maven-repo"


def require_jars(monkeypatch, tool):
    require(monkeypatch, tool)
    if not os.path.isdir(f"{JARS}/org/apache/maven/plugins/maven-surefire-plugin"):
        pytest.skip(f"{tool} needs Debian's jars: run make test-toolchains")


def assert_java_results(trial):
    results = trial.results
    assert results, trial.output
    assert (results.passing, results.skipped) == ({"p.ATest::good"}, {"p.ATest::later"})
    assert "expected:<1> but was:<2>" in results.failing["p.ATest::bad"]
    assert [("no server" in results.failing[name]) for name in results.stand_ins] == [True]


@pytest.mark.toolchain
def test_maven(checks, monkeypatch):
    require_jars(monkeypatch, "mvn")
    plugins = "".join(
        f"<plugin><artifactId>{name}</artifactId><version>{max(os.listdir(folder))}</version></plugin>"
        for name in ("maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin")
        for folder in [f"{JARS}/org/apache/maven/plugins/{name}"]
    )
    pom = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>p</groupId><artifactId>p</artifactId><version>1</version>
<properties><maven.compiler.source>11</maven.compiler.source>
<maven.compiler.target>11</maven.compiler.target></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
</dependencies><build><plugins>{plugins}</plugins></build></project>"""
    assert_java_results(checks.run(JAVA | {"pom.xml": pom}, f"mvn --offline -q -Dmaven.repo.local={JARS} test"))


@pytest.mark.toolchain
def test_gradle(checks, monkeypatch):
    require_jars(monkeypatch, "gradle")
    build = """plugins { id 'java' }
dependencies { testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar') }
test { ignoreFailures = true }
"""
    # Java takes its home from the system's list of users, and a command cannot write there.
    command = "gradle --gradle-user-home ~/.gradle --offline test"
    # After the set-up has run it, Gradle would find the task up to date.
    checks.settings = {"setup": command}
    assert_java_results(checks.run(JAVA | {"build.gradle": build}, command))
