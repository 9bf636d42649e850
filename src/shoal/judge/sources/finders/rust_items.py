import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tree_sitter import Node

from shoal.judge.sources.syntax import MOST_SCOPES, ParsedFile, field, text

_TEST_MARK = re.compile(r"(?:\w+::)*(?:test|rstest|test_case|test_matrix|quickcheck|proptest|wasm_bindgen_test)\b(?!:)")
_ONLY_FOR_TESTS = re.compile(r"cfg\((?:test|all\((?:[^()]*,|[^()]*\([^()]*\),)*?test(?:,.*)?\))\)")
_FENCE = re.compile(r"\s*(`{3,}|~{3,})([^`]*)")
_RUST_FENCE = re.compile(r"rust|should_panic|no_run|ignore.*|compile_fail|edition\d+|test_harness|standalone_crate")
_LIST_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)]) ")
_SCOPES = ("mod_item", "impl_item", "trait_item", "struct_item", "enum_item", "union_item", "enum_variant")


@dataclass(frozen=True, eq=False)
class RustItem:
    """An item of a Rust file, with its attributes and documentation. The file itself is one, with no name."""

    node: Node
    parents: tuple["RustItem", ...]
    """The items around it, without the file."""
    name: str
    """For an `impl` block, its type without arguments."""
    start: int
    """The offset of its first attribute or doc comment."""
    attributes: tuple[str, ...]
    """Its attributes, without brackets and white space."""
    comments: tuple[Node, ...]
    """Its doc comments, outer and inner."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(each.name for each in (*self.parents, self) if each.name)

    @property
    def is_test(self) -> bool:
        return self.node.type == "function_item" and any(map(_TEST_MARK.match, self.attributes))

    @cached_property
    def is_for_tests(self) -> bool:
        """Whether its own attributes keep it out of the product."""
        return self.is_test or any(_ONLY_FOR_TESTS.fullmatch(each) for each in self.attributes if len(each) < 300)

    @property
    def is_in_product(self) -> bool:
        return not any(each.is_for_tests for each in (*self.parents, self))

    @cached_property
    def documentation(self) -> list[tuple[str, bool]]:
        """Each line, and whether it belongs to a doc test."""
        lines = []
        for comment in self.comments:
            content = field(comment, "doc").rstrip().splitlines() or [""]
            is_block = comment.type == "block_comment"
            lines += [re.sub(r"^\s*\*(?= |$)", "", line) for line in content] if is_block else content
        return list(_marked(lines))

    @property
    def examples(self) -> list[str]:
        return [line for line, is_example in self.documentation if is_example]


def items(file: ParsedFile) -> list[RustItem]:
    """The file's items, after the file itself. What a function or a macro holds is left out."""
    found = [_item(file.root, (), [], file.root)]
    waiting: list[tuple[Node, tuple[RustItem, ...]]] = [(file.root, ())]
    while waiting:
        scope, parents = waiting.pop()
        leading: list[Node] = []
        for node in scope.named_children:
            if node.type == "attribute_item" or _is_doc(node, "outer"):
                leading.append(node)
            elif not node.type.endswith(("comment", "inner_attribute_item", "empty_statement")):
                body = node.child_by_field_name("body") if node.type in _SCOPES else None
                found.append(item := _item(node, parents, leading, body))
                leading = []
                if body and body.type != "ordered_field_declaration_list" and len(parents) < MOST_SCOPES:
                    waiting.append((body, (*parents, item)))
    return [found[0], *sorted(found[1:], key=lambda item: item.start)]


def _item(node: Node, parents: tuple[RustItem, ...], leading: list[Node], body: Node | None) -> RustItem:
    inside = body.named_children if body else []
    own = [*leading, *(each for each in inside if each.type == "inner_attribute_item" or _is_doc(each, "inner"))]
    attributes = ("".join(text(each).split()).lstrip("#!")[1:-1] for each in own if each.type.endswith("_item"))
    comments = tuple(each for each in own if each.type.endswith("comment"))
    name = "".join(field(node, "type").partition("<")[0].split()) if node.type == "impl_item" else field(node, "name")
    return RustItem(node, parents, name, (leading[0] if leading else node).start_byte, tuple(attributes), comments)


def _is_doc(node: Node, side: str) -> bool:
    return node.type.endswith("comment") and node.child_by_field_name(side) is not None


def _marked(lines: list[str]) -> Iterator[tuple[str, bool]]:
    margin = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    fence, is_example, may_start, is_in_list = "", False, True, False
    for line in lines:
        found = _FENCE.fullmatch(line)
        if fence:
            yield line, is_example
            if found and found[1].startswith(fence) and not found[2].strip():
                fence, may_start = "", True
        elif found:
            fence, tags = found[1], re.findall(r"[\w-]+", found[2])
            is_example = not tags or any(map(_RUST_FENCE.fullmatch, tags))
            yield line, is_example
        else:
            # An indented block is a test too, unless it goes on with a paragraph or a list.
            is_indented = line[margin:].startswith(("    ", "\t")) and may_start and not is_in_list
            yield line, is_indented
            if line[margin : margin + 1].strip() or _LIST_ITEM.match(line):
                is_in_list = not is_indented and bool(_LIST_ITEM.match(line))
            may_start = is_indented or not line.strip()
