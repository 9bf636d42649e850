"""The tools for checking work, claiming it, and the board."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field

from shoal.agents.tools.base import Call, Result, Tool
from shoal.config.schema.fields import Word

NoteKind = Literal["observation", "fact", "failure", "claim", "patch"]
_Name = Annotated[str, Field(pattern=r"\S", max_length=500)]


class Check(BaseModel):
    percent: Annotated[int, BeforeValidator(lambda value: value.strip("% ") if isinstance(value, str) else value)] = (
        Field(100, ge=1, le=100, description="1 or 10 runs only your own fixed sample of the tests, which is quicker.")
    )


class Claim(BaseModel):
    name: _Name = Field(description="An open task's name, or a short name for work that you have chosen yourself.")


class Release(BaseModel):
    name: _Name
    why: str = Field("", max_length=2000, description="What you tried, for whoever takes it next.")


class NewTask(BaseModel):
    name: _Name
    text: str = Field(min_length=1, max_length=4000, description="All that a fresh agent needs to do it.")


class Nothing(BaseModel):
    pass


class Note(BaseModel):
    kind: Annotated[NoteKind, Word]
    text: str = Field(min_length=1, max_length=300, description="Name the files, functions or tests that it concerns.")
    detail: str = Field("", max_length=20_000, description="Shown only to those who ask for it.")


class NoteId(BaseModel):
    id: str = Field(min_length=4)


class Search(BaseModel):
    query: str = Field("", max_length=1000, description="Words. With none, you get the newest notes.")
    kind: Annotated[NoteKind | None, Word] = None


async def _check(call: Call, check: Check) -> Result:
    await call.working_copy.save()
    call.working_copy.require_saved()
    passed, report, log = await call.hub.check(call.task.key, call.working_copy.change, check.percent / 100)
    objection = (
        await call.hub.objection(call.task.key, call.working_copy.change) if call.task.spec.output == "land" else ""
    )
    lines = [report, f"ERROR This cannot land. {objection}" if objection else ""]
    if log.strip():
        lines.append(f"Full log: {await call.working_copy.workspace.keep_text(log)}")
    return Result("\n".join(filter(None, lines)), "ok" if passed else "failed")


async def _claim(call: Call, claim: Claim) -> str:
    said = await call.hub.claim(call.key, call.task.key, claim.name)
    await call.working_copy.follow()  # What landed while it was choosing may be what it now has to build on.
    return said


async def _release(call: Call, release: Release) -> str:
    await call.hub.release(call.task.key, release.name, release.why)
    return f"You do not hold {release.name} now. Undo any edits for it that should not land."


async def _add(call: Call, task: NewTask) -> str:
    await call.hub.add_task(call.key, call.task.key, task.name, task.text)
    return "Listed. Any agent can claim it."


async def _list(call: Call, _: Nothing) -> str:
    return await call.hub.backlog()


async def _post(call: Call, note: Note) -> str:
    return f"Posted as {await call.hub.post_note(call.key, call.task.key, note.kind, note.text, note.detail)}."


async def _read(call: Call, note: NoteId) -> str:
    return await call.hub.read_note(note.id)


async def _search(call: Call, search: Search) -> str:
    return await call.hub.search_notes(search.query, search.kind or "")


CHECK = Tool("check", "Have the judge check your files as they are, and get a short report.", Check, _check)
CLAIM_TOOLS = (
    Tool(
        "claim_task", "Take a piece of work, so that nobody else does. Do this before you start on it.", Claim, _claim
    ),
    Tool("release_task", "Give up a claim without having done the work.", Release, _release),
    Tool("add_task", "List work that you will not do yourself, for another agent to claim.", NewTask, _add),
    Tool("list_tasks", "See open tasks, others' claims and recent failures.", Nothing, _list),
)
BOARD_TOOLS = (
    Tool("post_note", "Put a short note on the board, for whoever works on the same things.", Note, _post),
    Tool("read_note", "Read a note's detail.", NoteId, _read),
    Tool("search_notes", "Search the board, earlier runs' notes included.", Search, _search),
)
