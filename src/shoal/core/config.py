"""The settings of a run. docs/config.md describes each key."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM3-3B"
DEFAULT_BUDGET = 10.0

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN = r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"({_SPAN})+", text):
        raise ValueError('write a time such as "90s", "45m", "4h" or "1h30m"')
    return sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_SPAN, text))


def _dollars(value: object) -> object:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Word = BeforeValidator(_word)
"""For a choice among fixed words: letter case and spacing do not matter."""
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]
Dollars = Annotated[float, Field(ge=0), BeforeValidator(_dollars)]
Count = Annotated[int, Field(gt=0)]
Strings = Annotated[list[str], BeforeValidator(_list)]
Mode = Literal["tools", "commands", "files"]


class Section(BaseModel):
    """A table of the config. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Price(Section):
    """Dollars for a million tokens. Cached tokens cost as much as other input unless they have their own price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelConfig(Section):
    id: str
    base_url: str | None = None
    api: Annotated[Literal["chat", "responses"] | None, Word] = None
    api_key_env: str | None = None
    price: Price | None = None
    context: Count | None = None
    max_output: Count | None = None
    mode: Annotated[Mode | None, Word] = None
    thinking: Annotated[Literal["off", "low", "medium", "high"] | None, Word] = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    timeout: Seconds | None = None
    concurrency: Count | None = None
    requests_per_minute: Count | None = None


class CheckConfig(Section):
    command: str | None = None
    score: str | None = None
    minimize: bool = False
    protect: Strings = []
    protect_tests: bool = True
    waive: Strings = []
    timeout: Seconds = 1800
    repeats: Count = 3
    may_be_missing: bool = False

    @property
    def given(self) -> bool:
        return bool(self.command or self.score)


class Limits(Section):
    tokens: Count | None = None
    steps: Count = 500
    total_agents: Count | None = None
    depth: Count = 4
    rounds: Count = 3
    attempts: Count = 5
    outage: Seconds = 120
    command_time: Seconds = 300
    max_command_time: Seconds = 3600
    memory: Annotated[ByteSize, Field(gt=0)] = ByteSize(8 * 2**30)
    processes: Count = 512
    commands: Count | None = None
    output: Annotated[int, Field(ge=500)] = 24_000
    compact_at: Count = 160_000
    file_size: Annotated[ByteSize, Field(gt=0)] = ByteSize(100 * 2**20)


class Config(Section):
    goal: str = ""
    team: Annotated[str, Word] = "lead"
    agents: Annotated[int, Field(gt=0, le=100_000)] | None = None
    budget: Dollars | None = None
    time: Seconds | None = None
    gate: Annotated[Literal["before", "off"], Word] = "before"
    uncommitted: Annotated[Literal["include", "leave"], Word] = "include"
    setup: str | None = None
    workspaces: Annotated[Literal["plain", "overlay"], Word] = "plain"
    ignore: Strings = []
    allow_markers: Strings = []

    sandbox: Annotated[Literal["bubblewrap", "none"], Word] = "bubblewrap"
    network: bool = False
    share: Strings | None = None
    read: Strings = []
    env: Strings = []

    check: CheckConfig = CheckConfig()
    limits: Limits = Limits()
    roles: dict[str, str] = {}
    models: dict[str, ModelConfig] = {}
    teams: dict[str, dict[str, Any]] = {}
    prompts: dict[str, str] = {}
    """Template text by name. A config file gives paths; they are read on loading, so a resumed run keeps them."""

    def model_for(self, role: str) -> ModelConfig:
        name = self.roles.get(role) or self.roles.get("default") or DEFAULT_MODEL
        return self.models.get(name) or ModelConfig(id=name)
