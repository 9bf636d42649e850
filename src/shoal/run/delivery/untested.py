import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.proof import Untested
from shoal.core.text import listed, one_line
from shoal.git.tree import Tree
from shoal.journal.events import RunCreated
from shoal.project.build_output import BuildOutput, may_be_source
from shoal.project.dependencies.changes import Read, changed_requirements, content, requirements_in
from shoal.project.dependencies.installed import satisfies, version_installed
from shoal.project.dependencies.installers import Installers
from shoal.project.dependencies.installing import NOT_READ
from shoal.project.dependencies.requirements import ecosystem_of, is_lock_file, required_by
from shoal.run.start.preparation import Preparation

_INSTALLABLE = ("python", "node", "cargo", "go", "java")
_FLAG = "With --allow-installs, the project's own tool installs them."
_SETUP = "Give a `setup` command that installs them."


@dataclass
class UntestedChanges:
    """The changes that no check has tried: requirements that were not installed, and sources that were not built."""

    _config: Config
    _created: RunCreated
    _start: Tree
    _read: Read
    _preparation: Preparation
    _environ: Mapping[str, str]

    def of(self, tree: Tree) -> list[Untested]:
        """A tree's untested changes, and an earlier run's unless the user has installed or built them since."""
        if not self._config.is_judged:
            return []
        sources = [*self._start.diff(tree), *(each.path for each in self._created.untested if each.wanted is None)]
        built = self._preparation.not_rebuilt(tree, sources)
        root = Path(self._created.repo)
        stale = [
            Untested(path, output.path)
            for output in self._preparation.stale_outputs
            for path in filter(may_be_source, dict.fromkeys(sources))
            if not output.is_built_from(root, path, content(tree, path, self._read))
        ]
        return [*self._untried(tree, self._not_installed(tree)), *map(Untested, built), *stale]

    def reason(self, untested: Sequence[Untested]) -> str:
        """Why a result that passes needs a review."""
        required = [each for each in untested if each.wanted is not None]
        sources = [each.path for each in untested if each.wanted is None and not each.name]
        parts = [self._told(required)] if required else []
        if sources:
            parts.append(
                f"The change to {listed(sources, 3)} is untested: the check ran with your checkout's compiled "
                f"extension, which could not be rebuilt. {self._preparation.why_not_rebuilt()}"
            )
        for output in self._preparation.stale_outputs:
            if paths := [each.path for each in untested if each.wanted is None and each.name == output.path]:
                parts.append(
                    f"The change to {listed(paths, 3)} is untested: the check ran with your checkout's {output.path}, "
                    f"which nothing rebuilt. Take it out of `share`, and {building_first(self._config, [output])}."
                )
        return "\n".join(parts)

    def hint(self, tree: Tree) -> str:
        """A hint for a tree that fails or did not land: the old packages may be the cause."""
        changed = self._not_installed(tree)
        untried = self._untried(tree, changed)
        # A setup of the user's that installs, or a tool with a network, says for itself what it could not find.
        has_tried = self._config.downloads or self._config.sandbox == "none"
        lacking = [each for each in changed if each in untried or (each.wanted and not has_tried)]
        return self._told(lacking) if lacking else ""

    def _not_installed(self, tree: Tree) -> list[Untested]:
        own = changed_requirements(self._start, tree, self._read)
        earlier = [each for each in self._created.untested if each.wanted is not None and self._holds(tree, each)]
        changed = [each for each in dict.fromkeys([*earlier, *own]) if not self._preparation.installs(tree, each.path)]
        is_old = bool(self._created.incoming)
        return [each for each in changed if not ((is_old or each in earlier) and self._user_has_installed(each))]

    def _untried(self, tree: Tree, changes: Sequence[Untested]) -> list[Untested]:
        """The changed requirements that the user's own commands do not install either."""
        installers = Installers(self._preparation.commands if changes else [], tree, self._read)
        return [each for each in changes if not installers.tries(each)]

    def _holds(self, tree: Tree, change: Untested) -> bool:
        return _agrees(requirements_in(tree, change.path, self._read), change)

    def _user_has_installed(self, change: Untested) -> bool:
        root, ecosystem, has_taken = Path(self._created.repo), ecosystem_of(change.path), False
        with suppress(OSError):
            has_taken = _agrees(required_by(change.path, (root / change.path).read_bytes()), change)
        if not change.name or not change.wanted or ecosystem not in ("python", "node"):
            return has_taken
        version = version_installed(root, posixpath.dirname(change.path), ecosystem, change.name, self._environ)
        if not version:  # It may be for another platform, or lie below another package.
            return has_taken and (is_lock_file(change.path) or ";" in change.wanted)
        if is_lock_file(change.path) and ecosystem == "node" and has_taken:
            locked = required_by(change.path, (root / change.path).read_bytes())
            return (change.name, version) in locked
        verdict = satisfies(version, ecosystem, change.wanted)
        return has_taken if verdict is None else verdict

    def _told(self, changes: Sequence[Untested]) -> str:
        named = [each for each in changes if not is_lock_file(each.path)] or changes
        what = listed(dict.fromkeys(one_line(_described(each), 60) for each in named), 3)
        paths = listed(dict.fromkeys(each.path for each in changes), 3)
        kinds = {ecosystem_of(each.path) for each in changes if posixpath.basename(each.path) not in NOT_READ}
        can_install = not self._config.allow_installs and not kinds.isdisjoint(_INSTALLABLE)
        remedy = _FLAG if can_install else _SETUP
        return f"The dependencies in {paths} have changed ({what}), and were not installed for the check. {remedy}"


def building_first(config: Config, outputs: Sequence[BuildOutput]) -> str:
    """The remedy for build output that the check needs. Unlike `setup`, it leaves the dependencies shared."""
    builds = dict.fromkeys(each.command or "YOUR_BUILD_COMMAND" for each in outputs)
    check = config.check.command or "YOUR_CHECK"
    check = f"({check})" if re.search(r"[;|\n]", check) else check
    return f"build first: --check {shlex.quote(' && '.join([*builds, check]))}"


def _agrees(required: set[tuple[str, str]], change: Untested) -> bool:
    if change.wanted:
        return (change.name, change.wanted) in required
    return not change.name or change.name not in dict(required)


def _described(change: Untested) -> str:
    if not change.wanted:
        return f"{change.name or 'one'} removed"
    return f"{change.name} {change.wanted}".removesuffix(" *").strip()
