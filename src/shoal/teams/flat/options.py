import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from shoal import Count, Section

USUAL_DUTIES = ("duplicates", "performance", "design", "docs")


class Duty(Section):
    """A table `[teams.flat.duties.NAME]`, for a standing duty."""

    prompt: Annotated[str, Field(max_length=20_000)] = ""
    model: str | None = None
    every: Count = 10


def _by_name(value: object) -> object:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    tables = {name: {} for name in map(str, names)} if isinstance(names, list) else names
    return {name.strip().lower(): table for name, table in tables.items()} if isinstance(tables, dict) else value


class Options(Section):
    """The table `[teams.flat]`."""

    duties: Annotated[dict[str, Duty], BeforeValidator(_by_name)] = Field(
        {}, description=f"Standing duties, a peer for each: {', '.join(USUAL_DUTIES)}, or tables of your own."
    )
    messages: bool = Field(True, description="Peers get send_message. For the board, see [board].")
    patience: Count = Field(3, description="How many fresh peers in a row may get nowhere before the round ends.")

    @model_validator(mode="after")
    def _require_prompts(self) -> Self:
        for name, duty in self.duties.items():
            if not re.fullmatch(r"[a-z][a-z0-9_-]{0,23}", name):
                raise ValueError("a duty's name is up to 24 letters, digits, - and _, and starts with a letter")
            if not duty.prompt and name not in USUAL_DUTIES:
                raise ValueError(f"the duty {name} needs a prompt; those that have one are {', '.join(USUAL_DUTIES)}")
        return self
