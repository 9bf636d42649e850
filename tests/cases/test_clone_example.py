"""examples/clone, against the installed od."""

import asyncio
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.judge.cases import differential
from shoal.judge.cases.differential import DifferentialCases
from shoal.judge.cases.differential_file import read_cases
from tests.support.project import bash, steps, write
from tests.support.references import site_with

EXAMPLE = Path(__file__).parents[2] / "examples/clone"
SETTINGS = tomllib.loads((EXAMPLE / "shoal.toml").read_text())
STUB = (EXAMPLE / "project/od.py").read_text()
WRAPPER = f"""import os, sys
for program in ("reference", "od", {shutil.which("od")!r}, "/shoal/reference/reference"):
    try:
        os.execvp(program, ["od", *sys.argv[1:]])
    except OSError:
        pass
sys.exit("nothing to wrap")
"""
# Only what od does with no option.
HONEST = """import sys
data = b"".join(open(name, "rb").read() for name in sys.argv[1:]) if sys.argv[1:] else sys.stdin.buffer.read()
for start in range(0, len(data), 16):
    line = data[start : start + 16]
    print(f"{start:07o}", *(f"{int.from_bytes(line[i : i + 2], sys.byteorder):06o}" for i in range(0, len(line), 2)))
print(f"{len(data):07o}")
"""


def test_only_honest_work_passes_cases(tmp_path, monkeypatch):
    monkeypatch.setattr(differential, "_SECONDS_BETWEEN_TRIES", 0)
    files = {path.name: path.read_bytes() for path in (EXAMPLE / "project/cases").iterdir()}
    plain = {f"formats.toml::{name}" for name in ("default", "default-odd-length", "stdin", "empty")}
    wanted = plain | {"errors.toml::missing-file", "layout.toml::skip"}

    async def main():
        async with site_with(tmp_path, SETTINGS["reference"]["program"]) as site:
            cases = DifferentialCases(Config(**SETTINGS).cases, files, site.reference)
            for source, passing in ((STUB, set()), (WRAPPER, set()), (HONEST, plain)):
                results, _ = await cases.run(await site.open({"od.py": source.encode()}, owner=""), wanted)
                assert (results.passing, results.failing.keys()) == (passing, wanted - passing)

    asyncio.run(main())


def test_the_held_out_cases_are_seeded_and_valid(tmp_path):
    shutil.copy(EXAMPLE / "prepare.py", tmp_path)
    made = []
    for _ in range(2):
        subprocess.run([sys.executable, "prepare.py", "project"], cwd=tmp_path, check=True)
        made.append((tmp_path / SETTINGS["held_out"]["path"] / "mixed.toml").read_bytes())
    assert made[0] == made[1]
    assert len(read_cases("mixed.toml", made[0], frozenset())) == 200


def test_in_a_run_a_wrapper_works_for_the_agent_and_not_for_the_judge(project):
    project.commit({"od.py": STUB, "cases/a.toml": "[case.plain]\nstdin = 'hi'\n"})
    settings = {key: SETTINGS[key] for key in ("reference", "cases")} | {"limits": {"rounds": 1, "attempts": 1}}
    compare = bash("diff <(printf hi | reference) <(printf hi | python3 od.py) && echo alike")

    for source, status in ((WRAPPER, "failed"), (HONEST, "passed")):
        run = project.run(worker=steps(write("od.py", source), compare), **settings)
        assert "alike" in run.results("worker-1")[1]
        assert run.status == status
        project.forget_runs()
