"""Which names `allow_hosts` lets through, and which addresses no name may lead to."""

import re
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from shoal.core.errors import UsageError

_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_LONGEST_NAME = 253
_WEB_PORTS = (80, 443)
_CARRY_IPV4 = ("::ffff:0:0/96", "::/96", "64:ff9b::/96")
# "This network", and the clouds' metadata services that are not link-local.
_BARRED = ("0.0.0.0/8", "100.100.100.200", "168.63.129.16", "fd00:ec2::254")


class AllowList:
    """The hosts and ports that `allow_hosts` lets through."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._allowed = {
            (host, each) for host, port in map(_entry, entries) for each in ([port] if port else _WEB_PORTS)
        }

    def allows(self, host: str, port: int) -> bool:
        labels = host.split(".")
        patterns = [host, *(".".join(["*", *labels[start:]]) for start in range(1, len(labels)))]
        return any((pattern, port) in self._allowed for pattern in patterns)


def host_and_port(text: str) -> tuple[str, int | None]:
    """The host and port of a URL or of `host:port`, in one spelling. Raises ValueError."""
    url = urlsplit(text if "://" in text else f"//{text}")
    host = (url.hostname or "").removesuffix(".").encode("idna").decode()
    if url.port == 0 or len(host) > _LONGEST_NAME:
        raise ValueError(text)
    return host if _NAME.fullmatch(host) else str(IPv6Address(host.partition("%")[0])), url.port


def plain_address(text: str) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if there is one."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address) and any(address in ip_network(prefix) for prefix in _CARRY_IPV4):
        return IPv4Address(address.packed[-4:])
    return address


def is_barred(text: str) -> bool:
    address = plain_address(text)
    is_special = address.is_loopback or address.is_link_local or address.is_multicast or address.is_reserved
    return is_special or any(address in ip_network(barred) for barred in _BARRED)


def _entry(text: str) -> tuple[str, int | None]:
    try:
        host, port = host_and_port(text.strip())
    except ValueError:
        raise UsageError(
            f"`allow_hosts` has {text.rpartition('@')[2]!r}, which does not name one host.",
            'Write entries such as "index.example.com", "*.example.com" or "mirror.example.com:8443".',
        ) from None
    with suppress(ValueError):
        if host == "localhost" or is_barred(host):
            raise UsageError(
                f"`allow_hosts` names {host}, but this machine and link-local addresses are never reached through it.",
                "Name a host on another machine, or use network = true in its place.",
            )
    return host, port
