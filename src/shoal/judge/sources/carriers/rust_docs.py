"""Gives a Rust file the doc tests of another version."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from shoal.judge.sources.carriers.rust_tests import product_words
from shoal.judge.sources.finders.rust_items import RustItem, items
from shoal.judge.sources.syntax import ParsedFile, Splice, field, insert, replace

_ByName = defaultdict[tuple[str, ...], list[RustItem]]


def edits(code: ParsedFile, tests: ParsedFile) -> Iterator[Splice]:
    everything = items(code)
    own, wanted, orphans = _by_name(everything), _by_name(items(tests)), []
    for names in own | wanted:
        if _examples(own[names]) == _examples(wanted[names]):
            continue
        for now, other in zip_longest(own[names], wanted[names]):
            if other and other.examples and now:
                yield from _documented(code, now, [line for line, _ in other.documentation])
            elif other and other.examples:
                orphans.append(other)
            elif now and now.examples:
                # A crate may deny missing documentation, so a line always remains.
                prose = [line for line, is_example in now.documentation if not is_example]
                yield from _documented(code, now, prose if "".join(prose).strip() else [" Undocumented."])
    used = product_words(code, everything[1:]) if orphans else set()
    yield from _holders(code, orphans, own, used)


def _by_name(everything: list[RustItem]) -> _ByName:
    """The product's items by name. Those without one, such as calls of macros, are listed by their kind."""
    found = defaultdict(list)
    for item in everything:
        if item.is_in_product:
            is_nameless = not item.name and item.node.type != "source_file"
            found[(*item.names, item.node.type) if is_nameless else item.names].append(item)
    return found


def _examples(namesakes: list[RustItem]) -> list[str]:
    return [line for item in namesakes for line in item.examples]


def _comment(code: ParsedFile, marker: str, lines: Iterable[str]) -> str:
    return "".join(f"{marker}{' ' * line.startswith('/')}{line}{code.newline}" for line in lines)


def _documented(code: ParsedFile, item: RustItem, lines: list[str]) -> Iterator[Splice]:
    if item.node.type != "source_file":
        yield insert(item.start, _comment(code, "///", lines))
    else:
        first = next((each for each in code.root.named_children if each.type != "shebang"), code.root)
        yield insert(first.start_byte, _comment(code, "//!", lines))
    yield from (replace(each, "") for each in item.comments)


def _holders(code: ParsedFile, orphans: list[RustItem], own: _ByName, used: set[str]) -> Iterator[Splice]:
    """Empty items for the doc tests whose own are gone. Only rustdoc sees them, and it reports the old names."""
    groups = defaultdict(list)
    for item in orphans:
        offset, depth = len(code.source), 0
        for parent in item.parents:
            modules = (each.node for each in own[parent.names] if each.node.type == "mod_item")
            if not (body := next(filter(None, (node.child_by_field_name("body") for node in modules)), None)):
                break
            offset, depth = body.end_byte - 1, depth + 1
        groups[offset, item.parents[depth].names if item.parents[depth:] else ()].append((item, depth))
    for (offset, scope), members in groups.items():
        block = next((each.node for each in own[scope] if each.node.type == "impl_item"), None)
        sources = [_holder(code, item, depth, is_method=block is not None) for item, depth in members]
        if block:
            sources = [f"impl{field(block, 'type_parameters')} {field(block, 'type')} {{\n{''.join(sources)}}}\n"]
        elif scope:
            # A function can share the name of a type, but not that of a tuple struct or an unknown import.
            kinds = {each.node.type for each in own[scope]}
            is_free = scope[-1] not in used or not kinds.isdisjoint(("enum_item", "trait_item", "mod_item"))
            sources = [f"fn {_identifier(scope[-1])}{'' if is_free else '_'}() {{\n{''.join(sources)}}}\n"]
        yield insert(offset, "".join(f"\n#[cfg(doctest)]\n{source}" for source in sources))


def _holder(code: ParsedFile, item: RustItem, depth: int, is_method: bool) -> str:
    """An empty item with these doc tests. A macro's name never clashes with an item that is now imported."""
    name, comment = _identifier(item.name), _comment(code, "///", (line for line, _ in item.documentation))
    if is_method:
        return f"{comment}fn {name}() {{}}\n"
    between = item.parents[depth + 1 :]
    opening = "".join(f"const _: () = {{ fn {_identifier(each.name)}() {{\n" for each in between)
    return f"{opening}{comment}macro_rules! {name} {{ () => {{}}; }}\n{'}};' * len(between)}"


def _identifier(name: str) -> str:
    return name if name.removeprefix("r#").isidentifier() else "removed"
