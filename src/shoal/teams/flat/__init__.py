"""No leader. Each peer starts afresh, claims the most useful work that nobody has, lands it, and starts again."""

from functools import partial
from itertools import count
from pathlib import Path

from shoal import Crew, Outlook, Role, TaskSpec, Team, UsageError, named_after
from shoal.teams.common.tools import SEND_SHORT_MESSAGE
from shoal.teams.flat.options import Options

PEER = "peer"
GO, STOP = "go", "stop"
_PLACES = 8
_MESSAGES_A_TURN = 8


def roles(options: Options) -> list[Role]:
    tools = [SEND_SHORT_MESSAGE] if options.messages else []
    models = {PEER: None} | {f"{PEER}-{name}": duty.model for name, duty in options.duties.items() if duty.model}
    return [Role(name, "peer", tools, most_letters=_MESSAGES_A_TURN, model=model) for name, model in models.items()]


def wants_a_peer(options: Options, outlook: Outlook) -> bool:
    if outlook.fruitless >= options.patience:
        return False
    if outlook.choosing < outlook.open:
        return True
    if not outlook.working:
        return not (outlook.passes and outlook.audited)
    # Nothing is on the list. Unless what there is to do is plain and in hand, one peer looks for more, or
    # several while looking pays.
    lookers = max(1, min(outlook.finds, (outlook.working - outlook.choosing) // 2))
    return not (outlook.audited or outlook.has_failing_tests) and outlook.choosing < lookers


def is_due(options: Options, duty: str, outlook: Outlook) -> bool:
    """Whether a duty's turn has come: after so many landings, and once more when the others are out of work."""
    landings = outlook.landings_since.get(duty, outlook.landings)
    is_lull = not outlook.working and not wants_a_peer(options, outlook)
    return landings >= options.duties[duty].every or (is_lull and (landings > 0 or duty not in outlook.landings_since))


def require_claims(outlook: Outlook) -> None:
    if not outlook.has_claims:
        raise UsageError("The flat team cannot do without claims.", "Leave [claims] on.")


def next_move(options: Options, duty: str, outlook: Outlook) -> str | None:
    """What an idle peer does: GO, STOP, or None to stay idle."""
    require_claims(outlook)
    if is_due(options, duty, outlook) if duty else wants_a_peer(options, outlook):
        return GO
    is_over = not (outlook.working or wants_a_peer(options, outlook))
    return STOP if is_over and not any(is_due(options, other, outlook) for other in options.duties) else None


async def peer(crew: Crew, options: Options, name: str, duty: str = "") -> None:
    settings = options.duties.get(duty)
    role = f"{PEER}-{duty}" if settings and settings.model else PEER
    for turn in count(1):
        key, starts_at_once = f"{name}/{turn}", turn == 1 and not (duty or crew.feedback)
        if not starts_at_once and await crew.when(key, partial(next_move, options, duty)) == STOP:
            return
        path = crew.prompt(role, "progress-file", name=name)
        brief = crew.prompt(
            role, "turn", goal=crew.goal, feedback=crew.feedback, name=name, path=path, progress=await crew.read(path),
            duty=duty, instructions_for_duty=settings.prompt if settings else "",
        )  # fmt: skip
        title = f"Standing duty: {duty}" if duty else crew.goal
        spec = TaskSpec(role, brief, name, title=title, label=duty, fresh=True, supervised=True)
        handoff = await crew.work(key, spec)
        if not handoff.task and duty:  # The others would wait for its turn for ever.
            raise UsageError(f"The duty {duty} has no peer. {handoff.problem}", "Raise limits.total_agents.")
        if not handoff.task:
            return  # The run has reached its limit on agents.


def next_claim(options: Options, is_sent_back: bool, outlook: Outlook) -> str | None:
    """What to claim for a model that cannot call tools: a name, "" for the whole goal, STOP, or None to wait."""
    require_claims(outlook)
    if outlook.open and outlook.fruitless < options.patience:
        return outlook.first
    if outlook.working:
        return None
    is_red_as_a_whole = not outlook.passes and not outlook.has_failing_tests
    is_wanted = "" not in outlook.landings_since or is_red_as_a_whole or (is_sent_back and outlook.passes)
    return "" if is_wanted and outlook.fruitless < options.patience else STOP


async def plain_peer(crew: Crew, options: Options, name: str) -> None:
    """Play a peer that cannot call tools. The team claims for it, and names the files that its tests are about."""
    for turn in count(1):
        is_sent_back = bool(crew.feedback) and (name, turn) == (f"{PEER}-1", 1)
        if (claim := await crew.when(f"{name}/{turn}", partial(next_claim, options, is_sent_back))) == STOP:
            return
        paths = [path for path in await crew.editable_files() if claim and named_after(claim.partition("::")[0], path)]
        brief = f"{crew.goal} Do it for {', '.join(paths)}." if paths else crew.goal
        spec = TaskSpec(PEER, brief, name, title=claim or crew.goal, fresh=True, claim=claim, supervised=True)
        if not (await crew.work(f"{name}/{turn}", spec)).task:
            return


async def play(crew: Crew, options: Options) -> None:
    if not crew.uses_tools(PEER):
        await crew.together(plain_peer(crew, options, f"{PEER}-{n + 1}") for n in range(crew.agents))
        return
    peers = [peer(crew, options, f"{PEER}-{n + 1}") for n in range(max(1, crew.agents - len(options.duties)))]
    await crew.together([*peers, *(peer(crew, options, f"{PEER}-{duty}", duty) for duty in options.duties)])


FLAT = Team(
    name="flat",
    summary="Peers with no leader claim failing tests and work of their own choosing, and share notes on a board.",
    options=Options,
    prompts=[Path(__file__).parent / "prompts"],
    roles=roles,
    play=play,
    places=lambda options: _PLACES + len(options.duties),
    settings={name: {"enabled": True} for name in ("claims", "board", "guide")},
)
