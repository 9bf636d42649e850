"""The ways in which one attempt at a call can fail, whatever the provider."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from email.utils import parsedate_to_datetime
from types import MappingProxyType
from typing import Any, Literal

import msgspec

from shoal.core.conversation import Usage
from shoal.core.text import one_line
from shoal.models.wire_formats.resets import LONGEST_WAIT, regains_access, seconds_to_reset

Kind = Literal["overflow", "key", "model", "quota", "rejected", "rate limit", "unavailable", "timeout", "broken"]

KEPT_ALIVE = 6
"""Keep-alives show that a model may be thinking, so they stretch the deadline on silence, but only this many times."""

# The last wording is a 429 that no wait can cure: one request above the account's tokens a minute.
TOO_LONG = (
    r"exceed(s|ed)?[ _](the )?(available |model's |max |maximum )?context|context[ _](length|size|window)"
    r"([ _]exceeded| is only)|maximum (model|context|prompt) length|larger than the max context"
    r"|(greater|longer) than the (model's )?context|(prompt|input) is too long|input tokens exceeded"
    r"|maximum number of tokens allowed|reduce the length of the messages|request too large for"
)
_NO_CREDIT = (
    r"insufficient_quota|billing_(error|hard_limit|not_active)|credit[ _]balance[ _](is too low|exhausted)"
    r"|(spend|usage)_limit_(exceeded|reached)|reached your specified .*usage limits|exceeded_current_quota"
)
_FILTERED = (
    r"content[ _]filter|content_policy|(bio|cyber)_policy|(flagged|violating) .*(usage|content) polic"
    r"|requires moderation"
)
OUT_OF_TURN = (
    r"roles must alternate|unexpected role '\w+' after role|successive user or assistant"
    r"|call IDs should be alphanumeric"
)
"""A chat template's complaint, which llama.cpp sends as a 500."""
_CROWDED = "context size has been exceeded"
"""llama.cpp's error to every call in flight when together they fill its cache. Fewer calls at once cure it."""
_TIMEOUTS = (408, 499, 504, 524)
"""Something between Shoal and the model stopped waiting, and the model may have gone on."""
_STATUSES = MappingProxyType(
    {
        "rate_limit|too_many_requests|resource_exhausted|throttling": 429,
        "overloaded|unavailable": 503,
        "timeout|deadline_exceeded": 504,
        "authentication|invalid_api_key|unauthenticated": 401,
        "permission": 403,
        "not_found_error|model_not_found": 404,
        "request_too_large": 413,
        "invalid_|validation": 400,
        "server_error|api_error": 500,
    }
)
"""The status that goes with an error's code or type."""
_KEEP_ALIVE = re.compile(rb'^(:|event:|data: ?\{ ?"type": ?"(ping|keep_?alive)").*', re.MULTILINE)


@dataclass(eq=False, repr=False)
class CallError(Exception):
    """A failed attempt. `detail` is one line, and never holds the key."""

    kind: Kind
    detail: str
    _: KW_ONLY
    billed: bool = False
    """The provider may have done the work."""
    retry_after: float | None = None
    usage: Usage | None = None
    """The provider's final count for a billed attempt, if it gave one."""
    status: int | None = None
    """The HTTP status, or the one that an error inside a reply would have had."""
    filtered: bool = False
    """A content filter rejected the request."""

    def __post_init__(self) -> None:
        super().__init__(f"{self.kind}: {self.detail}")


