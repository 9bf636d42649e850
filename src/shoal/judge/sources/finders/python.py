"""Test functions and doctests. They are named `package.module.Class::test[case]` and `module::module.item`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from shoal.judge.sources.declaration import Declared, any_end
from shoal.judge.sources.syntax import MOST_SCOPES, ParsedFile, field, parts, text, walk, words

DEFINITIONS = ("function_definition", "class_definition", "decorated_definition")
_EXAMPLE = re.compile(r"^[ \t]*>>>.*(?:\n[ \t]*\S.*)*", re.MULTILINE)
_NUMBERS_ITS_CASES = re.compile(r"@(?:\w+\.)*(?:expand|data|file_data|idata|parameters|named_parameters)\b")


@dataclass(frozen=True)
class Definition:
    """A module, a class, or a function that is not inside a function."""

    node: Node
    whole: Node
    """The node with its decorators."""
    classes: tuple["Definition", ...]
    name: str

    @property
    def dotted(self) -> str:
        return ".".join(each.name for each in (*self.classes, self))

    @property
    def body(self) -> list[Node]:
        return parts(self.node.child_by_field_name("body") if self.name else self.node)

    @property
    def decorators(self) -> list[str]:
        return [text(child) for child in self.whole.named_children if child.type == "decorator"]

    @property
    def bases(self) -> str:
        return field(self.node, "superclasses").strip("()")

    @property
    def is_fixture(self) -> bool:
        return any(re.match(r"@[\w.]*fixture\b", each) for each in self.decorators)

    @property
    def is_test(self) -> bool:
        return self.node.type == "function_definition" and self.name.startswith("test") and not self.is_fixture

    @property
    def docstring(self) -> Node | None:
        first = next(iter(self.body), None)
        found = parts(first) if first and first.type == "expression_statement" else []
        return found[0] if len(found) == 1 and found[0].type in ("string", "concatenated_string") else None

    @property
    def examples(self) -> list[str]:
        """The doctests, without the prose and indentation around them."""
        content = re.sub(r"""^[a-zA-Z]*["']+|(?:"{3}|'{3})$""", "", text(self.docstring)).replace("\r\n", "\n")
        blocks = (block.rstrip().split("\n") for block in _EXAMPLE.findall(content))
        return ["\n".join(line.removeprefix(lines[0].partition(">>>")[0]) for line in lines) for lines in blocks]


def definitions(file: ParsedFile) -> list[Definition]:
    found = [Definition(file.root, file.root, (), "")]
    waiting: list[tuple[Node, tuple[Definition, ...]]] = [(file.root, ())]
    while waiting:
        scope, classes = waiting.pop()
        for whole in walk(scope, (*DEFINITIONS, "expression_statement")):
            if whole.type in DEFINITIONS:
                node = whole.child_by_field_name("definition") or whole
                found.append(each := Definition(node, whole, classes, field(node, "name") or "_"))
                body = node.child_by_field_name("body")
                if body and node.type == "class_definition" and len(classes) < MOST_SCOPES:
                    waiting.append((body, (*classes, each)))
    return sorted(found, key=lambda each: each.whole.start_byte)


def find(file: ParsedFile) -> Iterator[tuple[Declared, Definition | None]]:
    """Each test, with its function. A doctest has none."""
    steps = file.path.removesuffix(".py").split("/")
    module, everything = any_end(steps, "."), definitions(file)
    inheritance = _Inheritance(everything)
    for each in everything:
        if each.is_test:
            name, owner = re.escape(each.name), each.dotted.rpartition(".")[0]
            owners = (
                "|".join(re.escape(f".{found}") for found in inheritance.inheritors(owner, each.name)) if owner else ""
            )
            numbered = r"(?:_.*|\d.*)?" if any(map(_NUMBERS_ITS_CASES.match, each.decorators)) else ""
            pattern = rf"{module}(?:{owners})::{name}{numbered}(?:[\[@ (].*)?"
            own = rf"{module}{re.escape(f'.{owner}') if owner else ''}::{name}(?:\[.*\])?"
            lines = file.line(each.whole.start_byte), file.line(each.whole.end_byte - 1)
            yield Declared(each.name, *lines, pattern, own, f"::{each.name}"), each
        if (docstring := each.docstring) and each.examples:
            last = steps[-2] if steps[-1] == "__init__" and len(steps) > 1 else steps[-1]
            item = f"{last}.{each.dotted}".rstrip(".")
            lines = file.line(docstring.start_byte), file.line(docstring.end_byte - 1)
            pattern = rf"{module}::(?:[\w.]+\.)?{re.escape(item)}"
            yield Declared(each.dotted or last, *lines, pattern, clue=item), None


class _Inheritance:
    """Which classes of a file inherit from which."""

    def __init__(self, everything: list[Definition]) -> None:
        self._defined = {each.dotted for each in everything}
        self._children = defaultdict(list)
        for each in everything:
            for base in words(each.bases):
                self._children[base].append(each.dotted)

    def inheritors(self, owner: str, method: str) -> list[str]:
        """`owner`, and the classes that have `method` from it."""
        found, seen = [owner], {owner}
        for parent in found:
            for child in self._children[parent.rpartition(".")[2]]:
                if child not in seen and f"{child}.{method}" not in self._defined:
                    seen.add(child)
                    found.append(child)
        return found
