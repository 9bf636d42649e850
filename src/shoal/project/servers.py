"""Which server a test could not reach, going by its words and by what listens on the user's machine."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_REFUSED = re.compile(
    r"(?i)connection refused|ECONNREFUSED|Error 111 connecting|Connect call failed|Connection to \S+ refused"
    r"|Can't connect to (local )?(MySQL )?server|\.s\.PGSQL\.\d+\" failed"
)
_UNREACHED = re.compile(
    r"(?i)refused|(not|n't|unable to|failed to) (connect|reach)|connection (fail|error)|unreachable"
    r"|not (running|listening)|(needs?|requires?|no) (an? )?(running|live|local) "
)
_ABSENT = re.compile(r"(?i)(not |un)available|\b(no|needs?|requires?|required|down)\b")
_SERVER = re.compile(r"(?i)\b(server|service|database|db|broker)\b")
_OTHER_CAUSE = re.compile(r"(?i)import|install|module|package|librar|version|support|[<>]|\s--\w|\bset\b")
_PORT = re.compile(
    r"""(?i)(?:(?:localhost|127\.0\.0\.1|::1\]?)(?::|['"], ?)"""
    r"""|(?<![a-z])port['"]?[ =:,]+['"]?|\.s\.PGSQL\.)(\d{2,5})\b"""
)
_SERVICES = {
    5432: ("PostgreSQL", "postgres|psycopg|asyncpg"),
    3306: ("MySQL", "mysql|mariadb"),
    6379: ("Redis", r"redis\b|valkey"),
    27017: ("MongoDB", "mongo"),
    11211: ("memcached", "memcache"),
    5672: ("RabbitMQ", "rabbitmq|amqp"),
    9092: ("Kafka", "kafka"),
    9200: ("Elasticsearch", "elasticsearch"),
}
_LISTENING = "0A"


def refused_by(error: str) -> str:
    """The server that refused, if its port is well known or in use. The project's own server may be the job."""
    if not _REFUSED.search(error):
        return ""
    return _named(_written(error).intersection(_SERVICES) or _ports(error) & ports_in_use())


def skipped_for(reason: str, source: str, started: Collection[int | None]) -> str:
    """The server of the user's for want of which a test skips. Where `reason` names none, the test's `source` may."""
    is_absent = _ABSENT.search(reason) and not _OTHER_CAUSE.search(reason)
    if not (_UNREACHED.search(reason) or (is_absent and (_SERVER.search(reason) or _ports(reason)))):
        return ""
    ports = _written(reason) or (_ports(reason) | _written(source) if _ports(reason) else _ports(source))
    return _named((ports & ports_in_use()).difference(started))


def ports_in_use() -> set[int]:
    """The ports on which the user's own programs listen, as the kernel lists them."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path("/proc/net", table).read_text().splitlines()[1:])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}
    return ports


def _written(text: str) -> set[int]:
    return set(map(int, _PORT.findall(text)))


def _ports(text: str) -> set[int]:
    """The ports that `text` gives, or else the usual ones of the services that it names."""
    return _written(text) or {port for port, (_, words) in _SERVICES.items() if re.search(words, text, re.IGNORECASE)}


def _named(ports: Collection[int]) -> str:
    if not ports:
        return ""
    port = min(ports)
    return f"{_SERVICES[port][0] if port in _SERVICES else 'the one'} on port {port}"
