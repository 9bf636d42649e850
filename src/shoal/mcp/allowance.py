"""The dollars that all runs started through MCP in one repository share. A run holds its whole cap until it ends.

The account is on disk, so it is the same for every server, and a crash loses none of it.
"""

import fcntl
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from shoal.core.errors import UsageError
from shoal.git.pack import write_durably
from shoal.journal.folds.progress import Progress
from shoal.stored.home import RunFolder
from shoal.stored.stored_run import read_progress

_FOLDER, _FILE = "mcp-allowance", "account.json"


def charged(progress: Progress) -> float:
    return progress.spend.total.known_usd + progress.spend.reserved_usd


class Grant(msgspec.Struct):
    """The dollars that one session of a run holds, until what it spent is known."""

    answer: str
    """The name of the file that is its command's stdout. It is locked until the run has begun or been refused."""
    dollars: float
    before: float = 0.0
    """What the run had spent already."""
    run: str = ""


class Account(msgspec.Struct):
    """What has been spent, and what running sessions still hold."""

    spent: float = 0.0
    grants: list[Grant] = []

    @property
    def held(self) -> float:
        return sum(grant.dollars for grant in self.grants)

    def left(self, total: float) -> float:
        return max(0.0, round(total - self.spent - self.held, 8))

    def offer(self, total: float, asked: float | None, usual: float | None) -> float:
        """What a session may spend."""
        left = self.left(total)
        if not left or (asked or 0.0) > left:
            raise UsageError(
                f"${left:g} is left of the ${total:g} that the user allows this repository's runs through MCP"
                + (f", and this would take ${asked:g}." if asked else ".")
                + f" They have spent ${round(self.spent, 8):g} and hold ${round(self.held, 8):g}.",
                "A run holds its whole budget until it ends. Give a smaller budget, wait for a run or stop one, "
                "or ask the user to start `shoal mcp` with a larger --budget, which is the new total.",
            )
        return asked if asked is not None else left if usual is None else min(left, usual)


class SharedBudget:
    """The file that holds a repository's `Account`, and its lock."""

    def __init__(self, runs: Path) -> None:
        """`runs` is the folder of the repository's runs."""
        self._runs, self._folder = runs, runs.with_name(_FOLDER)

    def read(self) -> Account:
        """The account. Reading it settles what has ended, which has to happen before a run is deleted."""
        if not self._folder.exists():
            return Account()
        with self.locked() as account:
            return account

    @contextmanager
    def locked(self) -> Iterator[Account]:
        """The account, with ended sessions settled. Other servers wait, so there must be no `await` inside."""
        self._runs.parents[2].mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._folder / "lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            account = self._load()
            ended = [(grant, spent) for grant in account.grants if (spent := self._spent_by(grant)) is not None]
            for grant, spent in ended:
                account.grants.remove(grant)
                account.spent += spent
            if ended:
                self._save(account)
            for grant, _ in ended:
                (self._folder / grant.answer).unlink(missing_ok=True)
            yield account

    def grant(self, account: Account, dollars: float, before: float = 0.0, run: str = "") -> BinaryIO:
        """Store a grant before its command starts. Returns that command's stdout, whose lock it inherits."""
        grant = Grant(f"{secrets.token_hex(8)}.out", dollars, before, run)
        answer = (self._folder / grant.answer).open("xb")
        fcntl.flock(answer, fcntl.LOCK_EX)
        account.grants.append(grant)
        self._save(account)
        return answer

    def _spent_by(self, grant: Grant) -> float | None:
        """What its session spent, or None while it may spend more."""
        try:
            with (self._folder / grant.answer).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                answer = file.read()
            # A run names itself before its first model call, so one that never did has spent nothing.
            if not grant.run and not answer:
                return 0.0
            run = RunFolder(self._runs / (grant.run or json.loads(answer)["run"]))
            grant.run = run.name
            if run.is_running():
                return None
            if run.journal.exists():
                return min(grant.dollars, max(0.0, charged(read_progress(run)) - grant.before))
        except BlockingIOError:
            return None
        except (FileNotFoundError, ValueError, KeyError, UsageError):
            pass
        return grant.dollars  # What it spent can no longer be known.

    def _load(self) -> Account:
        path = self._folder / _FILE
        try:
            return msgspec.json.decode(path.read_bytes(), type=Account)
        except FileNotFoundError:
            return Account()
        except msgspec.DecodeError as error:
            raise UsageError(
                f"{path}, the account of what was spent through MCP, cannot be read: {error}.",
                "Ask the user to remove it, which starts the count again from $0.",
            ) from None

    def _save(self, account: Account) -> None:
        write_durably(self._folder / _FILE, msgspec.json.encode(account))
