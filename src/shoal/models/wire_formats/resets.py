"""When a provider says that a limit lifts, for a refusal that has no Retry-After."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from types import MappingProxyType

LONGEST_WAIT = 366 * 86_400.0
"""A provider that names a later time has made a mistake."""

_UNITS = MappingProxyType({"ms": 0.001, "s": 1, "m": 60, "h": 3600})
_PART = r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h)"
_SPAN = rf"(?:{_PART})+"
_EPOCH_SECONDS, _EPOCH_MILLISECONDS = 1e9, 1e12
"""A bare number from this size up is a time of that kind, and not a length."""


def regains_access(message: str) -> float | None:
    """The time in Anthropic's message about a spending limit."""
    if found := re.search(r"regain access on (\d{4}-\d\d-\d\d)(?: at (\d\d:\d\d) UTC)?", message):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{found[1]}T{found[2] or '00:00'}Z").timestamp()
    return None


def seconds_to_reset(headers: Mapping[str, str], body: object, message: str, now: float) -> float | None:
    if moment := regains_access(message):
        waits = [moment - now]
    elif found := re.search(rf"(?:try again|retry) in ({_SPAN})\b", message, re.IGNORECASE):
        waits = [_span(found[1].lower())]
    else:
        waits = list(_spent_limits({**_quoted_headers(body), **headers}, now))
    return max((wait for wait in waits if 0 < wait <= LONGEST_WAIT), default=None)


def _spent_limits(headers: Mapping[str, str], now: float) -> Iterator[float]:
    """The waits for the limits with nothing remaining. Every reply names the resets of the others too."""
    for name, value in headers.items():
        if "ratelimit" in name and "reset" in name and headers.get(name.replace("reset", "remaining")) == "0":
            with suppress(ValueError):
                yield _wait(value.strip(), now)


def _wait(value: str, now: float) -> float:
    if re.fullmatch(_SPAN, value):
        return _span(value)
    if re.fullmatch(r"[\d.]+", value):
        number = float(value) / (1000 if float(value) >= _EPOCH_MILLISECONDS else 1)
        return number - now if number >= _EPOCH_SECONDS else number
    moment = datetime.fromisoformat(value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now


def _span(text: str) -> float:
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))


def _quoted_headers(body: object) -> dict[str, str]:
    """The headers that OpenRouter puts in the error's body."""
    match body:
        case {"error": inner}:
            return _quoted_headers(inner)
        case {"metadata": {"headers": dict(headers)}}:
            return {str(name).lower(): str(value) for name, value in headers.items()}
    return {}
