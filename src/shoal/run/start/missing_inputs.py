"""Finding the ignored files and the variables that the check needs and a sandbox lacks, by trying it with them."""

import json
import re
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from shoal.core.errors import UsageError
from shoal.core.text import counted, listed
from shoal.core.verdict import Verdict
from shoal.core.work import Change
from shoal.git.checkout import ignored_paths
from shoal.git.command import GitError, git
from shoal.judge.verdicts.check_run import CheckRunner
from shoal.run.delivery.untested import building_first
from shoal.run.start.secret_files import has_secret_name, looks_secret
from shoal.run.wiring import RunServices
from shoal.sandbox.mounts.share_copies import fits
from shoal.sandbox.process.environment import withheld_variables
from shoal.workspace.checkout.ignore import ALWAYS_IGNORED, Ignores

_MOST_PATHS = 200
_MOST_TRIALS = 12
_CONFIRMATIONS, _CONFIRMATIONS_IF_FLAKY = 3, 6
_READ_BY_TOOLS = re.compile(
    r"PYTHON(PATH|WARNINGS|UTF8|IOENCODING|HASHSEED)|DJANGO_(SETTINGS_MODULE|CONFIGURATION)|FLASK_APP|MPLBACKEND"
    r"|QT_QPA_PLATFORM|NODE_(PATH|OPTIONS|ENV)|CLASSPATH|JAVA_TOOL_OPTIONS|CGO_\w+|GOEXPERIMENT|PERL5LIB|RUBY(LIB|OPT)"
)
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL")
# The user's build of an extension would hide what agents do to its sources.
_EXTENSION = re.compile(r"\.(cpython-[^.]*|pypy[^.]*|abi3)\.so$")


class _Item(NamedTuple):
    name: str
    is_file: bool


async def require_nothing_left_out(services: RunServices, baseline: Verdict) -> None:
    """Raise if the check does better with something of the user's, since no agent could make up for that."""
    # On a cluster, the trial would compare this machine with a node.
    if (baseline.check_passed and not baseline.skipped) or not services.plan.config.check.command or services.placement:
        return
    items = [_Item(path, True) for path in _files(services, baseline)]
    items += [_Item(name, False) for name in _variables(services)]
    if not items or not (gain := await _gain(services, baseline, items)):
        return

    async def attempt(with_items: bool) -> set[str]:
        return await _gain(services, baseline, items if with_items else [])

    if not (gain := await confirmed(gain, attempt, only_skips=gain <= baseline.skipped)):
        return
    # Only what is needed should be shown to agents, so parts are taken away for as long as the gain stays.
    trials, size = 1, (len(items) + 1) // 2
    while size and len(items) > 1:
        for part in [items[start : start + size] for start in range(0, len(items), size)][::-1]:
            rest = [item for item in items if item not in part]
            if rest and trials < _MOST_TRIALS:
                trials += 1
                items = rest if await _gain(services, baseline, rest) >= gain else items
        size = (min(size, len(items)) + 1) // 2 if size > 1 else 0
    raise _refusal(services, items, len(gain & baseline.skipped))


async def confirmed(gain: set[str], attempt: Callable[[bool], Awaitable[set[str]]], only_skips: bool) -> set[str]:
    """The part of `gain` that every attempt with the items has, and none without, as a flaky test's would not be."""
    first, done = gain, 0
    needed = 1 if only_skips else _CONFIRMATIONS  # Tests hardly skip by chance.
    while gain and done < needed:
        done += 1
        control = await attempt(False)
        again = await attempt(True) if gain - control else set()
        gain = (gain - control) & again
        if control or again != first:
            needed = _CONFIRMATIONS_IF_FLAKY
    return gain


