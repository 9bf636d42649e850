"""Checking a team's `TaskSpec` before it is journalled. After that it could not be corrected, even by a resume."""

import math
import re
from collections.abc import Callable, Container

import msgspec

from shoal.core.text import encode
from shoal.core.work import SUBMODULE, Change, TaskSpec

_LONGEST_NAME = 240
"""A file's name has up to 255 bytes, and Shoal adds a suffix."""


def require_sound(
    spec: TaskSpec, roles: Container[str], tasks: Container[str], is_stored: Callable[[str], bool], competes: bool
) -> None:
    """Raise ValueError for a spec that cannot be carried out. `is_stored` says whether the run has a git object."""
    spec = msgspec.convert(msgspec.to_builtins(spec), TaskSpec)
    if spec.role not in roles:
        raise ValueError(f"there is no role {spec.role!r}")
    if unknown := [task for task in spec.after if task not in tasks]:
        raise ValueError(f"there is no task {unknown[0]!r}: `after` takes the `task` of a handoff")
    if spec.parent and spec.parent not in tasks:
        raise ValueError(f"there is no task {spec.parent!r}: leave `parent` to call.delegate")
    if spec.notify and not spec.parent:
        raise ValueError("`notify` is for call.delegate: crew.work returns the handoff itself")
    if spec.chore or spec.subject:
        raise ValueError("`chore` and `subject` are for Shoal's own tasks: use `label`")
    if spec.output == "explore" and not competes:
        raise ValueError('the output "explore" is for a team that competes')
    if not all(amount is None or amount > -math.inf for amount in (spec.ceiling, spec.share)):
        raise ValueError("`ceiling` and `share` take a number")
    if not (_can_name_folder(spec.role) and _can_name_folder(f"shared-{spec.workspace}")):
        raise ValueError("`role` and `workspace` name folders: keep them short, and leave out `..` and a leading slash")
    if spec.start and not all(re.fullmatch("[0-9a-f]{40}", oid) and is_stored(oid) for oid in _objects(spec.start)):
        raise ValueError("`start` takes the `change` of a handoff or a call of this run")


def _can_name_folder(name: str) -> bool:
    fits = all(part != ".." and len(encode(part)) <= _LONGEST_NAME for part in name.split("/"))
    return fits and "\0" not in name and not name.startswith("/")


def _objects(change: Change) -> list[str]:
    return [change.base, *(entry.oid for entry in change.files.values() if entry and entry.mode != SUBMODULE)]
