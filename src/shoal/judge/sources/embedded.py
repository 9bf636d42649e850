"""Tests that share a file with the product's code: Rust's unit tests and doc tests, and Python's doctests."""

import posixpath
from collections.abc import Collection

from shoal.judge.sources.carriers import doctests, python_functions, rust_docs, rust_tests
from shoal.judge.sources.finders.python import definitions
from shoal.judge.sources.finders.rust_items import items
from shoal.judge.sources.syntax import edited, parse

_CODE_ITEMS = ("function_item", "const_item", "static_item", "macro_definition", "macro_invocation")


def with_tests_of(path: str, code: bytes, tests: bytes, functions: bool = False, units: bool = True) -> bytes:
    """`code`, with the embedded tests of `tests` in place of its own. It is unchanged if those are the same.

    With `functions`, Python's test functions and classes count as embedded tests too. Without `units`, Rust's
    unit tests do not.
    """
    if code == tests or not path.endswith((".rs", ".py")) or not (other := parse(path, tests)):
        return code
    steps = [doctests.edits, *[python_functions.edits] * functions]
    for step in (rust_docs.edits, *[rust_tests.edits] * units) if other.language == "rust" else steps:
        if file := parse(path, code):
            code = edited(code, step(file, other))
    return code


def has_embedded_tests(path: str, source: bytes) -> bool:
    if not path.endswith((".rs", ".py")) or not (file := parse(path, source)):
        return False
    if file.language == "python":
        return any(each.examples for each in definitions(file))
    return any(item.is_for_tests or item.examples for item in items(file))


def unit_test_code(path: str, source: bytes) -> set[tuple[str, str]]:
    """The name and the text, without its spaces, of each function, constant and macro of a Rust file's tests."""
    if b"test" not in source or not (file := parse(path, source)):
        return set()
    code = (item for item in items(file)[1:] if not item.is_in_product and item.node.type in _CODE_ITEMS)
    return {(item.name, "".join(file.between(item.start, item.node.end_byte).split())) for item in code}


def test_modules(path: str, source: bytes) -> Collection[str]:
    """The paths at which the files may be that a Rust file declares as modules for tests only."""
    if not path.endswith(".rs") or b"test" not in source or not (file := parse(path, source)):
        return frozenset()
    folder, name = posixpath.split(path)
    is_root = name in ("lib.rs", "main.rs", "mod.rs") or folder.endswith("src/bin")
    own = folder if is_root else path.removesuffix(".rs")
    everything, paths = items(file), set[str]()
    for item in everything:
        is_file = item.node.type == "mod_item" and not item.node.child_by_field_name("body")
        if is_file and (everything[0].is_for_tests or not item.is_in_product):
            inner = posixpath.join(own, *(each.name.removeprefix("r#") for each in item.parents))
            given = [each.partition('"')[2].rstrip('"#') for each in item.attributes if each.startswith("path=")]
            stem = posixpath.join(inner, item.name.removeprefix("r#"))
            chosen = [posixpath.join(inner if item.parents else folder, each) for each in given]
            paths.update(chosen or (f"{stem}.rs", f"{stem}/mod.rs"))
    return frozenset(map(posixpath.normpath, paths))
