"""A program that opens ports on a new sandbox's loopback, hands them to Shoal, and exits.

Its input is bubblewrap's report on the sandbox, its output a Unix socket, and its arguments the ports. It is a process
of its own because one with threads cannot enter a user namespace. It imports little, and nothing of Shoal.
"""

import ctypes
import fcntl
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
else:
    import _socket as socket  # the same without enums, which would double the start-up time

_NS_GET_USERNS = 0xB701
_IP_FREEBIND = 15


def main(ports: list[str]) -> None:
    report = sys.stdin.buffer.read()
    pid = int(report.partition(b'"child-pid":')[2].replace(b",", b" ").split()[0])
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    owner = fcntl.ioctl(network, _NS_GET_USERNS)
    is_ours = os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user"))
    for namespace in [network] if is_ours else [owner, network]:
        if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
            raise OSError(os.strerror(ctypes.get_errno()))
    listeners = [socket.socket() for _ in ports]
    for listener, port in zip(listeners, ports, strict=True):
        listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)  # The loopback may not be up yet.
        listener.bind(("127.0.0.1", int(port)))
        listener.listen(1024)
    numbers = b"".join(listener.fileno().to_bytes(4, sys.byteorder) for listener in listeners)
    socket.socket(fileno=1).sendmsg([b"\0"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, numbers)])


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, IndexError) as error:
        sys.exit(f"Shoal could not open a port in the sandbox: {error}")
