"""One layer of a config, from a file or from `--set`: checked, spelt one way, and with whole paths."""

import os
import re
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from shoal.config.loading.tables import nested
from shoal.config.loading.user_files import CONFIG_MEGABYTES, read_text
from shoal.config.loading.validation import Table, did_you_mean, dotted, explain, layer_errors, rekeyed, respell, within
from shoal.config.schema.fields import as_list, is_team_file, team_word
from shoal.config.schema.run import MECHANISMS, Config
from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line

TeamOptions = Mapping[str, type[BaseModel]]
"""The class of each team's options, by the team's name. Looking up the path of a team's file runs that file."""

_NEVER_ROLES = ("goal", "team", "agents", "budget", "time", "sandbox", "thinking")
_KEY_PART = r"""\s*(?:[A-Za-z0-9_-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')\s*"""
_ASSIGNMENT = rf"(?s)({_KEY_PART}(?:\.{_KEY_PART})*)=(.*)"


def trusted_layer(table: Table, folder: Path, source: object, teams: TeamOptions) -> Table:
    """A checked layer whose paths start from `folder`. Its errors name `source`."""
    with within(source):
        return with_paths(checked_layer(table, teams, folder), folder)


def checked_layer(table: Table, teams: TeamOptions, folder: Path) -> Table:
    """One layer, with every key spelt one way so that it merges with the others."""
    layer = spelt_out(table)
    if errors := layer_errors(Config, layer):
        raise explain(Config, errors, "")
    _refuse_strays(layer)
    if is_team_file(layer.get("team", "")):
        layer["team"] = os.path.abspath(folder / expanded(layer["team"].strip()))
        teams.get(layer["team"])
    elif "team" in layer:
        layer["team"] = _team_name(layer["team"], teams)
    for key in {"roles", "thinking", "prompts", "resources", "programs"} & layer.keys():
        layer[key] = rekeyed(((name.lower(), value) for name, value in layer[key].items()), key)
    if "teams" in layer:
        tables = rekeyed(((team_word(name), options) for name, options in layer["teams"].items()), "teams")
        layer["teams"] = {name: _checked_options(name, table, teams) for name, table in tables.items()}
    return layer


def spelt_out(table: Table) -> Table:
    """`table` with the schema's spelling of each key, and with tables in place of their short forms."""
    layer: Table = respell(Config, table)
    if isinstance(layer.get("check"), str):
        layer["check"] = {"command": layer["check"]}
    if isinstance(layer.get("thinking"), str):
        layer["thinking"] = {"default": layer["thinking"]}
    return layer | {key: {"enabled": layer[key]} for key in MECHANISMS if isinstance(layer.get(key), bool)}


def _refuse_strays(layer: Table) -> None:
    """Refuse a setting under a table that takes any name: TOML gives a line at a file's end to the last table."""
    for table, settings in (("lock_files", Config.model_fields), ("roles", _NEVER_ROLES)):
        for name in layer.get(table, {}):
            if name.lower() in settings:
                raise UsageError(
                    f"{name} is under [{table}], where it does not act as that setting.",
                    "Move it to the top of the file, before the first [table].",
                )


def _checked_options(name: str, table: Table, teams: TeamOptions) -> Table:
    if is_team_file(name):
        raise UsageError(f"{dotted(('teams', name))} names a file.", "Options go under the name of its team.")
    if name not in teams and not did_you_mean(name, teams):
        return table  # It may be meant for a team's file that this run does not use.
    options, where = teams[_team_name(name, teams)], f"teams.{name}"
    layer: Table = respell(options, table, where)
    if errors := layer_errors(options, layer):
        raise explain(options, errors, where)
    return layer


def _team_name(written: str, teams: TeamOptions) -> str:
    name = team_word(written)
    if name not in teams:
        hint = f"{did_you_mean(name, teams)} The teams are {listed(teams, 30)}, or a .py file.".strip()
        raise UsageError(f'there is no team "{one_line(written, 40)}".', hint)
    return name


def with_paths(layer: Table, folder: Path) -> Table:
    """Read the prompts that `layer` names, and make its paths absolute."""
    layer = dict(layer)
    if "prompts" in layer:
        texts = layer["prompts"] = dict(layer["prompts"])
        for name, place in texts.items():
            with within(dotted(("prompts", name))):
                texts[name] = read_text(folder / expanded(place), CONFIG_MEGABYTES)
    for table, key in (("held_out", "path"), ("reference", "program")):
        # A bare name of a program is looked up on PATH.
        if (place := layer.get(table, {}).get(key)) and (key == "path" or "/" in place):
            layer[table] = layer[table] | {key: os.path.abspath(folder / expanded(place))}
    if "read" in layer:
        places = as_list(layer["read"])
        layer["read"] = [os.path.abspath(folder / expanded(place)) for place in places]
        for place, path in zip(places, layer["read"], strict=True):
            if not place or not os.path.exists(path):
                raise UsageError(f'read names "{path if place else ""}", which does not exist.')
    if "hide" in layer:
        layer["hide"] = [_hidden(place, folder) for place in as_list(layer["hide"])]
    return layer


def _hidden(place: str, folder: Path) -> str:
    """An entry of `hide` in full. A path need not exist, since a task is taken to other machines."""
    kind, colon, name = (part.strip() for part in place.partition(":"))
    is_library = bool(colon) and kind.lower() == "python"
    if not place.strip() or (is_library and not re.fullmatch(r"\w[\w.-]*", name)):
        raise UsageError(f'hide names "{one_line(place)}", which is neither a path nor python:NAME.')
    return f"python:{name}" if is_library else os.path.abspath(folder / expanded(place))


def expanded(place: str) -> Path:
    if "\0" in place:
        raise UsageError("a path cannot hold a zero byte.")
    return Path(os.path.expanduser(place))


def assigned(assignment: str, teams: TeamOptions) -> Table:
    """The table for KEY=VALUE. VALUE is TOML if it parses and suits the key, and text otherwise."""
    found = re.fullmatch(_ASSIGNMENT, assignment)
    if not found:
        raise UsageError("write KEY=VALUE.", 'A part of a key that has dots or colons needs quotes: models."a:b".mode.')
    keys, text = _key_parts(found[1]), found[2]
    as_text = nested(keys, text)
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        return as_text
    as_toml = nested(keys, value)
    try:
        checked_layer(as_toml, teams, Path())
    except UsageError:
        # A list or table with a mistake inside is an error, and must not pass as one odd string.
        if not isinstance(value, list | dict):
            with suppress(UsageError):
                return checked_layer(as_text, teams, Path())
    return as_toml


def _key_parts(key: str) -> list[str]:
    try:
        table = tomllib.loads(f"{key} = 0")
    except ValueError as error:
        raise UsageError(f"the key is not valid: {error}.") from None
    parts = []
    while table:
        ((part, table),) = table.items()
        parts.append(part)
    return parts
