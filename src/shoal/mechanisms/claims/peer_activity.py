from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from shoal.core.work import MERGER
from shoal.journal import events as e

KINDS = (e.TaskOpened, e.TaskClosed, e.Landed, e.TaskListed, e.Claimed, e.ClaimEnded, e.RoundEnded)


@dataclass
class _Shift:
    label: str
    epoch: int
    has_claimed: bool = False
    took_from_list: bool = False


class PeerActivity:
    """How agents that choose their own work have fared lately, as a fold over a round's events."""

    def __init__(self, is_work: Callable[[str], bool]) -> None:
        """`is_work` is false for a path that only holds notes."""
        self.fruitless = 0
        self.audited = False
        self.finds = 0
        self.landings = 0
        self.began_at: dict[str, int] = {}
        """For each label, `landings` when its last task began."""
        self.choosing: Counter[str] = Counter()
        self._is_work = is_work
        self._epoch = 0
        self._open: dict[str, _Shift] = {}
        self._commits: dict[str, str] = {}
        self._ever_claimed: set[str] = set()
        self._worth_retrying: dict[str, bool] = {}
        """The live claims on what is new or was open, each with whether it was open."""

    def work_landed_by(self, agent: str) -> str:
        """The commit, if any, in its latest task."""
        return self._commits.get(agent, "")

    def hear(self, event: e.Event) -> None:
        shift = self._open.get(event.agent)
        match event:
            case e.TaskOpened(spec=spec) if not spec.chore and spec.role != MERGER:
                self._open[event.agent] = _Shift(spec.label, self._epoch)
                self._commits.pop(event.agent, None)
                self.began_at[spec.label] = self.landings
                self.choosing[spec.label] += 1
            case e.Claimed() if shift:
                self.choosing[shift.label] -= not shift.has_claimed
                self.finds += not shift.has_claimed
                shift.has_claimed = True
                shift.took_from_list |= event.was_listed
                if event.was_listed or event.things[0] not in self._ever_claimed:
                    self._worth_retrying[event.key] = event.was_listed
                self._ever_claimed.update(event.things)
            case e.ClaimEnded() if event.key in self._worth_retrying:
                # It may be open again, which it can be only a few times.
                if (self._worth_retrying.pop(event.key) and not event.commit) or event.how != "done":
                    self._change()
            case e.Landed() if any(map(self._is_work, event.files)):
                self.landings += not (shift and shift.label)
                self._commits[event.agent] = event.commit
                self._change()
            case e.TaskListed() | e.RoundEnded():
                self._change()
            case e.TaskClosed() if shift:
                self.choosing[shift.label] -= not shift.has_claimed
                del self._open[event.agent]
                self.finds *= shift.has_claimed or bool(shift.label)
                if shift.epoch == self._epoch and not shift.label:
                    self.fruitless += not shift.took_from_list
                    self.audited |= not shift.has_claimed and not event.handoff.problem

    def _change(self) -> None:
        self._epoch += 1
        self.fruitless, self.audited = 0, False
