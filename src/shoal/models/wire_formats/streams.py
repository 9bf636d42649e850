import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec

from shoal.models.wire_formats.failures import error_in

Json = dict[str, Any]


class Stream(ABC):
    """One reply as it arrives, put together into the body that the same request would have had unstreamed.

    The SDKs build several objects for each event, which would cost more than all the rest of a step.
    A server may also ignore the request for a stream, and send the body itself.
    """

    asks: ClassVar[Json] = {"stream": True}
    """What a request holds to get a stream."""
    ends_with_done = False

    def __init__(self) -> None:
        self.body: Json = {}
        self.wrote = False
        """Some output has come."""
        self.is_whole = False
        self.errors: list[Json] = []
        """The first event that reports an error, and all that follow it."""
        self._unread = bytearray()
        self._data = b""
        self._bare = bytearray()
        """JSON outside any event, which is how Gemini ends a stream with an error."""

    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if self._is_json() or b"\n" not in chunk:
            return
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self._read(line)

    def end(self) -> None:
        """Take what is left. Both this and `feed` may raise anything if the reply is not in the format."""
        if not self._is_json():
            self._read(self._unread)
            self._read(bytearray())
            if self._bare and error_in(event := _decode(self._bare)):
                self.errors.append(event)
            return
        body = _decode(self._unread)
        for event in body if isinstance(body, list) else [body]:
            if error_in(event):
                self.errors.append(event)
            else:
                self._take_body(event)

    def _is_json(self) -> bool:
        return not self.body and not self._data and bytes(self._unread[:4096]).lstrip()[:1] in (b"{", b"[")

    def _read(self, line: bytearray) -> None:
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data += value.strip()
        elif name == b"error":  # Older builds of llama.cpp.
            self._data = b'{"error":%b}' % bytes(value)
        elif line.strip() and (self._bare or line.startswith(b"{")):
            self._bare += line
        elif self._data and not line.strip():
            data, self._data = self._data, b""
            if data == b"[DONE]":
                self.is_whole |= self.wrote and self.ends_with_done
            elif error_in(event := _decode(data)) or self.errors:
                self.errors.append(event)
            else:
                self._take(event)

    def _take_body(self, body: Json) -> None:
        self.body, self.is_whole = body, True

    @abstractmethod
    def _take(self, event: Json) -> None: ...


def _decode(data: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:  # Half of a surrogate pair, or of a UTF-8 sequence.
        return json.loads(data.decode(errors="replace"))


def extend_texts(whole: Json, piece: Json, names: tuple[str, ...]) -> bool:
    """Add the piece's texts to those so far, and say whether it had any."""
    grew = False
    for name in names:
        if text := piece.get(name):
            whole[name], grew = (whole.get(name) or "") + text, True
    return grew


def update_fields(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        if name == "usage" and value and whole.get(name):
            update_fields(whole[name], value)
        elif value is not None:
            whole[name] = value
