"""One attempt to have a provider answer a vetted request."""

from collections.abc import Mapping

import msgspec

from shoal.core.conversation import Usage
from shoal.core.text import one_line
from shoal.core.wire import WireReply
from shoal.models.catalog import ModelSpec
from shoal.models.providers.connections import Connections
from shoal.models.providers.failures import CallError
from shoal.models.providers.stops import Stop, stop_in
from shoal.models.wire_formats.base import Vetted, WireFormat
from shoal.models.wire_formats.reception import Reception

Answer = WireReply | Stop
"""What to give the program, or why it is to have nothing: a program runs calls before it reads how a reply ended."""

_SHORTEST_SECRET = 8
"""A shorter key, such as the `x` given to a server that wants none, would be found in ordinary replies."""
_JSON, _EVENTS = "application/json", "text/event-stream"


class RejectedError(CallError):
    """A failure that may lie in the request. The program can act on it, as by compacting its conversation."""

    def __init__(self, error: CallError, answer: Answer) -> None:
        super().__init__(
            "overflow" if error.kind == "overflow" else "rejected",
            error.detail,
            billed=error.billed,
            usage=error.usage,
            status=error.status,
            filtered=error.filtered,
        )
        self.answer = answer


async def send(
    http: Connections, wire: WireFormat, spec: ModelSpec, request: Vetted, theirs: Mapping[str, str], is_needed: bool
) -> tuple[Answer, Usage | None]:
    """Fails only with `CallError`. Unless the model `is_needed`, its absence is the program's trouble alone."""
    headers = {name: value for name, value in wire.headers(theirs, spec.key).items() if value} | {"content-type": _JSON}
    content, reception = msgspec.json.encode(request.body), Reception(spec, wire, keeps_bytes=True)
    outgoing = http.build_request("POST", spec.base_url + request.path, content=content, headers=headers)
    try:
        usage = await reception.read(http, outgoing)
    except CallError as error:
        if error.kind in ("rejected", "overflow") or (not is_needed and error.status in (403, 404)):
            raise RejectedError(error, _rejection(wire, spec, reception, error)) from None
        raise
    if (stop := stop_in(reception.stream.body)) and stop.kind == "failed":
        raise CallError("broken", one_line(spec.redact(stop.words), 400), billed=True, usage=usage)
    return stop or _as_it_came(spec, reception), usage


def _rejection(wire: WireFormat, spec: ModelSpec, reception: Reception, error: CallError) -> Answer:
    if error.filtered:
        return Stop("filtered", error.detail)
    reply, status = _as_it_came(spec, reception), error.status if error.status and error.status < 500 else 400
    if reception.stream.wrote:  # The output before the error may hold calls.
        return WireReply(status, {"content-type": _JSON}, msgspec.json.encode(wire.error(status, error.detail)))
    # An error inside a stream stays there, since that is where Codex looks for a full context.
    return reply if reply.headers["content-type"] == _EVENTS else WireReply(status, reply.headers, reply.body)


def _as_it_came(spec: ModelSpec, reception: Reception) -> WireReply:
    assert reception.response
    body = bytes(reception.content)
    if len(spec.key) >= _SHORTEST_SECRET:
        body = body.replace(spec.key.encode(), b"[key]")
    is_stream = _EVENTS in reception.response.headers.get("content-type", "")
    return WireReply(reception.response.status_code, {"content-type": _EVENTS if is_stream else _JSON}, body)
