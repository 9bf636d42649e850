"""`memory publish`, `verify`, `checkout`, `sync` and `reindex`."""

import getpass
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from msgspec.structs import replace

from shoal.api.memory import RUN, MemoryLocation, judge_result, settings_of, verify_result, with_evaluator_of
from shoal.cli.commands.memory.lookup import Answer, choose_setup, facts_of, find
from shoal.cli.commands.memory.read import described
from shoal.cli.views.terminal import tell
from shoal.cli.views.wording import indented
from shoal.config.loading.settings import Flags, load_config
from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.folders import git_from_here
from shoal.core.record import REPORT, RESULT, SETUP, Listing, Record
from shoal.core.text import counted, encode, listed, one_line
from shoal.git.command import GitError, git
from shoal.memory import export
from shoal.memory.drawing import SHORT
from shoal.memory.sync import sync
from shoal.research.recorder import EVALUATOR_SETTINGS, JUDGE
from shoal.teams import team_options

_KINDS = (RESULT, "observation", "insight", "hypothesis", REPORT)
_MOST_TEXT, _MOST_DETAIL, _MOST_AUTHOR, _MOST_PARENTS = 500, 50_000, 60, 20
_ONLY_A_NOTE = "The memory has no setup yet, so this is a note: `search` finds it, but no analysis will list it."


@dataclass(frozen=True)
class PublishRequest:
    """The arguments of `memory publish`."""

    kind: str
    text: str
    detail: str
    author: str | None
    parents: list[str]
    evaluator: str | None
    from_ref: str | None
    flags: Flags

    @property
    def begins_setup(self) -> bool:
        return any(value is not None for value in self.flags.values.values())


async def publish(location: MemoryLocation, request: PublishRequest) -> Answer:
    draft = _draft(location, request)
    parents = [await find(location.memory, prefix) for prefix in request.parents]
    draft = replace(draft, parents=tuple(dict.fromkeys(parent.id for parent in parents)))
    setup, _ = await choose_setup(location.memory, request.evaluator)
    # What it builds on decides the evaluator.
    if judged := [parent for parent in parents if parent.record.evaluator]:
        named, (setup, _) = setup, await choose_setup(location.memory, judged[0].record.evaluator)
        if request.evaluator is not None and named != setup:
            raise UsageError(f"Record {judged[0].id[:SHORT]} is under another evaluator than --evaluator names.")
    if draft.kind == RESULT:
        lineage = [] if request.begins_setup else await _base(location, judged, setup)
        config = _config(location, request.flags, lineage)
        oid, notes = await judge_result(location, config, lineage, request.from_ref, draft)
        tell(*notes)
    else:
        if setup:
            draft = replace(draft, evaluator=setup.record.evaluator, minimize=setup.record.minimize)
        oid = await location.memory.publish(draft)
    listing = await find(location.memory, oid)
    return Answer([*described(listing), *([] if listing.record.evaluator else ["", _ONLY_A_NOTE])], facts_of(listing))


def _draft(location: MemoryLocation, request: PublishRequest) -> Record:
    kind, text = request.kind.strip().lower(), " ".join(encode(request.text).decode().split())
    if kind not in _KINDS:
        hint = f"The kinds are {listed(_KINDS)}. `shoal memory verify` makes a verification."
        raise UsageError(f'A record of kind "{one_line(kind, 40)}" cannot be published.', hint)
    if not 0 < len(text) <= _MOST_TEXT:
        raise UsageError(f"TEXT must have from 1 to {_MOST_TEXT} characters.", "A longer account goes in --detail.")
    if len(request.detail) > _MOST_DETAIL or len(request.parents) > _MOST_PARENTS:
        raise UsageError(f"A record takes at most {_MOST_DETAIL:,} characters of detail and {_MOST_PARENTS} parents.")
    if any(
        isinstance(value, str) and not value.strip() for value in (request.from_ref, *request.flags.values.values())
    ):
        raise UsageError("--from, --check or --score is empty.", "Give it a value, or leave it out.")
    if kind != RESULT and (request.from_ref or request.begins_setup):
        raise UsageError("Only a result has code and a score.", "Leave out --from, --check, --score and --minimize.")
    if request.begins_setup and request.evaluator is not None:
        raise UsageError("--check, --score and --minimize begin a setup, so they cannot go with --evaluator.")
    detail = encode(request.detail).decode().replace("\r\n", "\n").strip()
    return Record(kind, text, _author(location, request.author), RUN, int(time.time()), detail)


def _author(location: MemoryLocation, given: str | None) -> str:
    """The author's name, in lower case so that one person is one author."""
    if given is None:
        with suppress(GitError):
            given = git(location.root, "config", "user.name")
        with suppress(KeyError, OSError):
            given = given or getpass.getuser()
    author = " ".join((given or "").lower().split())
    if not 0 < len(author) <= _MOST_AUTHOR or not author.isprintable() or author == JUDGE:
        hint = f'Give --author up to {_MOST_AUTHOR} printable characters. "{JUDGE}" is taken.'
        raise UsageError(f'"{one_line(author, 80)}" cannot be an author.', hint)
    return author


