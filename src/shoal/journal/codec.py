"""Stored values as JSON.

File names and model output can hold lone surrogates. msgspec refuses those, so such a value takes the
standard library's slower route, which escapes them.
"""

import json
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")


def dump(value: object) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value))


class Loader(Generic[T]):
    """A function that reads a stored value of one type."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind
        self._decoder: msgspec.json.Decoder[T] = msgspec.json.Decoder(kind)

    def __call__(self, text: str | bytes) -> T:
        try:
            return self._decoder.decode(text)
        except msgspec.DecodeError:
            value: T = msgspec.convert(json.loads(text), self._kind)
            return value
