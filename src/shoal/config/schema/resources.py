"""What commands ask of the machine. docs/guides/scaling.md describes each key."""

from typing import Annotated

from pydantic import ByteSize, Field

from shoal.config.schema.fields import Section, Size
from shoal.core.text import counted

JUDGES = ("check", "score")


class Needs(Section):
    """What a command has to itself while it runs."""

    gpus: Annotated[int, Field(ge=0)] = 0
    cores: Annotated[int, Field(ge=0)] = 0
    memory: Annotated[Size, Field(ge=0)] = ByteSize(0)
    """Its memory, which only a cluster sets aside."""

    def __bool__(self) -> bool:
        return bool(self.gpus or self.cores or self.memory)

    def __str__(self) -> str:
        parts = [counted(n, noun) for n, noun in ((self.gpus, "GPU"), (self.cores, "core")) if n]
        return " and ".join(parts + [f"{self.memory.human_readable(separator=' ')} of memory"] * bool(self.memory))
