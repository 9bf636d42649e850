"""A user's repository with git filters, and workspaces that start from it."""

import asyncio
import base64
import shutil
from contextlib import asynccontextmanager

import pytest

from shoal.git.command import git
from shoal.git.conventions import fix_conventions
from shoal.git.history import copy_history
from shoal.git.store import TRUNK_REF, Store, create_repository
from shoal.journal.writer import Journal
from shoal.trunk.trunk import Trunk
from tests.support.trunks import Bench
from tests.support.workspaces import Site

# Like much real encryption, it never gives the same blob twice, and it needs a key that only the checkout has.
SEAL = """\
test -f .git/key || test -f "$(git rev-parse --git-common-dir)/key" || { echo "no key" >&2; exit 1; }
if [ "$1" = clean ]; then echo "SEALED $$"; base64; else read -r _; base64 -d; fi
"""
SECRET = b"the password is swordfish\n"


def sealing(project, files, attributes="vault/** filter=seal\n"):
    """Commits `files`, with a filter whose script is in the repository."""
    project.git("init", "-q", "-b", "main")
    project.put({".git/key": "", "seal.sh": SEAL})
    for step in ("clean", "smudge"):
        project.git("config", f"filter.seal.{step}", f"PASSPHRASE=hunter2 sh seal.sh {step} %f")
    return project.commit({".gitattributes": attributes, **files})


def unsealed(blob):
    blob = blob.encode() if isinstance(blob, str) else blob
    assert blob.startswith(b"SEALED ")
    return base64.b64decode(blob.partition(b"\n")[2])


def all_objects(project):
    return project.git("cat-file", "--batch-all-objects", "--batch", strip=False)


def require_program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed: run make test-toolchains")


class _CheckoutBench(Bench):
    def __init__(self, folder, checkout):
        self.repository, start = folder / "trunk.git", git(checkout, "rev-parse", "HEAD")
        if not self.repository.exists():
            create_repository(self.repository)
            copy_history(checkout, self.repository, {TRUNK_REF: start})
        fix_conventions(checkout, self.repository, start)
        self.journal = Journal(folder / "journal.db")
        self.store = Store(self.repository, self.journal, checkout)
        self.trunk = Trunk(self.store, self.journal, start)


@asynccontextmanager
async def site_of(checkout, top, **settings):
    for name in ("repo", "run"):
        (top / name).mkdir(exist_ok=True)
    bench = _CheckoutBench(top / "run", checkout)
    try:
        yield Site(top, bench, (), settings)
    finally:
        await bench.store.close()
        await bench.journal.close()


def play_in(checkout, top, scene, **settings):
    async def main():
        async with site_of(checkout, top, **settings) as site:
            await scene(site)

    asyncio.run(main())