async def _base(location: MemoryLocation, parents: list[Listing], setup: Listing | None) -> list[Listing]:
    """The lineage of the code that a new result builds on: a parent's, else that behind a parent, else the setup's."""
    own = [parent for parent in parents if setup and parent.record.evaluator == setup.record.evaluator]
    for parent in sorted(own, key=lambda each: not each.record.code):
        steps = [step for step in await location.memory.lineage(parent.id) if step.record.code]
        if steps and steps[0].record.evaluator == parent.record.evaluator:
            return steps
    return [setup] if setup else []


def _config(location: MemoryLocation, flags: Flags, lineage: list[Listing]) -> Config:
    config = load_config(location.root, location.subfolder, flags, location.environ, team_options())
    if lineage:
        unset = load_config(
            location.root, location.subfolder, Flags(config_file=flags.config_file), location.environ, team_options()
        )
        if changed := sorted(name for name in EVALUATOR_SETTINGS if getattr(config, name) != getattr(unset, name)):
            raise UsageError(f"--set cannot change {listed(changed)}: the setup decides how its results are judged.")
        config = with_evaluator_of(_setup(lineage), config)
    if not config.is_judged:
        raise UsageError("There is nothing to judge a result by.", "Give --score or --check, or set one in shoal.toml.")
    if config.check.minimize and not config.check.score:
        raise UsageError("There is no score to minimize.", "Give --score, or leave --minimize out.")
    where = "with no sandbox" if config.sandbox == "none" else "in the sandbox"
    tell(f"Judging {where}: {one_line('; '.join(_commands(config).values()), 300)}")
    return config


def _setup(lineage: list[Listing]) -> Listing:
    if lineage[0].record.kind != SETUP:
        raise UsageError(f"Record {lineage[-1].id[:SHORT]} does not go back to a setup, so nothing says how to run it.")
    return lineage[0]


def _commands(config: Config) -> dict[str, str]:
    commands = {"setup": config.setup, "check": config.check.command, "build": config.cases.build}
    commands |= {"cases": config.cases.program, "artifact": config.artifact.command, "score": config.check.score}
    return {name: command for name, command in commands.items() if command}


async def verify(location: MemoryLocation, prefix: str, given: str | None, flags: Flags) -> Answer:
    target, author = await find(location.memory, prefix), _author(location, given)
    if target.record.kind != RESULT:
        raise UsageError(f"Record {target.id[:SHORT]} is not a result, and only a result can be run again.")
    if (target.record.author, target.record.run) == (author, RUN):
        raise UsageError(f"Record {target.id[:SHORT]} is by {author}, and must be verified by someone else.")
    lineage = await location.memory.lineage(target.id)
    listing = await find(
        location.memory, await verify_result(location, _config(location, flags, lineage), lineage, author)
    )
    status = (await find(location.memory, target.id)).status
    claim = "Result" if target.record.passed else "The failure of result"
    lines = [*described(listing), "", f"{claim} {target.id[:SHORT]} is now {status}."]
    return Answer(lines, facts_of(listing) | {"target_status": status}, int(listing.record.finding != "confirmed"))


async def checkout(location: MemoryLocation, prefix: str, out: Path | None) -> Answer:
    listing = await find(location.memory, prefix)
    if not listing.record.code:
        raise UsageError(f"Record {listing.id[:SHORT]} has no code.", "Only a result or a setup has.")
    lineage = await location.memory.lineage(listing.id)
    commands = _commands(settings_of(_setup(lineage)))
    branch = commit = None
    if out:
        out = out.expanduser().resolve()
        export.write_files(location.records, listing.record.code, out)
        lines = [f"The files of {listing.id[:SHORT]} are in {out}."]
    else:
        branch, commit, base = export.make_branch(location.records, location.root, lineage)
        origin = f"on your commit {base[:SHORT]}" if base else "apart from your history, which lacks its starting files"
        switch = f"    {git_from_here(location.root)} switch {branch} --no-overwrite-ignore"
        lines = [f"The branch {branch} has its lineage, {origin}. To work on it:", switch]
    if listing.record.kind == RESULT:
        lines += ["To run it again in the sandbox:", f"    shoal memory verify {listing.id[:SHORT]}"]
    lines += ["It was judged by these commands. By hand they have no sandbox, so read them and the code first:"]
    lines += map(indented, commands.values())
    facts = {"id": listing.id, "branch": branch, "commit": commit, "folder": out and str(out), "commands": commands}
    return Answer(lines, facts)


async def sync_with(location: MemoryLocation, remote: str | None) -> Answer:
    done = sync(location.records, location.root, remote)
    moves = {"into the memory": done.received, "into your repository": done.stored}
    moves |= {f"to {one_line(remote)}": done.pushed} if remote else {}
    lines = [f"New records of {counted(len(refs), 'writer')} went {where}." for where, refs in moves.items() if refs]
    lines += [f"{one_line(ref)} was left out: {why}." for ref, why in done.skipped.items()]
    totals, facts = await _totals(location)
    return Answer([*(lines or ["There was nothing new."]), totals], asdict(done) | facts, int(bool(done.skipped)))


async def reindex(location: MemoryLocation) -> Answer:
    await location.memory.reindex()
    totals, facts = await _totals(location)
    return Answer(["The index has been built again.", totals], facts)


async def _totals(location: MemoryLocation) -> tuple[str, dict[str, int]]:
    records, unreadable = await location.memory.counts()
    rest = f" It passes over {counted(unreadable, 'commit')}, malformed or from a later Shoal." if unreadable else ""
    return f"The memory has {counted(records, 'record')}.{rest}", {"records": records, "unreadable": unreadable}
