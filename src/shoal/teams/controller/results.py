from dataclasses import dataclass, field
from typing import Any

from shoal import Handoff

_SHOWN_IN_ALL, _SHORTEST, _LONGEST = 24_000, 200, 4000


@dataclass
class _Entry:
    name: str
    kind: str
    agent: str
    text: str
    is_claim: bool = False
    holds: bool | None = None
    """The latest verdict by a worker other than its own."""


@dataclass
class WorkLog:
    """What the workers have reported, and which of their claims another worker has checked."""

    by_name: dict[str, _Entry] = field(default_factory=dict)

    def add(self, kind: str, text: str, agent: str = "", is_claim: bool = False) -> None:
        name = f"R{len(self.by_name)}"
        self.by_name[name] = _Entry(name, kind, agent, text, is_claim)

    def add_work(
        self, kind: str, task: str, given: list[str], handoff: Handoff, verdicts: list[dict[str, Any]]
    ) -> None:
        lines = [self._weigh(handoff, given, **verdict) for verdict in verdicts] if kind == "check" else []
        if kind == "check" and not verdicts:
            lines.append("It gave no verdict, so it checked nothing.")
        text = "\n".join([f"Task: {task[:150]}", *lines, handoff.report()])
        # A worker that gave up may still have landed something.
        self.add(kind, text, handoff.agent, kind == "build" and bool(handoff.commit or not handoff.problem))

    def _weigh(self, checker: Handoff, given: list[str], claim: str, holds: bool, evidence: str) -> str:
        result = self.by_name.get(claim.strip().upper())
        if not result or not result.is_claim:
            return f"Its verdict on {claim} does not count: that is no claim."
        if result.name not in given:  # It may have been built beside the check, whose files then lack it.
            return f"Its verdict on {result.name} does not count: it was not given that claim."
        if result.agent == checker.agent:
            return f"Its verdict on {result.name} does not count: the claim is its own."
        result.holds = holds
        return f"{result.name} {'holds' if holds else 'is refuted'}: {evidence}"

    def claims(self, holds: bool | None) -> list[str]:
        return [name for name, each in self.by_name.items() if each.is_claim and each.holds is holds]

    def against_stopping(self) -> str:
        if unchecked := self.claims(None):
            return f"no other worker has checked {', '.join(unchecked)}"
        return "" if self.workers else "no worker has looked at the goal yet"

    @property
    def ends_refuted(self) -> bool:
        """Whether a claim was refuted, and no later one was confirmed in its place."""
        rulings = [each.holds for each in self.by_name.values() if each.is_claim and each.holds is not None]
        return bool(rulings) and not rulings[-1]

    @property
    def workers(self) -> set[str]:
        return {each.agent for each in self.by_name.values() if each.agent}

    def shown(self, names: list[str] | None = None) -> dict[str, Any]:
        """The variables of the prompt `controller-results`. The more results there are, the less of each is shown."""
        chosen = [each for name, each in self.by_name.items() if names is None or name in names]
        return {"results": chosen, "width": max(_SHORTEST, min(_LONGEST, _SHOWN_IN_ALL // max(1, len(chosen))))}
