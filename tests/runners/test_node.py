import json

import pytest

from tests.support.toolchains import require, require_package

pytestmark = pytest.mark.toolchain

SUITE = 'describe("lib", () => { it("is 2", () => { if (require("../lib.js").two() !== 2) throw new Error(); }); });\n'
IMPORT = 'const { describe, it } = require("node:test");\n'
NAME = {"test/a.test.js::lib > is 2"}


def package(script, suite=SUITE):
    return {
        "package.json": json.dumps({"scripts": {"test": script}}),
        "lib.js": "exports.two = () => 2;\n",
        "test/a.test.js": suite,
    }


@pytest.mark.parametrize("own", [True, False], ids=["the machine's node", "a new node"])
@pytest.mark.parametrize(
    "command",
    [
        "NODE_OPTIONS=--test-reporter=dot npm test",
        "NODE_OPTIONS='--test-reporter dot' node --test --test-reporter-destination=stderr",
        "NODE_OPTIONS='--test-reporter=dot --test-reporter-destination=out' node --test && test -s out",
        "node --test --test-reporter junit --test-reporter-destination out test/a.test.js && grep -q testcase out",
        "node --test-reporter=dot --test-reporter=tap --test-reporter-destination={stdout,out} --test && test -s out",
        "node --test --test-concurrency=1 --test-timeout=60000 --test-force-exit --test-name-pattern='is 2'",
        "node --enable-source-maps --import ./lib.js --test --experimental-test-coverage -- test/a.test.js",
        "npm test >ours && command -p env -i $(node -p process.execPath) --test >real && "
        "[[ $(tail -n 1 ours | cut -c 1-5) == $(tail -n 1 real | cut -c 1-5) ]]",
    ],
)
def test_nodes_own_runner(checks, monkeypatch, command, own):
    require(monkeypatch, "node", own=own)
    assert checks.passes(package("node --test", IMPORT + SUITE), command).passing == NAME


@pytest.mark.parametrize(
    "options",
    [
        "--experimental-test-coverage --test-coverage-lines=100 --test-coverage-functions=100",
        "--experimental-test-coverage --test-coverage-lines=100 --test-coverage-exclude='test/**'",
        "--experimental-test-coverage --test-coverage-lines=100 --test-coverage-include='**/*.{js,cjs}'",
        "--test-isolation=none --test-skip-pattern=absent 'test/**/*.test.js'",
    ],
)
def test_the_options_of_a_new_node(checks, monkeypatch, options):
    require(monkeypatch, "node")
    assert checks.passes(package(f"node --test {options}", IMPORT + SUITE), "npm test").passing == NAME


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("jest", "npm test -- --ci -i --verbose --bail --silent --watchAll=false --detectOpenHandles --forceExit"),
        ("jest --coverage", """npm test -- --coverageThreshold='{"global": {"lines": 100}}' --maxWorkers=2 -t lib"""),
        ("jest --json", "npm test --silent >out && node -e 'JSON.parse(fs.readFileSync(\"out\"))'"),
        ("jest --json --outputFile out", "npm test && grep -q numPassedTests out"),
        ("jest --clearCache && jest --version && jest --listTests && jest --reporters summary", ""),
        ("node --experimental-vm-modules node_modules/jest/bin/jest.js --passWithNoTests", ""),
        ("vitest --globals --run", ""),
        ("vitest --globals", "npm test -- --run"),
        ("vitest run --globals --run --silent --bail 1 --retry 1 --no-file-parallelism --pool threads -t lib", ""),
        ("vitest --globals --watch=false --reporter verbose test/a", ""),
        ("vitest --globals --no-watch --reporter=junit --outputFile=out && grep -q testcase out", ""),
        ("vitest run --globals --reporter=json --outputFile.json=out && grep -q numPassedTests out", ""),
        ("vitest list --globals && vitest -v", "npm test && npx vitest related lib.js test/a.test.js --globals --run"),
        ("mocha --recursive --bail --check-leaks --forbid-only --exit -R dot -t 5000 --retries 1 -r ./lib.js", ""),
        ("mocha --parallel --jobs 2 --grep lib 'test/**/*.js'", ""),
        ("mocha --reporter json --reporter-option output=out && grep -q passes out", ""),
        ("mocha --list-reporters && mocha -V && mocha --node-option enable-source-maps -- test/a.test.js", ""),
    ],
)
def test_runners_from_npm(checks, monkeypatch, script, command):
    runner = next(name for name in ("jest", "vitest", "mocha") if name in script)
    checks.shared = require_package(monkeypatch, runner, checks.checkout)
    assert checks.passes(package(script), command or "npm test").passing == NAME


NESTED = """const assert = require("node:assert");
const { fork, spawn, spawnSync } = require("node:child_process");
it("outer", async () => {
  assert(!process.env.PATH.includes("shoal-runners"));
  assert(!process.execArgv.join().includes("exit.cjs"));
  const { NODE_TEST_CONTEXT, ...env } = process.env;
  assert.equal(spawnSync("node", ["--test", "inner.js"], { env }).status, 1);
  spawn("sleep", ["170"], { stdio: ["ignore", "ignore", NODE_TEST_CONTEXT ? "ignore" : "inherit"] }).unref();
});
"""


@pytest.mark.parametrize("script", ["node --test", "mocha"])
def test_a_test_finds_its_surroundings_unchanged_and_may_leave_a_server_running(checks, monkeypatch, script):
    checks.shared = require_package(monkeypatch, script.split()[0], checks.checkout)
    files = package(script, (IMPORT if "node" in script else "") + NESTED) | {"inner.js": "throw new Error();\n"}
    assert checks.passes(files, "npm test").passing == {"test/a.test.js::outer"}
