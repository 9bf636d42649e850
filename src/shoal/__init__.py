"""Shoal puts a team of coding agents on one goal and returns a branch that it checked itself.

The names here and in `shoal.testing` are the Python API, which docs/reference/python-api.md describes.
Every other module is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.api.operations import *  # noqa: F403
    from shoal.api.results import *  # noqa: F403
    from shoal.run.team_api import *  # noqa: F403
else:
    # The team API comes first, because the teams import its names while `shoal.api` imports them.
    _MODULES = ("shoal.run.team_api", "shoal.api.results", "shoal.api.operations")

    def __getattr__(name: str) -> object:
        """A name from the `__all__` of those modules. They load at first use, since `shoal --help` imports this one."""
        if name == "__all__":
            return __dir__()
        for module in () if name.startswith("_") else map(import_module, _MODULES):
            if name in getattr(module, "__all__", ()):
                return getattr(module, name)
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(name for module in _MODULES for name in import_module(module).__all__)
