"""Writing a large pack in a process of its own, so that it takes another core and not the interpreter lock."""

import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

import msgspec

from shoal.core.errors import RunError
from shoal.gitstore.objects import GitObject
from shoal.gitstore.pack import BURST, write_pack


def add_pack(folder: Path, objects: Collection[GitObject]) -> None:
    if len(objects) <= BURST:
        write_pack(folder, objects)
        return
    with tempfile.TemporaryFile(dir=folder) as handover:
        handover.write(msgspec.msgpack.encode(list(objects)))
        handover.seek(0)
        # -P keeps the user's checkout, which may be the working folder, off the module path.
        command = [sys.executable, "-P", "-m", __name__, str(folder)]
        done = subprocess.run(command, stdin=handover, capture_output=True, start_new_session=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RunError(f"A pack cannot be written in {folder}: {cause}", "If the disk is full, free some space.")


if __name__ == "__main__":
    write_pack(Path(sys.argv[1]), msgspec.msgpack.decode(sys.stdin.buffer.read(), type=list[GitObject]))
