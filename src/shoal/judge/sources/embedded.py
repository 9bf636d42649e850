"""Tests that share a file with the product's code."""

from collections.abc import Collection


def with_tests_of(path: str, code: bytes, tests: bytes, functions: bool = False) -> bytes:
    return code


def has_embedded_tests(path: str, source: bytes) -> bool:
    return False


def test_modules(path: str, source: bytes) -> Collection[str]:
    return ()
