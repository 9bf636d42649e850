"""Finding every copy of a Python library below some folders, by its name and place."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

LIBRARY = "python:"
"""An entry of `hide` that starts so names a library, and not a path."""

_VENDORED = re.compile(r"_*(vendor\w*|extern\w*|third_?party|3rdparty|bundled|packages|deps|libs?)", re.IGNORECASE)
_ARCHIVE = r"\.(whl|egg|zip|tgz|conda|tar(\.\w+)?)"


def library_copies(names: Collection[str], tops: Iterable[Path]) -> Iterator[Path]:
    """The libraries' packages, modules, bytecode, archives and unpacked archives. Symlinks are not followed."""
    name = "|".join(re.sub(r"[-_.]+", "[-_.]", each) for each in names)
    # The wheels that fill a new venv vendor many libraries, and cannot be hidden in part.
    release = rf"({name})-\d.*(?<!-info)|(pip|setuptools)-\d.*{_ARCHIVE}"
    matches = re.compile(rf"(?P<module>({name})(\.py|(\.[\w-]+)*\.(pyc|so))?)|{release}", re.IGNORECASE).fullmatch
    tops = set(tops)
    waiting = [str(top) for top in tops if tops.isdisjoint(top.parents)]
    while waiting:
        try:
            with os.scandir(waiting.pop()) as entries:
                listed = list(entries)
        except OSError:  # Not a folder, or one that commands cannot list either.
            continue
        for entry in listed:
            if (found := matches(entry.name)) and (not found["module"] or _is_the_library(Path(entry.path))):
                yield Path(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                waiting.append(entry.path)


def _is_the_library(path: Path) -> bool:
    """Whether `path` is the library itself: `_pytest/deprecated.py` is not, nor is a program of that name."""
    if not path.suffix and not os.path.isdir(path):
        return False
    folder = path.parent.parent if path.parent.name == "__pycache__" else path.parent
    is_in_package = os.path.exists(folder / "__init__.py")
    return not is_in_package or bool(_VENDORED.fullmatch(folder.name))
