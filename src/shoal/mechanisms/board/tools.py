"""The tools for posting, reading and searching notes."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from shoal.agents.tools.base import Call, Tool
from shoal.config.schema.fields import Word
from shoal.mechanisms.board.mechanism import NoteBoard

NoteKind = Literal["observation", "fact", "failure", "claim", "patch"]


class _Note(BaseModel):
    kind: Annotated[NoteKind, Word]
    text: str = Field(min_length=1, max_length=300, description="Name the files, functions or tests that it concerns.")
    detail: str = Field("", max_length=20_000, description="Shown only to those who ask for it.")


class _NoteId(BaseModel):
    id: str = Field(min_length=4)


class _Search(BaseModel):
    query: str = Field("", max_length=1000, description="Words. With none, you get the newest notes.")
    kind: Annotated[NoteKind | None, Word] = None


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
