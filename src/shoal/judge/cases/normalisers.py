"""Named ways to ignore a difference between two programs' results."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from shoal.config.loading.validation import did_you_mean
from shoal.core.errors import UsageError
from shoal.core.text import encode, one_line
from shoal.workspace.case_runner import Observation

NORMALISERS = (
    *("line-ends", "program-name", "temp-paths", "timestamps", "trailing-space", "sorted-lines"),
    *("stderr-wording", "ignore-stderr"),
)

_CLOCK = rb"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_ZONE = rb"(?:Z| ?[+-]\d\d:?\d\d| UTC| GMT)?"
_DAY = rb"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_TIMESTAMPS = (
    rb"\d{4}-\d\d-\d\d(?:[T ](?:%s|\d\d:\d\d)%s)?" % (_CLOCK, _ZONE),
    rb"%s %s [ \d]?\d %s(?: [A-Z]{3,5})? \d{4}" % (_DAY, _MONTH, _CLOCK),
    rb"%s, \d\d? %s \d{4} %s%s" % (_DAY, _MONTH, _CLOCK, _ZONE),
    _CLOCK + _ZONE,
)
_TIMESTAMP = rb"(?<!\d)(?:%s)(?!\d)" % b"|".join(_TIMESTAMPS)
_TEMP_PATH = rb"(?<![\w./-])(?:/run/shoal)?(?:/shoal|/var)?/tmp/[\w.+/-]+"


def known_normalisers(written: Iterable[str], where: str) -> frozenset[str]:
    names = {re.sub(r"[-_\s]+", "-", each.strip().lower()): each for each in written}
    for name, each in names.items():
        if name not in NORMALISERS:
            hint = f"{did_you_mean(name, NORMALISERS)} The normalisers are {', '.join(NORMALISERS)}."
            raise UsageError(f"{where} names {one_line(each, 40)!r}, which is not a normaliser.", hint.strip())
    return frozenset(names)


def normalised(seen: Observation, chosen: Collection[str], name: str, aliases: Collection[str]) -> Observation:
    """`seen` after the `chosen` normalisers. `program-name` writes `name` for each of `aliases`."""

    def text(data: bytes) -> bytes:
        if "line-ends" in chosen:
            data = data.replace(b"\r\n", b"\n")
        if "program-name" in chosen and aliases:
            longest_first = b"|".join(re.escape(encode(each)) for each in sorted(aliases, key=len, reverse=True))
            data = re.sub(rb"(?<![\w./-])(?:%s)(?![\w/-]|\.\w)" % longest_first, lambda _: encode(name), data)
        if "temp-paths" in chosen:
            data = re.sub(_TEMP_PATH, b"<temp>", data)
        if "timestamps" in chosen:
            data = re.sub(_TIMESTAMP, b"<time>", data)
        if "trailing-space" in chosen:
            data = b"\n".join(line.rstrip(b" \t") for line in data.split(b"\n")).rstrip(b"\n")
        return data

    def stream(data: bytes) -> bytes:
        data = text(data)
        if "sorted-lines" not in chosen:
            return data
        return b"\n".join(sorted(data.removesuffix(b"\n").split(b"\n"))) + b"\n" * data.endswith(b"\n")

    stderr = stream(seen.stderr)
    if "ignore-stderr" in chosen:
        stderr = b""
    elif "stderr-wording" in chosen and stderr:
        stderr = b"<a message>"
    changes = {path: node and node._replace(data=text(node.data)) for path, node in seen.changes.items()}
    return replace(seen, stdout=stream(seen.stdout), stderr=stderr, changes=changes)
