"""Build a new tool from a spec in a folder that holds nothing else, with the real cargo and a scripted model."""

import json
import subprocess
import threading

import pytest

from shoal.journal import events
from tests.support.project import FINISH, bash, steps, together, write
from tests.support.swarms import WAIT, after, at_once, each
from tests.support.toolchains import require

SPEC = "# tally\n\n`tally lines` and `tally words` print how many of those their input has.\n"
MANIFEST = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
# The two dependencies go far apart in the manifest, and side by side in the lock file.
ROOT = MANIFEST.format("tally") + "\n[dependencies]\n# lines\n\n# Counters that split lines:\n\n# words\n"
MAIN = """\
mod lines;
mod words;

fn main() {
    let text = std::io::read_to_string(std::io::stdin()).unwrap();
    let by_line = std::env::args().nth(1).as_deref() == Some("lines");
    println!("{}", if by_line { lines::count(&text) } else { words::count(&text) });
}
"""
STUB = "pub fn count(_: &str) -> usize { 0 }\n"
LOCK = "cargo generate-lockfile --offline"
CHECK = "cargo test --offline --locked -q"


def counter(name, method):
    test = '#[test]\nfn counts() { assert_eq!(count("a\\nb\\n"), 2) }\n'
    library = f"pub fn count(text: &str) -> usize {{ text.{method}().count() }}\n"
    return together(
        [
            write(f"{name}/Cargo.toml", MANIFEST.format(f"count-{name}")),
            write(f"{name}/src/lib.rs", library),
            write(f"src/{name}.rs", f"pub use count_{name}::count;\n{test}"),
            bash(f"""sed -i 's|^# {name}$|count-{name} = {{ path = "{name}" }}|' Cargo.toml && {LOCK}"""),
        ]
    )


@pytest.mark.slow
def test_a_tool_is_built_from_a_spec_and_its_lock_file_needs_no_merger(project, monkeypatch):
    require(monkeypatch, "cargo")
    files = {"Cargo.toml": ROOT, "src/main.rs": MAIN, "src/lines.rs": STUB, "src/words.rs": STUB}
    skeleton = together(write(path, text) for path, text in (files | {".gitignore": "target/\n"}).items())
    ready = {"lines": threading.Event(), "words": threading.Event()}

    def worker(name, method, other):
        def finish(turn):
            ready[name].set()
            return after(ready[other], FINISH)(turn)

        return steps(counter(name, method), finish)

    workers = each(
        skeleton=steps(skeleton + bash(LOCK)),
        lines=worker("lines", "lines", "words"),
        words=worker("words", "split_whitespace", "lines"),
    )
    lead = steps(at_once("skeleton of SPEC.md"), WAIT, at_once("lines counter", "words counter"), WAIT)
    project.put({"SPEC.md": SPEC})
    with project.serving(lead=lead, worker=workers) as server:
        config = project.config_file(server, team="lead", lock_files={"Cargo.lock": LOCK})
        done = project.command("run", "Build what SPEC.md describes.", "--check", CHECK, "--config", config, "--json")
    report, run = json.loads(done.stdout), project.outcome(server)

    assert (done.returncode, report["status"], report["landed"], report["conflicts"]) == (0, "passed", 3, 1), (
        done.stderr
    )
    assert {turn.model for turn in server.turns} == {"lead", "worker"}
    assert f"`{LOCK}` wrote Cargo.lock again" in run.events(events.Landed)[-1].detail

    def shell(command, text=""):
        ran = subprocess.run(command, shell=True, cwd=project.root, input=text, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    shell(run.events(events.SessionEnded)[-1].take)
    shell("cargo build --offline --locked -q")
    assert [shell(f"target/debug/tally {what}", "one two\nthree\n") for what in ("lines", "words")] == ["2\n", "3\n"]
    assert project.git("status", "--porcelain") == ""
