"""Which of a repository's files agents get as their standing instructions."""

import asyncio

import pytest

from shoal.core.work import FILE, SYMLINK, Entry
from shoal.run.start.instructions import instructions_of
from tests.support.project import steps, write
from tests.support.trunks import bench_in


@pytest.fixture
def read(tmp_path):
    async def main(files, subfolder, links):
        async with bench_in(tmp_path) as bench:
            entries = {
                path: Entry(mode, bench.store.save(text.encode()))
                for mode, texts in ((FILE, files), (SYMLINK, links))
                for path, text in texts.items()
            }
            return instructions_of(bench.store, bench.land(entries).tree, subfolder)

    return lambda files, subfolder="", links=(): asyncio.run(main(files, subfolder, dict(links)))


@pytest.mark.parametrize(
    "path",
    [
        *("CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/a/b.md", "GEMINI.md", ".github/copilot-instructions.md"),
        *(".cursorrules", ".cursor/rules/a.mdc", ".windsurfrules", ".clinerules", ".clinerules/a.md"),
    ],
)
def test_another_tools_file_stands_in(read, path):
    assert read({path: "\ufeffUse\r\ntabs.\r\n", "AGENTS.md": "\n"}) == f"From {path}:\n\nUse\ntabs."


def test_each_folder_gives_one_tools_files(read):
    files = {
        "AGENTS.md": "Root.",
        "CLAUDE.md": "No.",
        "a/CLAUDE.md": "Inner.",
        "a/GEMINI.md": "No.",
        "b/AGENTS.md": "No.",
    }
    assert read(files, "a") == "From AGENTS.md:\n\nRoot.\n\nFrom a/CLAUDE.md:\n\nInner."


def test_imports_are_followed_once_each_and_not_in_code(read):
    top = "See @docs/a.md, mail me@no.md, ask @someone. `@no.md`\n```\n@no.md\n```\n(@my\\ notes.md)"
    files = {"CLAUDE.md": top, "docs/a.md": "Apple @b.md @../CLAUDE.md", "docs/b.md": "Berry @docs/a.md"}
    text = read(files | {"no.md": "Never", "my notes.md": "Notes"})
    assert [text.count(word) for word in ("Apple", "Berry", "Notes", "someone", "Never")] == [1, 1, 1, 1, 0]


def test_no_import_or_link_leads_out_of_the_commit(read, tmp_path):
    (outside := tmp_path / "private.md").write_text("Private")
    top = f"@{outside} @../private.md @~/private.md @out.md @loop.md @/in.md @linked/x.md"
    links = {"CLAUDE.md": "real.md", "out.md": str(outside), "loop.md": "loop.md", "linked": "docs"}
    text = read({"real.md": top, "in.md": "Rooted", "docs/x.md": "Linked"}, links=links)
    assert text == f"From real.md:\n\n{top}\n\nFrom docs/x.md:\n\nLinked"


def test_what_is_too_deep_or_too_large_is_only_named(read):
    chain = {f"{n}.md": f"Rule {n}. @{n + 1}.md" for n in range(1, 9)}
    text = read({"CLAUDE.md": "@big.md @logo.png @1.md", "big.md": "x" * 50_000, "logo.png": "\0PNG", **chain})
    assert "Rule 5." in text and "Rule 6." not in text and "Read 6.md too" in text
    assert "Read big.md too" in text and "PNG" not in text and len(text) < 1000


def test_a_rule_for_some_files_is_named_with_its_condition(read):
    rules = {
        ".cursor/rules/all.mdc": "---\nglobs:\nalwaysApply: true\n---\nAlways.",
        ".cursor/rules/ts.mdc": "---\nglobs: *.ts\nalwaysApply: false\n---\nNo any.",
    }
    assert read(rules) == (
        "From .cursor/rules/all.mdc:\n\nAlways.\n\n"
        "Read .cursor/rules/ts.mdc where it applies (globs: *.ts alwaysApply: false)."
    )


def test_agents_get_what_was_committed_and_no_ignored_import(project):
    project.commit({"CLAUDE.md": "@style.md @mine.md", "style.md": "Indent with {{ tabs }}.", ".gitignore": "mine.md"})
    system = project.put({"mine.md": "Private"}).run(worker=steps(write("a", "a"))).server.turns[0].system
    assert "Indent with {{ tabs }}." in system and "Private" not in system