def classify(
    status: int | None,
    body: object,
    headers: Mapping[str, str],
    redact: Callable[[str], str],
    *,
    wrote: bool = False,
    usage: Usage | None = None,
) -> CallError:
    """The failure that a provider's error stands for.

    `status` is None for an error inside a stream or a 200 body. `body` is the body or the event, parsed or not.
    `wrote`: some output came before the error. `usage` is the provider's final count for the attempt.
    """
    body = _parsed(body)
    error = _innermost(body)
    metadata = error["metadata"] if isinstance(error.get("metadata"), dict) else {}
    raw = _parsed(metadata.get("raw"))  # OpenRouter's own message says only that the provider returned an error.
    message = ": ".join(filter(None, (message_in(error) or message_in(body), message_in(raw)))) or str(body or "")
    # Only messages and codes are searched, since the rest of a body may quote the request.
    own = f"{message_in(error) or message} {_codes(error)} {error.get('details', '')}"
    every = f"{message} {_codes(error)} {_codes(_innermost(raw))}"
    shown = f"HTTP {status}" if status else "an error in the reply"
    status = status or _status(error) or (400 if _says(_FILTERED, every) else 500)
    if (upstream := _status(_innermost(raw))) and upstream not in (401, 402, 403, 404) and status in (400, 500, 502):
        status = upstream  # The statuses left out would be about OpenRouter's account, and not the user's.
    filtered = "flagged_input" in metadata or (status < 500 and status != 429 and _says(_FILTERED, every))
    kind = "rejected" if filtered else _kind(status, own, every)
    wait = _retry_after(headers, error)
    if kind in ("rate limit", "quota") and not wait:
        wait = seconds_to_reset(headers, body, message, time.time())
    billed = wrote or status in _TIMEOUTS or bool(usage and (usage.output or usage.usd))
    return CallError(
        kind,
        one_line(redact(f"{shown}: {message}" if message else shown), 400),
        billed=billed,
        retry_after=min(wait, LONGEST_WAIT) if wait and wait > 0 else None,
        usage=usage if billed else None,
        status=status,
        filtered=filtered,
    )


def error_in(event: object) -> bool:
    """Whether an event of a stream, or a body that came with status 200, reports an error."""
    return isinstance(event, dict) and (event.get("type") == "error" or _innermost(event) is not event)


@asynccontextmanager
async def deadline(seconds: float) -> AsyncIterator[Callable[[bytes], None]]:
    """A deadline on silence. Give what it yields each chunk of the reply; with none, it bounds the whole call."""
    clock = asyncio.get_running_loop().time
    spoke = clock()

    def heard(chunk: bytes) -> None:
        nonlocal spoke
        now = clock()
        if _KEEP_ALIVE.sub(b"", chunk).strip():
            spoke = now
        end = min(now + seconds, spoke + KEPT_ALIVE * seconds)
        if end > (timeout.when() or 0) + seconds / 100 and not timeout.expired():  # Moving a timer is not free.
            timeout.reschedule(end)

    try:
        async with asyncio.timeout(seconds) as timeout:
            yield heard
    except TimeoutError:
        waited = max(seconds, round(clock() - spoke))
        raise CallError("timeout", f"no output for {waited:g} s", billed=True) from None


def message_in(body: object) -> str:
    """The sentence in an error's body, however deep the provider put it."""
    if isinstance(body, dict):
        return message_in(body.get("error")) or message_in(body.get("message")) or message_in(body.get("detail"))
    return body if isinstance(body, str) else ""


def _kind(status: int, own: str, every: str) -> Kind:
    if status == 413 or _says(TOO_LONG, every):
        return "overflow"
    if status == 402 or regains_access(own) or _says(_NO_CREDIT, own):
        return "quota"
    if status in (401, 403) or "API_KEY_INVALID" in own:
        return "key"
    if status == 404 or "model_not_found" in own:
        return "model"
    if status == 429 or _says(_CROWDED, own):
        return "quota" if "PerDay" in own else "rate limit"
    return "unavailable" if (status >= 500 or status in _TIMEOUTS) and not _says(OUT_OF_TURN, every) else "rejected"


def _says(pattern: str, text: str) -> bool:
    return bool(re.search(pattern, text[:10_000], re.IGNORECASE))


def _parsed(body: object) -> object:
    if isinstance(body, bytes | bytearray):
        body = body.decode(errors="replace")
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            body = msgspec.json.decode(body)
    return body[0] if isinstance(body, list) and body else body  # Google may put its error in a list.


def _innermost(body: object) -> dict[str, Any]:
    """The object that describes the error, or else the body itself."""
    match body:
        case {"error": error} | {"response": {"error": error}} | {"choices": [{"error": error}, *_]} if error:
            return _innermost(error) if isinstance(error, dict) else {"message": str(error)}
    return body if isinstance(body, dict) else {}


def _codes(error: Mapping[str, Any]) -> str:
    return " ".join(str(error.get(name) or "") for name in ("code", "type", "status"))


def _status(error: Mapping[str, Any]) -> int | None:
    if re.fullmatch(r"[45]\d\d", str(error.get("code"))):
        return int(error["code"])
    return next((status for codes, status in _STATUSES.items() if _says(codes, _codes(error))), None)


def _retry_after(headers: Mapping[str, str], error: Mapping[str, Any]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    found = re.search(r"'retryDelay': '(\d+(?:\.\d+)?)s'", str(error.get("details")))
    return float(found[1]) if found else None
