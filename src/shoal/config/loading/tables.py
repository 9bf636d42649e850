"""Nested tables of settings, as TOML gives them."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from shoal.config.loading.validation import Table


def merged(*layers: Table) -> Table:
    result: Table = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both_tables else value
    return result


def undotted(table: Mapping[str, Any]) -> Table:
    """`table` with its dotted keys made into nested tables, so that quotes around a key change nothing."""
    return merged(*(nested([part.strip() for part in key.split(".")], value) for key, value in table.items()))


def nested(keys: Sequence[str], value: Any) -> Table:
    table: Table = reduce(lambda inner, key: {key: inner}, reversed(keys), value)
    return table
