"""The kinds of value that settings take, each as forgiving as it can be without guessing."""

import posixpath
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field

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


def _size(value: object) -> object:
    # ByteSize reads only as far as it understands, and so takes "1,5GB" for one byte.
    if isinstance(value, str) and not re.fullmatch(r"\s*\d*\.?\d+\s*[A-Za-z]*\s*", value):
        raise ValueError('write one number and its unit, with no comma, such as "1500MB" or "1.5GiB"')
    return value


def _dollars(value: object) -> object:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def is_team_file(team: str) -> bool:
    return team.strip().lower().endswith(".py")


def team_word(name: str) -> str:
    return re.sub(r"[_ ]", "-", name.strip().lower())


def _team(value: object) -> object:
    return value.strip() if isinstance(value, str) and is_team_file(value) else _word(value)


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _share(value: object) -> object:
    return float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else value


def is_plain_path(path: str) -> bool:
    """Whether `path` leads down from the working folder, and into no repository's own files."""
    return path.isprintable() and not {"", ".", "..", ".git"} & set(path.lower().split("/"))


def _folder(value: str) -> str:
    path = posixpath.normpath(value.strip().replace("\\", "/"))
    if not is_plain_path(path):
        raise ValueError("name a folder below the working folder")
    return path


Word = BeforeValidator(_word)
"""An annotation for a choice among fixed words: letter case and spacing do not matter."""
TeamName = Annotated[str, BeforeValidator(_team)]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds)]
Dollars = Annotated[float, Field(ge=0), BeforeValidator(_dollars)]
Size = Annotated[ByteSize, BeforeValidator(_size)]
Count = Annotated[int, Field(gt=0)]
Strings = Annotated[list[str], BeforeValidator(as_list)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)]
Folder = Annotated[str, AfterValidator(_folder)]


class Section(BaseModel):
    """A table of the config. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Switchable(Section):
    """The settings of a mechanism. `NAME = true` in a config stands for `enabled = true`."""

    enabled: bool = False
