import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from shoal.agents.tools.base import Call, Role, Tool
from shoal.config.schema.fields import Word
from shoal.config.schema.run import Config
from shoal.core.errors import ToolError
from shoal.core.record import Record
from shoal.core.similarity import terms
from shoal.core.text import one_line
from shoal.core.work import Task
from shoal.journal.events import Published
from shoal.mechanisms.base import Mechanism
from shoal.mechanisms.claims.mechanism import Claims
from shoal.mechanisms.context import MechanismContext
from shoal.memory.memory import record_id

_NoteKind = Literal["observation", "fact", "failure", "claim", "patch"]
_ID_LENGTH = 10
_NEWS_A_STEP, _LATEST_SHOWN = 2, 5
_NOTES_A_TASK = 10
_NOTES_A_TERM = 16
"""Only a term's newest notes can be news, so that choosing costs the same however many agents post."""
_SAYS_NOTHING = terms("test tests case src lib py js ts rs go c h md main index fix add")


@dataclass
class _Reader:
    seen: int
    """How many notes there were when it last looked."""
    room: int


class NoteBoard(Mechanism):
    """Short notes that any agent can post or look for, and that reach those whom they concern as news."""

    order = 110

    @classmethod
    def is_needed(cls, context: MechanismContext) -> bool:
        return context.config.board.enabled

    @classmethod
    def tools(cls, config: Config, role: Role, decides: bool) -> Iterable[Tool[Any]]:
        return BOARD_TOOLS if config.board.enabled else ()

    def __init__(self, context: MechanismContext) -> None:
        super().__init__(context)
        self._notes: list[Published] = []
        self._by_key: dict[str, Published] = {}
        self._posted: Counter[str] = Counter()
        self._by_term: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=_NOTES_A_TERM))
        self._uses: Counter[str] = Counter()
        self._readers: dict[str, _Reader] = {}
        for event in context.journal.events(Published):
            if not event.record.evaluator:
                self._take(event)

    async def post(self, key: str, task: Task, kind: str, text: str, detail: str) -> str:
        """The journal has it first, so that after a crash the very same record is published again."""
        context = self._context
        if key not in self._by_key:
            if self._posted[task.key] >= _NOTES_A_TASK:
                raise ToolError(
                    f"One task may post {_NOTES_A_TASK} notes. Put the rest in your progress file or report."
                )
            record = Record(kind, " ".join(text.split()), task.agent, context.run, int(time.time()), detail)
            event = Published(key=key, agent=task.agent, task=task.key, id=record_id(record), record=record)
            context.journal.add(event)
            self._take(event)
        await context.journal.flush()
        return (await context.memory.publish(self._by_key[key].record))[:_ID_LENGTH]

    async def read(self, name: str) -> str:
        found = await self._context.memory.starting_with(name.strip(" []").lower())
        if len(found) != 1:
            raise ToolError(f"{one_line(name, 50)} is not the id of one note.")
        ((oid, record),) = found.items()
        return f"{self._line(oid, record)}\n{record.detail}".strip()

    async def search(self, query: str, kind: str) -> str:
        return self._lines(await self._context.memory.search(query, kind)) or "No note matches."

    def briefing(self, task: Task) -> str:
        self._reader(task)
        latest = self._lines({note.id: note.record for note in self._notes[-_LATEST_SHOWN:]})
        return f"The latest notes on the board, of {len(self._notes):,}:\n{latest}" if latest else ""

    def news(self, task: Task, paths: Collection[str]) -> str:
        """Others' new notes that share words with the task's claims or with the `paths` that it has changed."""
        reader = self._reader(task)
        if not reader.room or reader.seen == len(self._notes):
            return ""
        topics = [*self._claims_of(task), *list(paths)[:50]] or [task.spec.title]
        scores: defaultdict[int, float] = defaultdict(float)
        for term in frozenset().union(*map(terms, topics)) & self._by_term.keys():
            for number in self._by_term[term]:
                if number >= reader.seen and self._notes[number].agent != task.agent:
                    scores[number] += math.log(1 + len(self._notes) / self._uses[term])
        best = sorted(scores, key=lambda number: (scores[number], number), reverse=True)[
            : min(_NEWS_A_STEP, reader.room)
        ]
        reader.seen, reader.room = len(self._notes), reader.room - len(best)
        lines = self._lines({self._notes[number].id: self._notes[number].record for number in best})
        return f"News from the board:\n{lines}" if lines else ""

    def closed(self, task: Task) -> None:
        self._readers.pop(task.key, None)

    def _claims_of(self, task: Task) -> list[str]:
        leases = claims.leases.held_by(task.key) if (claims := self._context.find(Claims)) else []
        return [thing.partition(" ")[2] for lease in leases for thing in lease.things[:20]]

    def _reader(self, task: Task) -> _Reader:
        return self._readers.setdefault(task.key, _Reader(len(self._notes), self._context.config.board.news))

    def _take(self, note: Published) -> None:
        for term in terms(note.record.text) - _SAYS_NOTHING:
            self._by_term[term].append(len(self._notes))
            self._uses[term] += 1
        self._notes.append(note)
        self._by_key[note.key] = note
        self._posted[note.task] += 1

    def _lines(self, records: Mapping[str, Record]) -> str:
        return "\n".join(self._line(oid, record) for oid, record in records.items())

    def _line(self, oid: str, record: Record) -> str:
        when = "" if record.run == self._context.run else ", in another run"
        more = " (read_note has more)" if record.detail else ""
        return f"[{oid[:_ID_LENGTH]}] {record.kind}, by {record.author}{when}: {one_line(record.text, 400)}{more}"


class _Note(BaseModel):
    kind: Annotated[_NoteKind, Word]
    text: str = Field(min_length=1, max_length=300, description="Name the files, functions or tests that it concerns.")
    detail: str = Field("", max_length=20_000, description="Shown only to those who ask for it.")


class _NoteId(BaseModel):
    id: str = Field(min_length=4)


class _Search(BaseModel):
    query: str = Field("", max_length=1000, description="Words. With none, you get the newest notes.")
    kind: Annotated[_NoteKind | None, Word] = None


async def _post(call: Call, note: _Note) -> str:
    name = await call.hub.mechanism(NoteBoard).post(call.key, call.task, note.kind, note.text, note.detail)
    return f"Posted as {name}."


async def _read(call: Call, note: _NoteId) -> str:
    return await call.hub.mechanism(NoteBoard).read(note.id)


async def _search(call: Call, search: _Search) -> str:
    return await call.hub.mechanism(NoteBoard).search(search.query, search.kind or "")


BOARD_TOOLS = (
    Tool("post_note", "Put a short note on the board, for whoever works on the same things.", _Note, _post),
    Tool("read_note", "Read a note's detail.", _NoteId, _read),
    Tool("search_notes", "Search the board, earlier runs' notes included.", _Search, _search),
)
