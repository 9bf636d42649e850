"""The commands in a shell script."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from shoal.core.text import encode
from shoal.judge.sources.syntax import field
from shoal.judge.sources.syntax import text as source_of

UNKNOWN = "\0"
"""Stands in a word for a part whose value is known only when the script runs."""
_BASH = Language(tree_sitter_bash.language())
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?[-=]([^{}]*))?\}|(\w+))")
_EXPANSION = re.compile(r"\$\(.*\)|`.*`|\$\{.*\}|\$.", re.DOTALL)
_ONLY_SHOWS = re.compile(r"\s*(?:tee|cat|head|tail)\b")
_KEEPS_OUTPUT = re.compile(r"1?>>?\s*(?!&|/dev/|\S*log\b)(\S+)")
_LONGEST_VALUE = 20_000


@dataclass(frozen=True)
class ShellCommand:
    """A simple command, with the variables that the script sets filled in."""

    words: list[str]
    output_is_read: bool
    """Whether another command looks at what it prints."""


def commands_in(script: str) -> Iterator[ShellCommand]:
    values: dict[str, str] = {}
    waiting = [(Parser(_BASH).parse(encode(script)).root_node, False)]
    while waiting:
        node, is_read = waiting.pop()
        if node.type == "variable_assignment":
            values[field(node, "name")] = " ".join(_words(node.children_by_field_name("value"), values))
        elif node.type == "for_statement":
            values[field(node, "variable")] = " ".join(_words(node.children_by_field_name("value"), values))
        elif node.type == "command":
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            yield ShellCommand(_words(parts, values), is_read)
        waiting += reversed(list(_children(node, is_read, script)))


def _children(node: Node, is_read: bool, script: str) -> Iterator[tuple[Node, bool]]:
    children = node.named_children
    for number, child in enumerate(children):
        later = children[number + 1 :] if node.type in ("pipeline", "redirected_statement") else []
        if node.type == "pipeline" and later:
            yield child, is_read or not all(_ONLY_SHOWS.match(source_of(each)) for each in later)
        elif later:
            files = (found[1] for each in later if (found := _KEEPS_OUTPUT.match(source_of(each))))
            yield child, is_read or any(file in script.replace(source_of(node), "") for file in files)
        elif node.type == "list" and number == 0:  # The grammar gives `a && b >file` one redirection for both.
            yield child, False
        else:
            yield child, is_read or node.type in ("command_substitution", "process_substitution")


def _words(nodes: list[Node], values: dict[str, str]) -> list[str]:
    def value(found: re.Match[str]) -> str:
        return values.get(found[1] or found[3]) or found[2] or UNKNOWN

    words: list[str] = []
    for text in map(source_of, nodes):
        if text[:1] in "'\"" and " " in text and text[-1] == text[0] and not text.startswith('"$'):
            words.append(text[1:-1])  # It may be a script of its own, as after `sh -c`.
            continue
        filled = _EXPANSION.sub(UNKNOWN, _VARIABLE.sub(value, text))[:_LONGEST_VALUE]
        words += re.sub(r"""["']""", "", filled).split()
    return words
