import fcntl
import os
import secrets
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from shoal.core.folders import shoal_home
from shoal.sandbox.container.cleanup import remove_containers
from shoal.sandbox.mounts.paths import closed_after, remove_tree

# Ray ends an actor without warning, and its children too. This is nobody's child, and waits for its input to close.
_REMOVER = """exec 3<&0
(read -r _ <&3; for try in 1 2 3; do chmod -R u+rwX "$1"; rm -rf "$1" && break; sleep 1; done) &"""


class NodeFolder:
    """A run's folder on a node, which goes however its actor ends."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.home = shoal_home(environ)
        (nodes := self.home / "nodes").mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = nodes / secrets.token_hex(6)
        with closed_after(_locked(nodes, fcntl.LOCK_EX)):
            _remove_abandoned(nodes, environ)
            self.folder.mkdir()
            self._held = _locked(self.folder, fcntl.LOCK_EX)
        reading, self._alive = os.pipe()
        nowhere = subprocess.DEVNULL
        remover = ["sh", "-c", _REMOVER, "sh", str(self.folder)]
        subprocess.run(remover, stdin=reading, stdout=nowhere, stderr=nowhere, start_new_session=True)
        os.close(reading)

    def leave(self) -> None:
        remove_tree(self.folder)
        os.close(self._alive)
        os.close(self._held)


def _remove_abandoned(nodes: Path, environ: Mapping[str, str]) -> None:
    """Remove the folders that were left when the whole machine went down."""
    for folder in nodes.iterdir():
        with suppress(OSError):
            os.close(_locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
            remove_containers(folder, environ)
            remove_tree(folder)


def _locked(folder: Path, how: int) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
