"""The command line: the only code that touches the terminal."""

import sqlite3
import sys

from shoal.cli.app import app
from shoal.cli.views.terminal import tell
from shoal.core.errors import ShoalError, UsageError


def main() -> None:
    try:
        app(prog_name="shoal")
    except (ShoalError, OSError, sqlite3.Error) as error:
        tell(f"shoal: {error.message}\n{error.hint}".strip() if isinstance(error, ShoalError) else f"shoal: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
