"""Gives a Rust file the `#[test]` and `#[cfg(test)]` items of another version."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, zip_longest

from shoal.judge.sources.finders.rust_items import RustItem, items
from shoal.judge.sources.syntax import ParsedFile, Splice, decoded, edited, field, insert, text, words

_Key = tuple[str, ...]


def edits(code: ParsedFile, tests: ParsedFile) -> Iterator[Splice]:
    (_, *own), (whole, *wanted) = items(code), items(tests)
    if whole.is_for_tests:
        yield Splice(0, len(code.source), tests.text)
        return
    own_units, wanted_units = _units(own), _units(wanted)
    product = {_key(item): item for item in own if item.is_in_product}
    old_product = {_key(item) for item in wanted if item.is_in_product}
    used = product_words(code, own)
    previous = {item: before for before, item in pairwise(wanted)}
    places = {_key(item): item for item in own}
    without_module = defaultdict(list)
    for key in wanted_units | own_units:
        for now, other in zip_longest(own_units[key], wanted_units[key]):
            if not other:
                if not _serves_product(now, used, key in product):
                    yield Splice(now.start, _end(code, now), "")
                continue
            source = tests.between(other.start, _end(tests, other))
            if not now and key in product and key not in old_product:
                # It lost its attribute. A helper that has become a part of the product stays so.
                if not other.is_test and not _holds_tests(other, wanted):
                    continue
                now = product[key]
            if now:
                yield Splice(now.start, _end(code, now), source)
            elif (offset := _place(code, other, previous.get(other), places)) is not None:
                yield insert(offset, f"{code.newline}{source}{code.newline}")
            elif all(each.node.type == "mod_item" for each in other.parents) and _key(other.parents[0]) not in places:
                without_module[other.parents[0].name].append(_inside(other.parents[1:], source))
    for module, sources in without_module.items():
        yield insert(len(code.source), "\n".join(["", f"#[cfg(test)] mod {module} {{", *sources, "}", ""]))


def product_words(file: ParsedFile, everything: list[RustItem]) -> set[str]:
    """The words of a file, less those of its tests and doc comments."""
    cuts = [Splice(item.start, item.node.end_byte, "") for item in everything if item.is_for_tests]
    cuts += [Splice(each.start_byte, each.end_byte, "") for item in everything for each in item.comments]
    return words(decoded(edited(file.source, cuts)))


def _units(everything: list[RustItem]) -> defaultdict[_Key, list[RustItem]]:
    """The outermost items for tests. A field or a variant is left to the type that has it."""
    found = defaultdict(list)
    for item in everything:
        is_member = item.node.type in ("field_declaration", "enum_variant")
        if item.is_for_tests and not is_member and not any(each.is_for_tests for each in item.parents):
            found[_key(item)].append(item)
    return found


def _key(item: RustItem) -> _Key:
    def step(each: RustItem) -> str:
        return f"{each.node.type} {field(each.node, 'trait')} {each.name or ''.join(text(each.node).split())}"

    return tuple(map(step, (*item.parents, item)))


def _end(file: ParsedFile, item: RustItem) -> int:
    """Where the item ends. The semicolon after a macro's call is no part of its node."""
    end = item.node.end_byte
    return end + 1 if file.source.startswith(b";", end) else end


def _serves_product(item: RustItem, used: set[str], has_twin: bool) -> bool:
    """Whether the product may need an added item to compile for tests, as it does a fake clock."""
    if item.is_test or item.node.type in ("macro_definition", "impl_item"):
        return False
    if item.node.type == "use_declaration":
        name = text(item.node).rstrip(";} ").replace(" ", ":").rpartition(":")[2]
        return name in used and not name.startswith(("assert", "panic"))
    return has_twin or (item.name in used and not item.name.startswith("test"))


def _holds_tests(module: RustItem, everything: list[RustItem]) -> bool:
    is_named_so = module.node.type == "mod_item" and module.name in ("test", "tests")
    return is_named_so or any(item.is_test and module in item.parents for item in everything)


def _place(code: ParsedFile, item: RustItem, before: RustItem | None, places: dict[_Key, RustItem]) -> int | None:
    """Where the item goes, or None if its scope is gone. A macro must precede its uses, so it stays where it was."""
    if item.node.type == "macro_definition" or "macro_use" in item.attributes:
        if before and before.parents == item.parents and _key(before) in places:
            return _end(code, places[_key(before)])
        if not item.parents and places:
            return min(each.start for each in places.values())
    if not item.parents:
        return len(code.source)
    scope = places.get(_key(item.parents[-1]))
    body = scope.node.child_by_field_name("body") if scope else None
    return body.end_byte - 1 if body else None


def _inside(modules: tuple[RustItem, ...], source: str) -> str:
    return "".join(f"mod {each.name} {{ " for each in modules) + source + " }" * len(modules)
