"""Making a task in which agents rebuild an installed program."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from shoal.config.loading.validation import Table, validate
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.text import counted
from shoal.judge.cases.normalisers import known_normalisers
from shoal.lab.programbench.case_files import CaseFiles, split
from shoal.lab.programbench.manuals import named_docs, own_docs
from shoal.lab.programbench.screening import TRIES, Screening, open_original
from shoal.lab.task import TASK_FILE

# As in ProgramBench, an executable that was committed does not count. A missing script is exit code 1, not 127.
_BUILD = "rm -f executable && chmod +x compile.sh && ./compile.sh && test -x executable"
_BUILD_SECONDS = 900
_GOAL = """\
Rebuild the program `{name}` from scratch. Its documentation is in docs/, and the command `reference` runs the \
original, so find out by experiment whatever the documentation leaves open.

Write the source, in any language that is installed, and a script compile.sh at the top of the repository. Run in a \
fresh copy with no network, compile.sh must build ./executable. That must match the original in stdout, stderr, exit \
code and the files that it changes. It is started from other folders, and must do the work itself: it may not call \
the original, or another program that does the same job.

The result is the share of hidden cases in which the two agree, so cover every option, edge case and error.
"""


@dataclass(frozen=True)
class ProgramOptions:
    """The arguments of `shoal tasks program`."""

    program: str
    cases: Sequence[Path]
    docs: Sequence[Path] = ()
    visible: float = 0.0
    seed: int = 0
    normalise: Sequence[str] = ()
    timeout: str | None = None


@dataclass(frozen=True)
class ProgramTask:
    """The summary of a task that was made."""

    folder: str
    docs: list[str]
    visible: int
    hidden: int
    left_out: dict[str, str]
    constant_reward: float
    """The reward of a program that gives the commonest answer to every hidden case."""


async def make_task(
    options: ProgramOptions, out: Path, environ: Mapping[str, str], tell: Callable[[str], None]
) -> ProgramTask:
    out = out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsageError(f"{out} exists, and is not an empty folder.", "Remove it, or give another --out.")
    written = (word for each in options.normalise for word in each.split(",") if word.strip())
    normalisers = known_normalisers(written, "--normalise") | {"program-name"}
    settings = _settings(options, normalisers)
    config = validate(Config, settings, "")
    files = CaseFiles(options.cases, normalisers)
    left_out = {name: f"it has the same inputs as {first}" for name, first in files.repeats().items()}
    cases = {name: case for name, case in files.cases.items() if name not in left_out}
    async with open_original(config, environ) as original:
        secrets = [original.reference.hidden[0], *files.sources.values()]
        docs = named_docs(options.docs, secrets) if options.docs else await own_docs(original, environ)
        tell(f"Running {original.reference.name} {TRIES} times on {counted(len(cases), 'case')}.")
        screening = Screening(original, cases)
        await screening.run()
    left_out = dict(sorted((left_out | screening.faults).items()))
    if not (sound := cases.keys() - left_out.keys()):
        first = min(screening.faults)
        raise UsageError(
            f"No case is left. In {first}, {left_out[first]}.",
            "Try --normalise, as with timestamps or sorted-lines, or a longer --timeout.",
        )
    visible, hidden = split(sound, options.visible, options.seed)
    if visible:
        settings["cases"]["folder"] = "cases"
    else:  # Teams that need a judge still have one.
        settings["check"]["command"] = _BUILD
    out.parent.mkdir(parents=True, exist_ok=True)
    # Two levels down, so that a study of the folder around it never finds half a task.
    with tempfile.TemporaryDirectory(prefix=".making-", dir=out.parent) as scratch:
        draft = Path(scratch, "task")
        for name, data in {".gitignore": b"/executable\n", **{f"docs/{n}": d for n, d in docs.items()}}.items():
            (draft / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / "repo" / name).write_bytes(data)
        files.write(visible, draft / "repo" / "cases")
        files.write(hidden, draft / "held-out")
        text = tomli_w.dumps(settings | {"reward": {"by": "held-out"}}, multiline_strings=True)
        (draft / TASK_FILE).write_bytes(text.encode())
        draft.replace(out)
    return ProgramTask(
        str(out), sorted(docs), len(visible), len(hidden), left_out, screening.most_alike(hidden) / len(hidden)
    )


def _settings(options: ProgramOptions, normalisers: frozenset[str]) -> Table:
    program = options.program.strip()
    if not program:
        raise UsageError("The program has no name.", "Give a name on PATH, or a path.")
    cases = {"build": _BUILD, "program": "./executable", "normalise": sorted(normalisers)}
    return {
        "goal": _GOAL.format(name=Path(program).name),
        "reference": {"program": os.path.abspath(os.path.expanduser(program)) if "/" in program else program},
        "check": {"timeout": _BUILD_SECONDS},
        "cases": cases | ({"timeout": options.timeout} if options.timeout else {}),
        "held_out": {"path": "held-out"},
    }
