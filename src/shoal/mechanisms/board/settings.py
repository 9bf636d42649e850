from typing import Annotated

from pydantic import Field

from shoal.config.schema.fields import Switchable


class BoardConfig(Switchable):
    """The `[board]` table."""

    news: Annotated[int, Field(ge=0, le=1000)] = 12