def _files(services: RunServices, baseline: Verdict) -> list[str]:
    """The ignored paths to try. Those that the check's output names come first."""
    config, clutter = services.plan.config, Ignores().within("", ALWAYS_IGNORED)
    if config.share is not None:
        return []
    ignored = [
        path
        for path in ignored_paths(services.repo)
        if path not in services.shared
        and not (clutter.cover(path) or clutter.cover(f"{path}/") or _EXTENSION.search(path))
        and not services.start.tree.blocks(path)
        and not services.folder.home.is_relative_to(services.repo / path)
        and (config.sandbox != "none" or fits(services.repo / path))  # Otherwise the check could write to the original.
    ]
    said = "\n".join([baseline.output, *baseline.failing.values()])
    return sorted(ignored, key=lambda path: (path.rpartition("/")[2] not in said, path.count("/")))[:_MOST_PATHS]


def _variables(services: RunServices) -> list[str]:
    """The variables that the project's files name or its tools read. Only a confined check is tried with them."""
    config = services.plan.config
    names = withheld_variables(config, services.environ, services.workspace_factory.secrets)
    if names and "env" not in config.model_fields_set and config.sandbox != "none":
        named = ""
        with suppress(GitError):  # It also fails when nothing matches.
            options = ("-IhowF", "--no-line-number", "--no-column", "--no-color", "-f", "-")
            where = ("--", ":!*.md", ":!*.rst", ":!.github")
            named = git(services.repo, "grep", *options, *where, stdin="\n".join(names).encode())
        return [name for name in names if name in named.split() or _READ_BY_TOOLS.fullmatch(name)]
    return []


async def _gain(services: RunServices, baseline: Verdict, items: list[_Item]) -> set[str]:
    """The tests that pass, load or run with `items`, and did not without."""
    config = services.preparation.config
    config = config.model_copy(update={"env": [*config.env, *_names(items, files=False)]})
    workspaces = services.workspace_factory.offline(config, [*services.shared, *_names(items, files=True)])
    trial = await CheckRunner(config, workspaces).check(Change(services.start.oid, {}))
    if not (found := trial.results):
        return {""} if trial.code == 0 != baseline.exit_code else set()
    loads = baseline.unloaded - found.unloaded if baseline.has_report else found.failing.keys() - found.unloaded
    return set(found.passing - baseline.passing | loads | (found.failing.keys() & baseline.skipped))


def _names(items: list[_Item], *, files: bool) -> list[str]:
    return [item.name for item in items if item.is_file == files]


def _refusal(services: RunServices, items: list[_Item], skipped: int) -> UsageError:
    files, variables = _names(items, files=True), _names(items, files=False)
    if outputs := [each for path in files if (each := services.preparation.unbuilt_output(path))]:
        # Sharing them would hide what agents do to their sources.
        return UsageError(
            f"The check needs {listed([each.path for each in outputs], 12)}, which a build makes and git ignores.",
            f"So that it tests the agents' code, {building_first(services.plan.config, outputs)}",
        )
    shared = [path for path in services.shared if not services.start.tree.file(path)]
    wants, giving, keeping = [], [], []
    if files:
        wants.append(f"files that git ignores, and so a fresh copy lacks ({listed(files, 12)})")
        giving.append(_setting("share", shared + files))
        keeping.append(_setting("share", shared))
    if variables:
        wants.append(f"variables of yours that commands do not get ({listed(variables, 12)})")
        giving.append(_setting("env", variables))
        keeping.append(_setting("env", []))
    effect = f" Without them it skips {counted(skipped, 'test')}." if skipped else ""
    secrets = [path for path in files if has_secret_name(f"{path}/") or looks_secret(services.repo, path, False)]
    if secrets := secrets + list(filter(_SECRET_VARIABLE.search, variables)):
        effect += f" Take care: {listed(secrets)} looks like a secret, and sharing it shows it to the model."
    return UsageError(
        f"The check needs {' and '.join(wants)}.{effect}",
        f"Let agents and their models read them with {' '.join(giving)}, or go without: {' '.join(keeping)}.",
    )


def _setting(key: str, values: list[str]) -> str:
    return f"--set {shlex.quote(f'{key}={json.dumps(values)}')}"
