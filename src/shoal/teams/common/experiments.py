"""Tools for agents whose candidates compete."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from shoal import Call, Listing, Strings, Tool, Word, is_gain
from shoal.teams.common.tools import NoArguments

SETTINGS = {"gate": "off"}
"""The config's defaults for a team that competes. Nothing lands, so there is no gate."""


class Publication(BaseModel):
    """The arguments of `publish`."""

    kind: Annotated[Literal["result", "observation", "insight", "hypothesis", "verification", "report"], Word] = Field(
        description="A result is your files, scored by the judge. A verification has its one parent run again."
    )
    text: str = Field(min_length=1, max_length=2000, description="The idea or the finding, in a sentence or two.")
    parents: Strings = Field([], max_length=20, description="Ids of records that it builds on, beyond your files' own.")
    detail: str = Field("", max_length=20_000)


class RecordId(BaseModel):
    """The arguments of a tool that takes one record."""

    record: str


async def evaluate(call: Call, _: NoArguments) -> str:
    report, parent = await call.research.evaluate(), await call.research.builds_on()
    return f"{report}\nYour files build on {call.prompt('listing', each=parent)}"


async def publish(call: Call, publication: Publication) -> str:
    listing = await call.research.publish(publication.kind, publication.text, publication.parents, publication.detail)
    return f"Published {call.prompt('listing', each=listing)}{await _against_parent(call, listing)}"


async def check_out(call: Call, wanted: RecordId) -> str:
    await call.research.check_out(wanted.record)
    return f"Your files are now those of {call.prompt('listing', each=await call.research.builds_on())}"


async def _show(call: Call, wanted: RecordId) -> str:
    listing = await call.research.look_up(wanted.record)
    parents = ", ".join(parent[:10] for parent in listing.record.parents) or "nothing"
    return f"{call.prompt('listing', each=listing, width=2000)}\nIt builds on {parents}.\n{listing.record.detail}"


async def _against_parent(call: Call, listing: Listing) -> str:
    record = listing.record
    if record.kind != "result" or not record.scores:
        return ""
    parent = (await call.research.look_up(record.parents[0])).record
    if is_gain(record, parent):
        return "\nThat is a gain over its parent."
    return (
        "\nThat is worse than its parent." if is_gain(parent, record) else "\nThat is no gain: it is within the noise."
    )


EVALUATE = Tool(
    "evaluate",
    "Have the judge check and score your files. Nothing is recorded.",
    NoArguments,
    evaluate,
    waits_for_commands=True,
)
PUBLISH = Tool("publish", "Add a record to the shared memory, for good.", Publication, publish, waits_for_commands=True)
CHECKOUT = Tool("checkout", "Replace your files with a record's. Unpublished edits are dropped.", RecordId, check_out)
SHOW = Tool("show", "Read a record in full, with its diff.", RecordId, _show)
