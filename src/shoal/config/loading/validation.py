"""Checking a table of settings against its class, with errors that name the key, the cause and a likely fix."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line

M = TypeVar("M", bound=BaseModel)
Table = dict[str, Any]
KeyPath = tuple[str | int, ...]

_CALLED_ELSEWHERE = MappingProxyType({"args": "arguments", "cpu": "cores", "cpus": "cores", "mcp_servers": "mcp"})
"""What other tools call some of these settings."""


def validate(model_class: type[M], data: Mapping[str, Any], where: str) -> M:
    """Build `model_class` from `data`, the table at the dotted key `where` (empty for the top of a config)."""
    try:
        return model_class.model_validate(respell(model_class, dict(data), where))
    except ValidationError as error:
        raise explain(model_class, error.errors(), where) from None


def layer_errors(model_class: type[BaseModel], data: Table) -> list[ErrorDetails]:
    """What is wrong with the keys that `data` has. Another layer may give those that it lacks."""
    try:
        model_class.model_validate(data)
    except ValidationError as error:
        return [found for found in error.errors() if found["loc"] and found["type"] != "missing"]
    return []


def explain(model_class: type[BaseModel], errors: Sequence[ErrorDetails], where: str) -> UsageError:
    # A misspelt key also makes the right one look missing, and only the first is worth saying.
    # Of a key that takes several forms, the error that lies deepest is about the form that was meant.
    error = min(errors, key=lambda found: (found["type"] != "extra_forbidden", -len(found["loc"])))
    path, kind = _follow(model_class, error["loc"])
    key = dotted(path, where)
    if error["type"] == "extra_forbidden":
        name = str(error["loc"][-1])
        return UsageError(
            f"{dotted((*path, name), where)} is not a setting.", _key_hint(model_class, kind, name, where)
        )
    if error["type"] == "missing":
        return UsageError(f"{key} is missing.")
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    if not path:
        return UsageError(f"{where or 'The config'}: {cause}.")
    if error["type"] in ("model_type", "dict_type"):
        cause = f"it should be a table, written [{key}]"
        if path[-1] in _keys(kind):  # As in [resources] with gpus = 1, which leaves out whose they are.
            cause = f"it belongs in a table with a name, written [{dotted((*path[:-1], 'NAME'), where)}]"
    value = error["input"]
    shown = one_line(json.dumps(value, ensure_ascii=False, default=str), 60)
    hint = did_you_mean(str(value), choices(kind))
    if error["type"] == "string_type" and isinstance(value, dict) and value:
        inner = one_line(str(next(iter(value))), 40)
        if f"{key}s" in model_class.model_fields:
            hint = f"Did you mean [{key}s.{inner}]?"
        elif path[-1] not in _keys(_follow(model_class, path[:-1])[1]):
            hint = f'A name with a dot in it needs quotes, as in "{one_line(str(path[-1]), 40)}.{inner}".'
    return UsageError(f"{key} cannot be {shown}: {cause[0].lower()}{cause[1:]}.", hint)


@contextmanager
def within(name: object) -> Iterator[None]:
    """Put `name`, the place where it was found, before the message of a UsageError."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{name}: {error.message}", error.hint) from None


def choices(kind: Any) -> list[str]:
    """The fixed words that an annotation allows."""
    return [str(word) for option in _options(kind) if get_origin(option) is Literal for word in get_args(option)]


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.65, ending: str = "") -> str:
    """A hint that names the known word nearest to `word`, then `ending`. Empty if none is as alike as `cutoff`."""
    close = difflib.get_close_matches(word[:100].lower(), list(known), n=1, cutoff=cutoff)
    return f"Did you mean {close[0]}{ending}?" if close else ""


def dotted(path: KeyPath, where: str = "") -> str:
    """A key as TOML writes it."""
    for part in path:
        if isinstance(part, int):
            where += f"[{part + 1}]"
        else:
            name = part if re.fullmatch(r"[\w-]{1,80}", part) else f'"{one_line(part, 80)}"'
            where += f".{name}" if where else name
    return where


def respell(kind: Any, value: Any, where: str = "") -> Any:
    """Spell the keys in `value` as the class `kind` does. Names that the user chose stay as they are."""
    for option in _options(kind):
        origin = get_origin(option)
        if isinstance(value, dict) and _is_section(option):
            fields = option.model_fields
            table = rekeyed(((_field_name(key, fields), item) for key, item in value.items()), where)
            return {
                key: respell(fields[key].annotation, item, dotted((key,), where)) if key in fields else item
                for key, item in table.items()
            }
        if isinstance(value, dict) and origin is dict:
            return {key: respell(get_args(option)[1], item, dotted((key,), where)) for key, item in value.items()}
        if isinstance(value, list) and origin in (list, tuple):
            return [respell(get_args(option)[0], item, where) for item in value]
    return value


def rekeyed(items: Iterable[tuple[str, Any]], where: str) -> Table:
    table: Table = {}
    for key, value in items:
        if key in table:
            raise UsageError(f"{dotted((key,), where)} is set twice, in two spellings.", "Keep one of them.")
        table[key] = value
    return table


def _field_name(key: str, fields: Iterable[str]) -> str:
    def letters(name: str) -> str:
        return re.sub(r"[-_\s]", "", name).lower()

    return next((name for name in fields if letters(name) == letters(key)), key)


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)


def _options(kind: Any) -> Iterator[Any]:
    """The plain types that an annotation allows."""
    if get_origin(kind) is Annotated:
        yield from _options(get_args(kind)[0])
    elif get_origin(kind) in (Union, UnionType):
        for option in get_args(kind):
            yield from _options(option)
    else:
        yield kind


def _follow(kind: Any, location: KeyPath) -> tuple[KeyPath, Any]:
    """The part of pydantic's `location` that names settings, and the annotation there."""
    path: KeyPath = ()
    for part in location:
        for option in _options(kind):
            if _is_section(option) and part in option.model_fields:
                kind = option.model_fields[part].annotation
            elif get_origin(option) is dict:
                kind = get_args(option)[1]
            elif get_origin(option) in (list, tuple) and isinstance(part, int):
                kind = get_args(option)[0]
            else:
                continue
            path += (part,)
            break
    return path, kind


def _key_hint(root: type[BaseModel], table: Any, name: str, where: str) -> str:
    known = _keys(table)
    if name == "model" and "roles" in known:
        return 'Name the model under [roles], as default = "provider:model".'
    if name in root.model_fields and not where:
        return f"{name} belongs at the top of the file, before the first [table]."
    if (ours := _CALLED_ELSEWHERE.get(_field_name(name, _CALLED_ELSEWHERE))) in known:
        return f"Did you mean {ours}?"
    homes = [key for key, field in root.model_fields.items() if name != "enabled" and name in _keys(field.annotation)]
    elsewhere = [dotted((key, name), where) for key in homes[:1]]
    here = f"The settings there are {listed(known, 30)}." if known else ""
    if elsewhere:  # [build] is a slip for [builds] at least as often as it is cases.build out of its place.
        only = f"Did you mean {elsewhere[0]}?" + ("" if table is root else f" {here}")
        return did_you_mean(name, known, cutoff=0.8, ending=f" or {elsewhere[0]}") or only
    return did_you_mean(name, known) or here


def _keys(kind: Any) -> list[str]:
    return [key for option in _options(kind) if _is_section(option) for key in option.model_fields]
