"""JUnit's and TestNG's tests. They are named `package.Class$Nested::method(Types)[case]`."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.syntax import MOST_SCOPES, ParsedFile, field, parts, text

_MARKS = {"Test", "ParameterizedTest", "RepeatedTest", "TestFactory", "TestTemplate", "Theory", "Property"}


def annotations(node: Node) -> dict[str, str]:
    """The arguments of each annotation, by its name without a package."""
    modifiers = (each for child in node.named_children if child.type == "modifiers" for each in parts(child))
    return {field(each, "name").rpartition(".")[2]: field(each, "arguments")[1:-1] for each in modifiers}


def find(file: ParsedFile) -> Iterator[tuple[Declared, tuple[Node, ...]]]:
    """Each test, with the classes around it and then its method."""
    packages = (parts(node) for node in file.root.named_children if node.type == "package_declaration")
    package = "".join(f"{text(names[-1])}." for names in packages if names)
    waiting: list[tuple[Node, tuple[Node, ...]]] = [(node, ()) for node in file.root.named_children]
    while waiting:
        node, classes = waiting.pop()
        if node.type in ("class_declaration", "interface_declaration") and len(classes) < MOST_SCOPES:
            waiting += [(member, (*classes, node)) for member in parts(node.child_by_field_name("body"))]
        elif node.type == "method_declaration" and classes and _is_test(node, classes[-1]):
            yield _declared(file, package, node, classes), (*classes, node)


def _is_test(method: Node, owner: Node) -> bool:
    is_of_junit3 = field(method, "name").startswith("test") and field(method, "parameters") == "()"
    return not _MARKS.isdisjoint(annotations(method)) or (is_of_junit3 and bool(field(owner, "superclass")))


def _declared(file: ParsedFile, package: str, method: Node, classes: tuple[Node, ...]) -> Declared:
    name, owner = field(method, "name"), re.escape(package + "$".join(field(each, "name") for each in classes))
    types = r"(?:\(\))?" if field(method, "parameters") == "()" else r"(?:\([^)]+\)|\{[^}]+\})"
    own = rf"{owner}::{re.escape(name)}{types}(?:\[.*\])?"
    # Gradle reports display names.
    shown = annotations(method).get("DisplayName", "").strip('"')
    names = "|".join(map(re.escape, filter(None, (name, shown))))
    lines = file.line(method.start_byte), file.line(method.end_byte - 1)
    return Declared(name, *lines, rf"{owner}::(?:{names})(?:[(\[{{].*)?", own, "" if shown else name)
