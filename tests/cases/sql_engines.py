"""Engines that speak the protocol, and running scripts on one in a real sandbox."""

import asyncio

from shoal.config.schema.run import Config
from shoal.judge.cases.suite import CaseFolder
from tests.support.workspaces import site_in

SQLITE = """\
import json, sqlite3, sys
database = sqlite3.connect(":memory:", isolation_level=None)
def execute(sql):
    try:
        return database.execute(sql).fetchall()
    except sqlite3.ProgrammingError:  # Several statements in one record.
        return database.executescript(sql).fetchall()
for line in sys.stdin:
    sql = json.loads(line)
    # HOOK
    try:
        answer = execute(sql)
    except sqlite3.Error as error:
        answer = {"error": str(error)}
    print(json.dumps(answer, default=lambda blob: blob.decode(errors="replace")), flush=True)
"""
PROGRAM = "python3 -S engine.py"
AGREEABLE = "while read -r sql; do echo '[]'; done"


def sqlite_but(line):
    """SQLite, with `line` run before each command."""
    return SQLITE.replace("# HOOK", line)


def encoded(files):
    return {path: text if isinstance(text, bytes) else text.encode() for path, text in files.items()}


def suite_of(scripts, program=PROGRAM, **settings):
    config = Config(cases={"program": program, **settings}, check={"timeout": 120})
    return CaseFolder(config, encoded(scripts), "cases", None)


def judged(top, scripts, engine=SQLITE, sample=None, files=None, **settings):
    """The results and the log."""

    async def run():
        async with site_in(top) as site:
            copy = await site.open(encoded(files or {"engine.py": engine}), owner="")
            return await suite_of(scripts, **settings).run(copy, sample)

    return asyncio.run(run())
