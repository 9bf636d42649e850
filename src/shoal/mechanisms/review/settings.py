import re
from typing import Annotated, Literal

from pydantic import Field, field_validator

from shoal.config.loading.validation import did_you_mean
from shoal.config.schema.fields import Section, Share, Switchable, Word

_USUAL_RATES = {"transcript": 0.1, "diff": 0.25, "codebase": 0.05}
_MOST_LENSES = 16


class Lens(Section):
    """One kind of review: what its reviewer sees, and how often."""

    sees: Annotated[Literal["transcript", "diff", "codebase"], Word] = "diff"
    focus: Annotated[str, Field(max_length=20_000)] = ""
    model: str | None = None
    rate: Share = 1.0
    share: Share = 0.04
    blocks: bool = False


class ReviewConfig(Switchable):
    """The `[review]` table."""

    lenses: Annotated[dict[str, Lens], Field(validate_default=True, max_length=_MOST_LENSES)] = {}

    @field_validator("lenses")
    @classmethod
    def _with_usual_lenses(cls, given: dict[str, Lens]) -> dict[str, Lens]:
        written = {name.strip().lower(): lens.model_dump(exclude_unset=True) for name, lens in given.items()}
        if len(written) < len(given) or not all(re.fullmatch(r"[a-z][a-z0-9_-]{0,23}", name) for name in written):
            raise ValueError("give each lens a name of its own, of up to 24 letters, digits, - and _")
        for name in written.keys() - _USUAL_RATES.keys():
            if hint := did_you_mean(name, _USUAL_RATES, cutoff=0.85):
                raise ValueError(f"{name} would be a new lens; {hint.lower()}")
        usual = {name: {"sees": name, "rate": rate} for name, rate in _USUAL_RATES.items()}
        return {name: Lens.model_validate(usual.get(name, {}) | written.get(name, {})) for name in usual | written}

    @property
    def in_use(self) -> dict[str, Lens]:
        return {name: lens for name, lens in self.lenses.items() if self.enabled and lens.rate}
