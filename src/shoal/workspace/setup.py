from collections.abc import Awaitable, Callable

from shoal.core.protocols import CommandResult
from shoal.core.text import excerpt, listed
from shoal.core.work import Files
from shoal.git.tree import Tree
from shoal.workspace.checkout.edits import EditTracker
from shoal.workspace.checkout.folder import Checkout
from shoal.workspace.manifests import Manifests


class SetupCommand:
    """The user's `setup` command in one workspace: what it may leave in the change, and when it is due again."""

    def __init__(
        self, manifests: Manifests, edits: EditTracker, execute: Callable[[], Awaitable[CommandResult]], for_agent: bool
    ) -> None:
        self._manifests, self._edits, self._execute, self._for_agent = manifests, edits, execute, for_agent
        self._ran_for: Tree | None = None
        """Holds the manifests as it last left them."""
        self._lost = ""

    def lose(self, what: str) -> None:
        """Note that what it made may have gone."""
        self._lost = what

    def why_due(self) -> str:
        """Why it must run again, or nothing. All edits so far have been found."""
        if not self._ran_for:
            return ""
        changed = self._manifests.among(self._ran_for.diff(self._edits.as_found()))
        return f"{listed(changed, 3)} changed" if changed else self._lost

    async def run(self, checkout: Checkout) -> CommandResult:
        """Run it. All edits so far have been found, and nobody else works in `checkout` until this returns."""
        before = self._edits.as_found()

        def owed(written: Files) -> Files:
            return self._manifests.owed_to_agent(written, self._edits.base, before) if self._for_agent else {}

        try:
            result = await self._execute()
        finally:
            await self._edits.disown(checkout, but=owed)
        self._ran_for, self._lost = self._edits.as_found(), ""
        return result


def after_setup(cause: str, setup: CommandResult, limit: int) -> str:
    """What goes before the output of a command for which setup ran again."""
    opening = f"[setup ran again, because {cause}"
    if not setup.code and not setup.killed:
        return f"{opening}]\n"
    ending = setup.killed or f"exited with {setup.code}"
    return f"{opening}. It {ending}:\n{excerpt(setup.output.strip(), limit)}\nEnd of setup's output.]\n"
