"""A deferred call reports the failure, since it runs however the test ends."""

import re
from collections.abc import Iterator

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders.go import find
from shoal.judge.sources.planters.values import Values
from shoal.judge.sources.syntax import Edit, File, field, insert

_PARAMETER = re.compile(r"\(\s*(?!_\s)(\w+)\s+\*(?:\w+\.)?T,?\s*\)")


def plant(file: File, values: Values) -> Iterator[tuple[Declared, list[Edit]]]:
    for test in find(file):
        body = test.function.child_by_field_name("body")
        if body and (parameter := _PARAMETER.fullmatch(field(test.function, "parameters"))):
            start = body.start_byte + 1
            end = "" if file.source.startswith((b"\n", b"\r\n"), start) else file.newline
            call = f'{parameter[1]}.Errorf("{values.message()}")'
            yield test.declared, [insert(start, f"{file.newline}\tdefer {call}{end}")]
