"""Makes Go's tests fail. A deferred call reports the failure, since it runs however the test ends."""

import re
from collections.abc import Iterator

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders.go import find
from shoal.judge.sources.planters.values import RandomValues
from shoal.judge.sources.syntax import ParsedFile, Splice, field, insert

_PARAMETER = re.compile(r"\(\s*(?!_\s)(\w+)\s+\*(?:\w+\.)?T,?\s*\)")


def plant(file: ParsedFile, values: RandomValues) -> Iterator[tuple[Declared, list[Splice]]]:
    for declared, function in find(file):
        body = function.child_by_field_name("body")
        if body and (parameter := _PARAMETER.fullmatch(field(function, "parameters"))):
            start = body.start_byte + 1
            end = "" if file.source.startswith((b"\n", b"\r\n"), start) else file.newline
            call = f'{parameter[1]}.Errorf("{values.message()}")'
            yield declared, [insert(start, f"{file.newline}\tdefer {call}{end}")]
