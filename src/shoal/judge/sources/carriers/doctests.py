"""Gives a Python file the doctests of another version."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from shoal.judge.sources.carriers.python_functions import after_definitions
from shoal.judge.sources.finders.python import Definition, definitions
from shoal.judge.sources.syntax import ParsedFile, Splice, insert, replace, text

# Doctest names an item after its key in the module. This key prints as the old name without binding that name.
_ORPHAN = (
    'globals()[type("_", (str,), {{"__str__": lambda _: "{name}"}})("_doctest_{number}")] = '
    'type("_", (), {{"__doc__": {docstring}}})'
)


def edits(code: ParsedFile, tests: ParsedFile) -> Iterator[Splice]:
    own, wanted, orphans = _by_name(code), _by_name(tests), list[str]()
    for name in own | wanted:
        if _examples(own[name]) == _examples(wanted[name]):
            continue
        for now, other in zip_longest(own[name], wanted[name]):
            if other and other.examples and now and now.body:
                yield _with_docstring(code, now, text(other.docstring))
            elif other and other.examples and not name:
                yield insert(0, text(other.docstring) + code.newline)
            elif other and other.examples:
                orphans.append(_ORPHAN.format(name=name, number=len(orphans), docstring=text(other.docstring)))
            elif now and now.examples and now.docstring:
                yield replace(now.docstring, text(now.docstring).replace(">>>", "   "))
    if orphans:
        yield insert(after_definitions(code), code.newline.join(["", *orphans, ""]))


def _by_name(file: ParsedFile) -> defaultdict[str, list[Definition]]:
    found = defaultdict(list)
    for each in definitions(file):
        found[each.dotted].append(each)
    return found


def _examples(namesakes: list[Definition]) -> list[str]:
    return [example for each in namesakes for example in each.examples]


def _with_docstring(code: ParsedFile, definition: Definition, docstring: str) -> Splice:
    if definition.docstring:
        return replace(definition.docstring, docstring)
    start = definition.body[0].start_byte
    indent = code.indent(start)
    return insert(start, docstring + ("; " if indent is None else code.newline + indent))
