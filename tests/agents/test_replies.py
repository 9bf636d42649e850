import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoal.agents.modes.replies import plain_list, shell_commands, whole_files

ONE = ["pkg/a.py"]
TWO = ["pkg/a.py", "pkg/b.py"]


@pytest.mark.parametrize(
    "opening",
    [
        "pkg/a.py\n```python",
        "**pkg/a.py**\n\n```python",
        "### `pkg/a.py`:\n```",
        "File: ./pkg/a.py\n```py",
        "**File:** `pkg/a.py`\n```python",
        "1. **a.py**\n```python",
        "Here is the new `pkg/a.py`.\n```python",
        "```pkg/a.py",
        "```python pkg/a.py",
        "```python:pkg/a.py",
        '```python title="pkg/a.py"',
        "```python\n# pkg/a.py\n",
        "```python\n# File: pkg/a.py",
        "```python\npkg/a.py",
        "```\npkg/a.py\n```\n\n```python",
        "pkg/a.py\n```python\n# pkg/a.py",
    ],
)
def test_a_block_is_named(opening):
    assert whole_files(f"{opening}\nx = 1\n```\nDone.", TWO) == {"pkg/a.py": "x = 1\n"}


def test_several_files_and_a_correction():
    text = "pkg/a.py\n```\nwrong = 0\n```\npkg/b.py\n```\nb\n```\nOops.\n\npkg/a.py\n```\na\n```"
    assert whole_files(text, TWO) == {"pkg/a.py": "a\n", "pkg/b.py": "b\n"}


def test_an_unnamed_block_counts_only_when_one_file_is_expected():
    text = "Sure:\n```python\nx = 1\n```"
    assert whole_files(text, ONE) == {"pkg/a.py": "x = 1\n"}
    assert whole_files(text, TWO) == whole_files(text, []) == {}


@pytest.mark.parametrize(
    "extra",
    [
        "Example usage:\n```python\nprint(x, 'and much more')\n```",
        "You can test `pkg/a.py` like this:\n```python\nprint(x, 'and much more')\n```",
        "Then:\n```bash\npytest -q tests/test_a.py\n```",
        "pkg/a.py\n```diff\n-x = 0\n+x = 1\n```",
        "```\n>>> x + 10000\n10001\n```",
        "I changed:\n```python\nx\n```",
    ],
)
def test_examples_and_commands_are_not_the_file(extra):
    file = "```python\nx = 1\n```"
    assert whole_files(f"{file}\n{extra}", ONE) == whole_files(f"{extra}\n{file}", ONE) == {"pkg/a.py": "x = 1\n"}


def test_a_block_for_another_file_keeps_its_own_name():
    text = "```python\n# tests/test_a.py\nassert x\n```"
    assert whole_files(text, ONE) == {"tests/test_a.py": "assert x\n"}


def test_a_shared_short_name_is_not_guessed():
    assert whole_files("Here is util.py now:\n```\nx\n```", ["a/util.py", "b/util.py"]) == {}


@pytest.mark.parametrize("path", ["run.sh", "Makefile", ".gitignore", "my notes.txt", "pkg/__init__.py", "é.py"])
def test_unusual_paths(path):
    assert whole_files(f"**{path}**\n```\nx\n```", [path, "other.py"]) == {path: "x\n"}


def test_a_shell_script_can_be_the_file():
    assert whole_files("```bash\n#!/bin/sh\nls\n```", ["run.sh"]) == {"run.sh": "#!/bin/sh\nls\n"}


@pytest.mark.parametrize(
    ("fence", "content"),
    [
        ("````", "Run:\n```\nmake\n```\n"),
        ("~~~", "Run:\n```\nmake\n```\n"),
        ("```", "Run:\n```sh\nmake\n```\nDone.\n"),
        ("```", 'def f():\n    """\n    ```\n    f()\n    ```\n    """\n'),
        ("```", "<think>\nkept\n</think>\n\x0c\n\tend\n"),
        ("```", "# The first comment.\nx\n"),
        ("```", ""),
    ],
)
def test_content_is_kept(fence, content):
    assert whole_files(f"a.md\n{fence}\n{content}{fence}", ["a.md"]) == {"a.md": content}


def test_a_file_may_start_with_the_name_of_another():
    assert whole_files(".gitignore\n```\nout.log\n```", [".gitignore"]) == {".gitignore": "out.log\n"}


def test_an_indented_block_loses_its_margin():
    text = "1. pkg/a.py\r\n   ```python\r\n   if x:\r\n       y\r\n   ```"
    assert whole_files(text, TWO) == {"pkg/a.py": "if x:\n    y\n"}


def test_an_unclosed_fence_gives_nothing():
    assert whole_files("pkg/a.py\n```\na\n```\npkg/b.py\n```python\ndef b(", TWO) == {"pkg/a.py": "a\n"}
    assert shell_commands("```bash\nrm -r build/") == []


def test_thoughts_are_dropped():
    thought = "<think>\n1. draft\n```\na long draft\n```\n"
    assert whole_files(f"{thought}</think>```python\nx\n```", ONE) == {"pkg/a.py": "x\n"}
    assert plain_list(f"{thought}</think>\n1. real") == ["real"]
    assert (whole_files(thought, ONE), shell_commands(thought), plain_list(thought)) == ({}, [], [])


def test_shell_commands():
    text = "```bash\ncd a\nls\n```\n```python\nx\n```\n```\npwd\n```\n```sh\n\n```\n```Shell\nid\n```"
    assert shell_commands(text) == ["cd a\nls", "pwd", "id"]


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("The plan:\n\n1. A\n2) B\n\nThat is all.", ["A", "B"]),
        ("- A\n* B\n• C", ["A", "B", "C"]),
        ("1. A\n   more\n\n   - sub\n2. B\n- loose", ["A\nmore\n- sub", "B\n- loose"]),
        ("- A\n  1. sub\n- B", ["A\n1. sub", "B"]),
        ("Notes:\n- aside\n\n1. A", ["A"]),
        ("**1. A**\n### Task 2: B\n**Step 3:** C", ["A", "B", "C"]),
        ("Task 1:\n\nA", ["A"]),
        ("1. Fix  a\n2. fix a\n3. B", ["Fix  a", "B"]),
        ("```\n1. A\n2. B\n```", ["A", "B"]),
        ("1. A\n```yaml\n- x\n```\n2. B", ["A\n```yaml\n- x\n```", "B"]),
        ("1. A\n\nRemember:\n- be careful", ["A"]),
        ("Nothing to do.\n---\n3.14 is pi", []),
    ],
)
def test_plain_list(text, items):
    assert plain_list(text) == items


@given(st.lists(st.sampled_from(["```", "~~~", "\n", " ", "a.py", "#", "1.", "-", "<think>", "</think>", "sh", "**"])))
def test_any_reply_is_read_without_an_error(pieces):
    text = "".join(pieces)
    assert all(content == "" or content.endswith("\n") for content in whole_files(text, ["a.py"]).values())
    assert all(shell_commands(text))
    assert all(plain_list(text))


@pytest.mark.parametrize("piece", ["`", " ", "<think>", "```a\n", "a.", "#", "*", "-->"])
def test_a_huge_repetitive_reply_is_read(piece):
    junk = piece * 200_000
    assert whole_files(f"pkg/a.py\n```\nx\n```\n{junk}!\n```\n#{junk}!\n```", ONE)["pkg/a.py"] == "x\n"
    assert plain_list(f"1. A\n2. B\n{junk}!")[0] == "A"
