"""The job: port a TypeScript library to Rust. Real cargo, and a scripted model."""

import asyncio
import json
import zlib

from shoal.journal.events import Judged
from shoal.journal.writer import Journal
from tests.support.project import bash, by_task, delegate, steps, write
from tests.support.server import call
from tests.support.toolchains import require

ORIGINAL = {
    "slug.ts": 'export const slug = (text: string) => text.trim().toLowerCase().split(/\\s+/).join("-");\n',
    "clamp.ts": "export const clamp = (n: number, low: number, high: number) => Math.min(Math.max(n, low), high);\n",
}
SLUG = 'pub fn slug(text: &str) -> String { text.to_lowercase().split_whitespace().collect::<Vec<_>>().join("-") }\n'
CLAMP = "pub fn clamp(n: f64, low: f64, high: f64) -> f64 { n.max(low).min(high) }\n"
PACKAGE = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n[lib]\ndoctest = false\n'
START = {
    ".gitignore": "Cargo.lock\n",
    "Cargo.toml": '[workspace]\nmembers = ["slug", "clamp"]\nresolver = "2"\n[profile.dev]\ndebug = false\n',
    "slug/Cargo.toml": PACKAGE.format("slug"),
    "slug/src/lib.rs": 'mod port;\npub use port::*;\n#[test] fn joins() { assert_eq!(slug(" A  b"), "a-b"); }\n',
    "slug/src/port.rs": "pub fn slug(_: &str) -> String { todo!() }\n",
    "clamp/Cargo.toml": PACKAGE.format("clamp"),
    "clamp/src/lib.rs": "mod port;\npub use port::*;\n#[test] fn caps() { assert_eq!(clamp(5., 0., 2.), 2.); }\n",
    "clamp/src/port.rs": "pub fn clamp(_: f64, _: f64, _: f64) -> f64 { todo!() }\n",
}


def test_a_lead_ports_a_library_on_warm_builds_and_the_last_verdict_is_clean(project, tmp_path, monkeypatch):
    require(monkeypatch, "cargo")
    (source := tmp_path / "original").mkdir()
    for name, text in ORIGINAL.items():
        (source / name).write_text(text)

    def porter(name, code):
        look = bash(f"cat {source}/{name}.ts; echo >>{source}/{name}.ts")
        return steps(look, write(f"{name}/src/port.rs", code), bash(f"cargo test {name} --no-run"))

    # The judge passes only if it can read the original and cannot write it.
    check = (
        f"grep -q toLowerCase {source}/slug.ts && ! touch {source}/slug.ts 2>/dev/null"
        " && { test -d target && echo started warm || echo started clean; } && cargo test"
    )
    wait = call("wait_for_updates")
    run = project.commit(START).run(
        goal=f"Port the library in {source} to Rust.",
        team="lead",
        lead=steps(delegate("slug"), wait, delegate("clamp"), wait),
        worker=by_task({"slug": porter("slug", SLUG), "clamp": porter("clamp", CLAMP)}),
        read=[str(source)],
        builds={"folders": ["target"]},
        check={"command": check},
    )

    assert (run.status, run.files()) == ("passed", set(START))
    assert (run.file("slug/src/port.rs"), run.file("clamp/src/port.rs")) == (SLUG, CLAMP)
    assert {path.name: path.read_text() for path in source.iterdir()} == ORIGINAL
    for agent, name, other in (("worker-1", "slug", "clamp"), ("worker-2", "clamp", "slug")):
        looked, _, built, *_ = run.results(agent)
        assert ORIGINAL[f"{name}.ts"] in looked
        assert "Read-only file system" in looked
        assert f"Compiling {name}" in built
        assert f"Compiling {other}" not in built

    checks = [each for each in run.events(Judged) if each.key.count("/") == 1]  # The last checks are kept beside these.
    assert [(each.passed, asyncio.run(first_line(run, each))) for each in checks] == [
        (False, "started clean"),
        (False, "started warm"),
        (True, "started warm"),
        (True, "started clean"),
    ]
    assert checks[-1].tree == project.git("rev-parse", f"{run.branch}^{{tree}}")


async def first_line(run, judged):
    """Of what the check printed."""
    journal = Journal(run.folder.journal)
    try:
        verdict = json.loads(zlib.decompress(journal.blob(judged.verdict)))
        return zlib.decompress(journal.blob(verdict["log"])).decode().splitlines()[0]
    finally:
        await journal.close()
