"""Declarations are found by the names that runners report."""

import random

import pytest

from shoal.judge.sources.declared import declared_tests
from shoal.judge.sources.embedded import has_embedded_tests, with_tests_of
from shoal.judge.sources.planting import plant
from shoal.judge.sources.syntax import MOST_BYTES

SOURCES = {
    "tests/test_a.py": '''"""
>>> 1
1
"""
@pytest.mark.parametrize("x", [1])
def test_a(x):
    assert f(x) == 1
class Base:
    def test_a(self): pass
class TestHeir(Base): pass
class TestOwn(Base):
    def test_a(self): pass
@pytest.fixture
def test_data(): pass
''',
    "test/a.test.ts": """describe("outer", () => {
  describe("in" + "ner", () => {
    it("it\\'s", () => {});
    it.each([1])("adds %i", (x: number) => {});
  });
  it(`has ${x} parts`, () => { test.expect(200, () => {}); });
});
""",
    "a/a_test.go": """package a
func TestMain(m *testing.M) {}
func TestA(t *testing.T) {}
func (s *Suite) TestB() {}
func Testing() {}
""",
    "src/map/mod.rs": """impl<K> Map<K> {
    /// ```
    /// f();
    /// ```
    fn get() {}
    /// ```text
    /// ```
    fn put() {}
}
#[cfg(test)]
mod tests {
    #[test]
    fn a() {}
    #[rstest]
    fn b(#[case] x: u8) {}
}
""",
    "src/test/java/p/ATest.java": """package p;
class ATest {
    @Test
    void a() {}
    @Nested class In { @ParameterizedTest void b(int x) {} }
    void helper() {}
}
""",
}
PYTHON, SCRIPT, GO, RUST, JAVA = SOURCES


@pytest.mark.parametrize(
    ("path", "test", "lines"),
    [
        (PYTHON, "tests.test_a::tests.test_a", (1, 4)),
        (PYTHON, "tests.test_a::test_a[a::b]", (5, 7)),
        (PYTHON, "test_a.Base::test_a", (9, 9)),
        (PYTHON, "tests.test_a.TestHeir::test_a", (9, 9)),
        (PYTHON, "tests.test_a.TestOwn::test_a", (12, 12)),
        (PYTHON, "tests.test_a::test_ab", None),
        (PYTHON, "tests.test_b::test_a", None),
        (PYTHON, "tests.test_a::test_data", None),
        (SCRIPT, "test/a.test.ts::outer > inner > it's", (3, 3)),
        (SCRIPT, "test/a.test.ts::outer inner > it's[2]", (3, 3)),
        (SCRIPT, "test/a.test.ts::outer > inner > adds 1", (4, 4)),
        (SCRIPT, "test/a.test.ts::outer > has 3 parts", (6, 6)),
        (SCRIPT, "test/a.test.ts::outer > it's", None),
        (GO, "example.com/m/a::TestA/sub", (3, 3)),
        (GO, "example.com/m/a::TestSuite/TestB", (4, 4)),
        (GO, "example.com/m/a::TestAB", None),
        (RUST, "c.doc::map::Map<K>::get[2]", (2, 4)),
        (RUST, "c.doc::map::Map<K>::put", None),
        (RUST, "c.lib::map::tests::a", (12, 13)),
        (RUST, "c.lib::map::tests::b::case_1", (14, 15)),
        (RUST, "c.lib::set::tests::a", None),
        (JAVA, "p.ATest::a", (3, 4)),
        (JAVA, "p.ATest::a()", (3, 4)),
        (JAVA, "p.ATest$In::b(int)[1]", (5, 5)),
        (JAVA, "p.ATest::helper", None),
    ],
)
def test_a_reported_name_leads_to_its_declaration(path, test, lines):
    found = [each for each in declared_tests(path, SOURCES[path].encode()) if each.is_named(test)]
    assert [(each.first_line, each.last_line) for each in found] == ([lines] if lines else [])


@pytest.mark.parametrize("path", SOURCES)
def test_line_endings_and_a_byte_order_mark_change_nothing(path):
    source = SOURCES[path].encode()
    other = b"\xef\xbb\xbf" + source.replace(b"\n", b"\r\n")
    assert declared_tests(path, other) == declared_tests(path, source)
    assert plant(path, other, random.Random(1)).tests == plant(path, source, random.Random(1)).tests != ()


@pytest.mark.parametrize("path", [*SOURCES, "notes.txt"])
def test_odd_input_raises_nothing(path):
    source, chance = SOURCES.get(path, "text").encode(), random.Random(1)
    cuts = [source[: chance.randrange(len(source))] + source[chance.randrange(len(source)) :] for _ in range(30)]
    deep = [
        b"x = " + b"(" * 3000 + b")" * 3000,
        b"mod a {" * 2000 + b"}" * 2000,
        b"it('a', () => {" * 1200 + b"})" * 1200,
    ]
    for odd in (b"", chance.randbytes(500), source.decode().encode("utf-16"), source + b"\xe9", *cuts, *deep):
        declared_tests(path, odd)
        has_embedded_tests(path, odd)
        plant(path, odd, chance)
        with_tests_of(path, odd, source, functions=True)
        with_tests_of(path, source, odd, functions=True)
    assert declared_tests(path, source + b"\n" * MOST_BYTES) == []
