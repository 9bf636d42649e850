import pytest

from tests.support.toolchains import require

pytestmark = pytest.mark.toolchain

MANIFEST = '[package]\nname = "a-b"\nversion = "0.1.0"\nedition = "2021"\n[features]\nx = []\n'
CRATE = {
    "Cargo.toml": MANIFEST,
    "src/lib.rs": '#[test] fn inner() { print!("no end of line"); }\n#[test] #[ignore] fn slow() {}\n',
    "tests/it.rs": "#[test] #[should_panic] fn outer() { panic!() }\n",
}
BOTH = {"a-b.lib::inner", "a-b.test.it::outer"}


@pytest.fixture(autouse=True)
def cargo(monkeypatch):
    require(monkeypatch, "cargo")


@pytest.fixture
def nextest(monkeypatch):
    require(monkeypatch, "cargo-nextest")


@pytest.mark.parametrize(
    "command",
    [
        "cargo test --workspace --all-targets --all-features --no-fail-fast --verbose",
        "cargo --color always test --release --no-default-features -F x -j 1 -p a-b",
        "CARGO_TERM_COLOR=always CARGO_TERM_QUIET=true cargo t -- --nocapture --test-threads=1",
        "CARGO_TERM_VERBOSE=true RUSTFLAGS='-D warnings' cargo test --tests -- --show-output --skip absent",
        "RUST_TEST_NOCAPTURE=1 cargo test --message-format short -- --format terse --color always",
        "cargo test --no-run && cargo test --lib inner && cargo test --test it -- --exact outer && cargo test --doc",
        "cd src && cargo test --manifest-path ../Cargo.toml --target-dir ../out",
    ],
)
def test_everyday_commands(checks, command):
    assert checks.passes(CRATE, command).passing == BOTH


@pytest.mark.parametrize(
    "command",
    [
        "cargo nextest run",
        "cargo nextest r --workspace --all-features --fail-fast --retries 2 -j 1 --color always",
        "cargo nextest run --no-capture --status-level none --final-status-level none",
        "NEXTEST_FINAL_STATUS_LEVEL=none cargo nextest run --cargo-quiet --success-output final -- --skip absent",
        "cargo nextest list && cargo nextest run -E 'test(inner)' && cargo nextest run outer",
        "cargo nextest run --partition count:1/1 --no-tests=fail && cargo test --doc",
        "cargo nextest --profile ci run && test -f target/nextest/ci/junit.xml",
    ],
)
def test_nextest_names_tests_as_cargo_does(checks, nextest, command):
    config = '[profile.ci]\nfailure-output = "immediate-final"\n[profile.ci.junit]\npath = "junit.xml"\n'
    results = checks.passes(CRATE | {".config/nextest.toml": config}, command)
    assert (results.passing, results.skipped) == (BOTH, {"a-b.lib::slow"})


def test_nextest_gives_each_kind_of_result(checks, nextest):
    code = """#[test] fn a_fails() { assert_eq!(1, 2); }
#[test] fn aborts() { std::process::abort() }
#[test] fn flaky() { assert!(std::fs::create_dir("tried").is_err()); }
#[test] fn good() {}
"""
    files = {"Cargo.toml": MANIFEST, "src/lib.rs": code, "src/main.rs": "fn main() {}\n#[test] fn in_program() {}\n"}
    results = checks.run(files, "cargo nextest run -j 1 --retries 1").results
    assert results.passing == {"a-b.lib::good", "a-b.lib::flaky", "a-b.bin.a-b::in_program"}
    assert results.failing.keys() == {"a-b.lib::a_fails", "a-b.lib::aborts"}
    assert "left: 1 right: 2" in results.failing["a-b.lib::a_fails"]

    broken = checks.run(files | {"src/lib.rs": "fn f() -> i32 { () }\n"}, "cargo nextest run").results
    assert broken.failing == {
        "(all tests)": "it could not be loaded: error[E0308]: mismatched types --> src/lib.rs:1:17"
    }


@pytest.mark.parametrize("command", ["cargo test", "cargo nextest run"])
def test_a_test_finds_its_surroundings_unchanged_and_may_leave_a_server_running(checks, nextest, command):
    code = """#[test] fn t() {
    for name in ["CARGO_TERM_COLOR", "NEXTEST_FAILURE_OUTPUT", "PYTEST_ADDOPTS"] {
        assert!(std::env::var(name).is_err());
    }
    assert!(!std::env::var("PATH").unwrap().contains("shoal-runners"));
    std::process::Command::new("sleep").arg("170").spawn().unwrap();
}
"""
    assert checks.passes({"Cargo.toml": MANIFEST, "src/lib.rs": code}, command).passing == {"a-b.lib::t"}
