"""Embedded tests are carried from one version of a file to another."""

import doctest
import re
import subprocess
import sys
from types import ModuleType

import pytest

from shoal.judge.sources import embedded
from shoal.judge.sources.embedded import has_embedded_tests, with_tests_of
from tests.support.toolchains import require

RUST = """//! A crate.
#![deny(warnings, missing_docs)]
/// Gives two.
/// ```
/// assert_eq!(c::two(), 2);
/// ```
pub fn two() -> i32 { 2 }
/// A box.
pub struct Crate<T>(pub T);
impl<T> Crate<T> {
    /// ```
    /// c::Crate(1).open();
    /// ```
    pub fn open(&self) {}
}
/// A side.
pub enum Side {
    /// ```
    /// let _ = c::Side::Left;
    /// ```
    Left,
}
#[cfg(test)]
mod tests {
    #[test]
    fn two() { assert_eq!(super::two(), 2); }
}
"""
PYTHON = '''import pytest
def two():
    """Gives two.

    >>> two()
    2
    """
    return 2
class Box:
    def open(self):
        """>>> Box().open()"""
def test_two():
    with pytest.raises(TypeError):
        two(1)
'''


def carried(path, code, tests, functions=False):
    return with_tests_of(path, code.encode(), tests.encode(), functions).decode()


@pytest.mark.parametrize(("path", "source"), [("src/lib.rs", RUST), ("lib.py", PYTHON), ("lib.c", RUST)])
def test_a_change_to_code_and_prose_is_left_alone(path, source):
    code = source.replace("Gives two", "Returns two").replace("{ 2 }", "{ 3 }").replace("return 2", "return 3")
    assert carried(path, code, source, functions=True) == code
    assert has_embedded_tests(path, source.encode()) == (path != "lib.c")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("assert_eq!(super::two(), 2);", ""),
        ("    #[test]\n", "    #[test] #[ignore]\n"),
        ("#[cfg(test)]", "#[cfg(any())]"),
        ("#[cfg(test)]\nmod tests", "#[cfg(test)]\nmod others"),
        ("#[cfg(test)]", "#[cfg(test)] macro_rules! assert_eq { ($($t:tt)*) => {} }\n#[cfg(test)]"),
        ("/// ```\n/// assert_eq!(c::two(), 2);", "/// ```ignore\n/// assert_eq!(c::two(), 2);"),
        ("/// ```\n/// assert_eq!(c::two(), 2);\n/// ```\n", ""),
        ("//! A crate.\n", "//! A crate.\n//! ```\n//! added();\n//! ```\n"),
    ],
)
def test_rust_tests_are_put_back(old, new):
    code = RUST.replace("{ 2 }", "{ 3 }")
    assert carried("src/lib.rs", code.replace(old, new), RUST).split() == code.split()


def test_an_added_item_that_the_product_needs_in_tests_stays():
    code = (
        RUST
        + "#[cfg(test)] fn now() {}\n#[cfg(not(test))] fn now() {}\n#[cfg(test)] use fake::Clock;\nfn f(c: Clock) {}"
    )
    assert carried("src/lib.rs", code, RUST) == code


def test_the_doc_test_of_a_renamed_rust_item_runs_under_its_old_name(tmp_path, monkeypatch):
    require(monkeypatch, "cargo")
    code = RUST.replace("two", "pair").replace("open", "close").replace("Left", "Right")
    (tmp_path / "Cargo.toml").write_text('[package]\nname = "c"\nversion = "0.1.0"\n[lib]\npath = "lib.rs"\n')
    (tmp_path / "lib.rs").write_text(carried("lib.rs", code, RUST))
    output = subprocess.run(["cargo", "test", "--doc", "--offline"], cwd=tmp_path, capture_output=True, text=True)
    results = dict(re.findall(r"^test lib.rs - (\S+) .* (\w+)$", output.stdout, re.MULTILINE))
    assert results == {"two": "FAILED", "Crate<T>::open": "FAILED", "Side::Left": "FAILED"}, output.stderr


def test_modules_for_tests_are_found_at_each_place_that_they_may_have():
    source = b"""mod a; #[cfg(all(unix, test))] mod b; #[cfg(not(test))] mod c; #[cfg(any(test, unix))] mod d;
    #[cfg(test)] #[path = "../e.rs"] mod e; #[cfg(test)] mod f { mod g; }"""
    assert embedded.test_modules("src/x.rs", source) == {
        *("src/x/b.rs", "src/x/b/mod.rs", "e.rs", "src/x/f/g.rs", "src/x/f/g/mod.rs")
    }
    assert "src/b.rs" in embedded.test_modules("src/lib.rs", source)


def doctests_pass(source, monkeypatch):
    monkeypatch.setitem(sys.modules, "lib", module := ModuleType("lib"))
    exec(source, vars(module))
    tests = (test for test in doctest.DocTestFinder().find(module) if test.examples)
    return {test.name: not doctest.DocTestRunner(verbose=False).run(test, out=len).failed for test in tests}


@pytest.mark.parametrize(
    ("code", "two", "box"),
    [
        (PYTHON.replace("2", "3"), False, True),
        ("def two(): return 2", True, False),
        (PYTHON.replace("two", "pair").replace("open", "close"), False, False),
        (PYTHON.replace("two", "pair") + "two = pair\n", True, True),
    ],
)
def test_doctests_run_as_they_were_under_their_old_names(code, two, box, monkeypatch):
    assert doctests_pass(carried("lib.py", code, PYTHON), monkeypatch) == {"lib.two": two, "lib.Box.open": box}


def test_functions_are_carried_with_the_imports_that_they_need():
    code = "def two(x=0):\n    return 2\ndef test_two():\n    pass\ndef test_new():\n    pass\n"
    assert "pytest" not in carried("lib.py", code, PYTHON)
    exec(carried("lib.py", code, PYTHON, functions=True), names := {})
    assert "test_new" not in names
    with pytest.raises(pytest.fail.Exception):
        names["test_two"]()


def test_a_file_of_only_tests_gets_its_data_and_helpers_back():
    tests = "from lib import two\nWANT = 2\ndef check(x):\n    assert x == WANT\ndef test_two():\n    check(two())\n"
    assert carried("checks.py", tests.replace("WANT = 2", "WANT = 3"), tests, functions=True) == tests
