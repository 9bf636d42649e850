"""Reaching the cluster that `--ray` names."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

from shoal.cluster.cluster import Cluster
from shoal.core.errors import UsageError
from shoal.core.text import one_line

_SECONDS_TO_ANSWER = 4
_FORM = "Give the head node's HOST:PORT, as `ray start --head` prints it, on a machine that is a node of the cluster."


@contextmanager
def connected(address: str | None) -> Iterator[Cluster | None]:
    """The cluster at `address`, if there is one. Ray starts threads, so a process must not fork after this."""
    if address is None:
        yield None
        return
    host, port = _endpoint(address)
    if not find_spec("ray"):
        raise UsageError("--ray needs Ray, which is not installed.", "Install Shoal with its `ray` extra.")
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:  # Ray itself would go on trying for minutes.
        socket.create_connection((host, port), _SECONDS_TO_ANSWER).close()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"No Ray cluster answers at {one_line(address)}: {error}.", _FORM) from None
    # Ray reads these as it is imported.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_DISABLE_FAILURE_SIGNAL_HANDLER="1")
    from shoal.cluster.on_ray import joined

    with joined(address) as cluster:
        yield cluster


def _endpoint(address: str) -> tuple[str, int]:
    written = address.strip().removesuffix("/")
    try:
        parts = urlsplit(f"//{written}")
        if parts.hostname and parts.port and parts.netloc == written and "@" not in written:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise UsageError(f"--ray {one_line(address, 100)!r} is not an address that Shoal can use.", _FORM)
