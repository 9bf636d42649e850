"""What the memory holds, and what is worked out from it."""

from statistics import fmean
from typing import Literal

from msgspec import Struct

SETUP, RESULT, VERIFICATION, REPORT = "setup", "result", "verification", "report"
Finding = Literal["confirmed", "partial", "failed"]
Status = Literal["unverified", "confirmed", "contested", "failed"]
Slot = Literal["exploit", "explore known", "explore novel"]


class Record(Struct, frozen=True, omit_defaults=True):
    """One thing that is known. This is a stored format, so a field may only be added, with a default."""

    kind: str
    text: str
    """The finding, in a line or two."""
    author: str
    run: str
    time: int
    detail: str = ""
    parents: tuple[str, ...] = ()
    """The ids of the records that it builds on. A result's first is where its code came from, and a verification's
    only one is its target."""
    evaluator: str = ""
    """A digest of all that decides a score. Records rank only among those with the same. A board note has none."""
    minimize: bool = False
    code: str = ""
    """The git tree of a setup or a result."""
    passed: bool = False
    """Whether the judge found its code green. Only such a record ranks."""
    scores: tuple[float, ...] = ()
    """The judge's measurements. There are none if the evaluator is only a check."""
    finding: Finding | None = None
    """What a verification found."""
    group: str = ""
    start: str = ""
    """For a result, the code of the setup that its run began on."""

    @property
    def score(self) -> float | None:
        return fmean(self.scores) if self.scores else None


class Listing(Struct, frozen=True):
    """A record, with what later ones say of it."""

    id: str
    record: Record
    status: Status = "unverified"
    evidence: int = 0
    follow_ons: int = 0


class Analysis(Struct, frozen=True):
    """How the work under one evaluator stands. Each list is bounded, and has the most notable first."""

    records: int = 0
    leaders: list[Listing] = []
    frontier: list[Listing] = []
    """Recent passing results that nothing builds on."""
    abandoned: list[Listing] = []
    unverified: list[Listing] = []
    contested: list[Listing] = []
    hypotheses: list[Listing] = []
    """The hypotheses that no result builds on."""
    failures: list[Listing] = []
    """The newest results that did not pass, or did worse than their parent."""
    insights: list[Listing] = []
    """Insights, observations and reports, by their evidence and then the newest first."""
    slots: dict[Slot, list[Listing]] = {}
    """Setups and passing results to build on."""
    top_cluster_share: float = 0.0
    effective_clusters: float = 0.0
    monoculture: bool = False


class Survey(Struct, frozen=True):
    """What one agent can see of this run's work. Its size does not depend on the swarm's."""

    start: Listing
    """The best that the run began with, as far as the agent may know."""
    best: list[Listing]
    """The best results of its group."""
    recent: list[Listing]
    """Its group's newest records."""
    own_best: Listing | None
    broadcasts: list[Listing]
    """Reports from other groups."""
    directions: dict[str, str]
    """What each agent of its group is trying."""
    past_directions: list[str]
    """The directions that it has declared itself, the present one last."""
    misses: int
    """Its results since it last did better than before, or changed direction."""
    published: int
    """How many records it has."""
    gains: int
    """How often its group's best has improved."""
