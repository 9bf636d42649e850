from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shoal import Count, Section, Strings, Word

Phase = Literal["plan", "implement", "verify"]
PHASES: tuple[Phase, ...] = ("plan", "implement", "verify")
DEFAULT_WORKERS = 5

_BEST_BUY = {"prompt": "piv", "wait": "async", "phases": ["plan"], "size": 16}


def _phase_words(value: object) -> object:
    words = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(words, list):
        return value
    tidy = [word.strip().lower() if isinstance(word, str) else word for word in words]
    return "auto" if tidy == ["auto"] else tidy


class Options(Section):
    """The table `[teams.lead]`."""

    preset: Annotated[Literal["best-buy"] | None, Word] = Field(
        None, description="best-buy: 16 workers that only plan. Give the lead a strong model and them a cheap one."
    )
    prompt: Annotated[Literal["piv", "minimal"], Word] = Field(
        "piv", description="piv works in phases: plan, implement, verify. minimal has no phases."
    )
    phases: Annotated[list[Phase] | Literal["auto"], BeforeValidator(_phase_words)] = Field(
        list(PHASES), description="The phases that workers are used in, one at a time; auto allows any at any time."
    )
    wait: Annotated[Literal["async", "blocking"], Word] = Field(
        "async", description="Whether delegate_agent returns at once, or with the worker's report."
    )
    size: Count | None = Field(None, description="Exactly this many workers. By default the lead chooses.")
    max_workers: Count | None = Field(
        None, description=f"The most distinct workers. By default --agents, or else {DEFAULT_WORKERS}."
    )
    messages: bool = Field(False, description="Workers, too, get send_message.")
    workspace: Annotated[Literal["private", "shared"], Word] = Field(
        "private", description="A working copy for each agent, or one for all."
    )
    tasks: Strings = Field([], description="A list of tasks, one for each worker, that replaces the lead and its plan.")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any) -> Any:
        return _BEST_BUY | given if isinstance(given, dict) and given.get("preset") else given

    @model_validator(mode="after")
    def _require_agreement(self) -> Self:
        if not self.phases:
            raise ValueError("phases is empty; for no workers, use the solo team")
        if self.prompt == "minimal" and self.phases != "auto" and set(self.phases) != set(PHASES):
            raise ValueError('the minimal prompt has no phases to choose from; use prompt = "piv"')
        if self.size and self.max_workers and self.size > self.max_workers:
            raise ValueError("size is above max_workers")
        return self

    @property
    def workers(self) -> int:
        return self.size or self.max_workers or DEFAULT_WORKERS

    @property
    def delegated(self) -> tuple[Phase, ...]:
        return tuple(phase for phase in PHASES if self.phases == "auto" or phase in self.phases)

    @property
    def shared_workspace(self) -> str:
        return "team" if self.workspace == "shared" else ""
