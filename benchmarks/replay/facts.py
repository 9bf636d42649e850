"""What is true of a commit. None of this uses Shoal's judge, which is what is being measured."""

import re
from dataclasses import dataclass

from benchmarks.replay.checkout import Checkout
from benchmarks.replay.dependencies import changes_dependencies
from benchmarks.replay.history import Commit, Repository, is_test

# These patterns rely on rustfmt's layout, in which an item ends at a brace with the item's own indentation.
_RUST_TESTS = re.compile(
    r"(?m)^#\[(?:cfg\((?:all\()?test\b.*|test)]\s*\n(?:#\[.*\n)*(?:pub )?(?:mod|fn) .*\{\s*\n(?:.*\n)*?}[ \t\r]*$"
)
_RUST_EXAMPLE = re.compile(r"(?m)^[ \t]*//[/!] ?```.*\n(?:[ \t]*//[/!].*\n)*?[ \t]*//[/!] ?```\s*?\n")


@dataclass(frozen=True)
class Facts:
    green: bool
    parent_green: bool
    old_tests_pass: bool
    changes_tests: bool
    changes_dependencies: bool
    check_seconds: float


def establish(checkout: Checkout, commit: Commit, check: str) -> Facts:
    own = checkout.check(commit.tree, check)
    under_old_tests = with_old_tests(checkout, commit.parent, commit.tree)
    return Facts(
        green=own.green,
        parent_green=checkout.check(checkout.tree(commit.parent), check).green,
        old_tests_pass=checkout.check(under_old_tests, check).green,
        changes_tests=under_old_tests != commit.tree,
        changes_dependencies=changes_dependencies(checkout, commit),
        check_seconds=own.seconds,
    )


def with_old_tests(repository: Repository, parent: str, tree: str) -> str:
    """The code of `tree`, with the tests of `parent` in place of its own."""
    before, after, edits = repository.files(parent), repository.files(tree), {}
    for path in repository.changed(parent, tree):
        if is_test(path):
            edits[path] = before.get(path)
        elif path.endswith(".rs") and (text := repository.text(after.get(path))):
            edits[path] = _with_old_rust_tests(repository.text(before.get(path)), text)
    return repository.edited(tree, edits)


def _with_old_rust_tests(old: str, new: str) -> str:
    if (tests := _RUST_TESTS.findall(old)) != _RUST_TESTS.findall(new):
        new = "\n".join([_RUST_TESTS.sub("", new), *tests, ""])
    for number, example in enumerate(_RUST_EXAMPLE.findall(old)):
        if example not in new:
            comment = re.sub(r"(?m)^[ \t]*//[/!]", "///", example)
            new += f"\n{comment}#[cfg(doctest)]\npub struct OldExample{number};\n"
    return new
