"""The parts of an ATIF trajectory, and their JSON."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal, NoReturn

from shoal.core.conversation import ToolCall, Usage
from shoal.journal.folds.spend import Tally

Json = dict[str, Any]

_DEEPEST_ARGUMENTS = 50
"""The deepest nesting kept as JSON. Parsers have limits, and one call past them would spoil the whole file."""


@dataclass
class AtifResult:
    """The result of a call, or of something that Shoal did."""

    call_id: str | None = None
    content: str | None = None
    outcome: str | None = None
    subagents: list[Json] = field(default_factory=list)
    is_awaited: bool = False

    def as_json(self) -> Json:
        return present(
            source_call_id=self.call_id,
            content=self.content,
            subagent_trajectory_ref=self.subagents or None,
            extra=present(outcome=self.outcome) or None,
        )


@dataclass
class AtifStep:
    """One message of a trajectory, with its calls and their results."""

    source: Literal["system", "user", "agent"]
    time: float
    message: str = ""
    extra: Json = field(default_factory=dict)
    results: list[AtifResult] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    model: str | None = None
    metrics: Json | None = None
    model_calls: int | None = None

    def as_json(self, number: int) -> Json:
        return present(
            step_id=number,
            timestamp=datetime.fromtimestamp(self.time, UTC).isoformat(timespec="milliseconds"),
            source=self.source,
            model_name=self.model,
            message=self.message,
            tool_calls=[_call(call) for call in self.calls] or None,
            observation={"results": [result.as_json() for result in self.results]} if self.results else None,
            metrics=self.metrics or None,
            llm_call_count=self.model_calls,
            extra=self.extra or None,
        )


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def metrics(usd: float | None, tokens: int, usage: Usage | None) -> Json:
    if not usage:
        return present(
            cost_usd=usd, extra={"charged_at_worst_case": True, "charged_tokens": tokens} if tokens else None
        )
    return present(
        prompt_tokens=usage.input,
        completion_tokens=usage.output,
        cached_tokens=usage.cache_read,
        cost_usd=usd,
        extra={"cache_creation_input_tokens": usage.cache_write} if usage.cache_write else None,
    )


@dataclass
class Totals:
    """The tokens and cost of some model calls, as ATIF's final metrics."""

    tally: Tally = field(default_factory=Tally)
    calls_without_usage: int = 0

    def add(self, usd: float | None, tokens: int, usage: Usage | None) -> None:
        self.tally.add(usd, tokens, usage)
        self.calls_without_usage += usage is None

    def as_json(self, steps: int) -> Json:
        tally = self.tally
        is_known = not tally.calls or self.calls_without_usage < tally.calls
        return present(
            total_prompt_tokens=tally.input if is_known else None,
            total_completion_tokens=tally.output if is_known else None,
            total_cached_tokens=tally.cache_read if is_known else None,
            total_cost_usd=None if tally.usd is None else round(tally.usd, 12),
            total_steps=steps,
            extra={
                "calls": tally.calls,
                "calls_without_usage": self.calls_without_usage,
                "calls_without_cost": tally.unpriced_calls,
            },
        )


def _call(call: ToolCall) -> Json:
    named = {"tool_call_id": call.id, "function_name": call.name}
    with suppress(ValueError, RecursionError):
        arguments = json.loads(call.arguments or "{}", parse_constant=_refuse)
        if isinstance(arguments, dict) and _fits(arguments, _DEEPEST_ARGUMENTS):
            return named | {"arguments": arguments}
    return named | {"arguments": {}, "extra": {"raw_arguments": call.arguments}}


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


def _fits(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    return depth > 0 and all(_fits(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value))
