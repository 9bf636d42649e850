"""The verdicts that a run has stored, by key."""

import time
import zlib
from functools import lru_cache
from hashlib import sha1

from shoal.config.schema.resources import JUDGES
from shoal.config.schema.run import Config
from shoal.core.verdict import Verdict
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.journal.codec import Loader, dump
from shoal.journal.events import Judged
from shoal.journal.writer import Journal

_SETTINGS_THAT_MATTER = {"check", "setup", "sandbox", "network", "share", "read", "env"}


def digest_of(config: Config) -> str:
    """Of the settings that a verdict depends on."""
    # What is not used stays out, so that the verdicts of older runs are still found.
    optional = {
        "cases": config.cases.folder,
        "reference": config.reference.program,
        "artifact": config.artifact.command,
        "allow_hosts": config.allow_hosts,
        "allow_installs": config.allow_installs,
        "services": config.services,
    }
    matter = _SETTINGS_THAT_MATTER | {name for name, used in optional.items() if used}
    settings = config.model_dump(mode="json", include=matter)
    if asked := {name: str(config.resources[name]) for name in JUDGES if config.resources.get(name)}:
        settings["resources"] = asked
    return sha1(dump(settings).encode()).hexdigest()


class VerdictStore:
    def __init__(self, journal: Journal, store: Store) -> None:
        self._journal, self._store = journal, store
        self._stored = {event.key: (event.verdict, event.seconds) for event in journal.events(Judged)}
        load: Loader[Verdict] = Loader(Verdict)
        self._load = lru_cache(maxsize=16)(lambda oid: load(zlib.decompress(store.read(oid))))

    def __contains__(self, key: str) -> bool:
        return key in self._stored

    def get(self, key: str) -> Verdict | None:
        return self._load(self._stored[key][0]) if key in self._stored else None

    def seconds(self, key: str) -> float:
        return self._stored[key][1]

    def latest_full(self) -> Verdict:
        return self._load(next(oid for key, (oid, _) in reversed(self._stored.items()) if key.count("/") == 1))

    async def put(self, key: str, tree: Tree, verdict: Verdict, began: float) -> Verdict:
        seconds = round(time.monotonic() - began, 3)
        oid = self._store.save(zlib.compress(dump(verdict).encode()))
        self._stored[key] = oid, seconds
        await self._journal.commit(Judged(key=key, verdict=oid, tree=tree.oid, passed=verdict.green, seconds=seconds))
        return verdict
