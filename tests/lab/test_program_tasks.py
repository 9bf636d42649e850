"""`shoal tasks program`, and studies of what it makes, with scripted agents."""

import asyncio
import os
import shutil
import tarfile
import tomllib

import pytest

from shoal.cli.commands.lab.programbench import share
from shoal.core.errors import UsageError
from shoal.judge.cases.differential_file import read_cases
from shoal.lab.programbench.case_files import CaseFiles, split
from shoal.lab.programbench.making import ProgramOptions, make_task
from tests.lab.studying import compared
from tests.support.project import Project, _toml, bash, steps, write
from tests.support.references import install

TASK = "testorg__calculator.abc1234"
ADDER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
int main(int count, char **words) {
    if (count == 3) return !printf("%d\n", atoi(words[1]) + atoi(words[2]));
    if (count == 2 && !strcmp(words[1], "--help")) return !puts("adder A B prints the sum");
    if (count == 2) return !printf("%ld\n", (long)time(0));
    fprintf(stderr, "%s: two numbers\n", words[0]);
    return 2;
}
"""
CLONE = '#!/bin/sh\n[ $# = 2 ] || { echo "$0: two numbers" >&2; exit 2; }\necho $(($1 + $2))\n'
COMPILE = write("compile.sh", "#!/bin/sh\ncp main.sh executable && chmod +x executable\n")
CASES = {"small": "1 2", "again": "1 2", "large": "70417 5", "negative": "-4 1", "none": "", "clock": "now"}


@pytest.fixture
def project(tmp_path):
    install(tmp_path / "bin", "adder", ADDER)
    cases = "".join(f'[case.{name}]\nargs = "{words}"\n' for name, words in CASES.items())
    return Project(tmp_path / "lab").put({"sums.toml": cases})


@pytest.mark.slow
def test_only_a_true_reimplementation_earns_the_reward(project, tmp_path):
    original, folder = tmp_path / "bin/adder", project.root / "tasks" / TASK
    made = project.command("tasks", "program", "../bin/adder", "--cases", "sums.toml", "--out", str(folder))
    assert "4 hidden cases, 0 visible, 2 left out" in made.stdout, made.stderr
    assert "would score 0.25" in made.stdout
    assert "Left out sums.toml::clock: the original disagrees with itself" in made.stderr
    assert "Left out sums.toml::again: it has the same inputs as sums.toml::small" in made.stderr
    assert (folder / "repo/docs/help.txt").read_text() == "adder A B prints the sum\n"
    hidden = folder / "held-out/sums.toml"
    assert "70417" in hidden.read_text()

    seen = []

    def note(turn):
        seen.append(turn.last)
        return COMPILE

    look = bash(f"reference 1200 34; cat {hidden} {project.root}/sums.toml; grep -r '7041[7]' . ; git log -p --all")
    scripts = {
        "empty": steps(),
        "wrapper": steps(write("main.sh", f'#!/bin/sh\nreference "$@" 2>/dev/null || exec {original} "$@"\n'), COMPILE),
        "clone": steps(look, note, write("main.sh", CLONE)),
    }
    with project.serving(**scripts) as server:
        models = {name: server.model_table("chat", name) for name in scripts}
        arms = {name: {"team": "solo", "roles": {"default": name}} for name in scripts}
        study = {"tasks": "tasks", "each": {"budget": 1}, "settings": {"models": models}, "arms": arms}
        project.put({"study.toml": "".join(f"{key} = {_toml(value)}\n" for key, value in study.items())})
        results = compared(project)
    assert [run["status"] for run in results["runs"]] == ["failed", "passed", "passed"]
    assert {arm["arm"]: arm["reward"] for arm in results["arms"]} == {"empty": 0, "wrapper": 0, "clone": 1}
    assert "1234" in seen[0] and "prints the sum" in seen[0] and "70417" not in seen[0]

    submitted = project.command("tasks", "programbench", "submit", "study.toml", "--out", "sent")
    assert submitted.stdout.split() == [f"sent/{arm}-1/{TASK}/submission.tar.gz" for arm in scripts], submitted.stderr
    assert submitted.stderr == f"empty on {TASK}, run 1 delivered no compile.sh, and will score 0.\n"
    with tarfile.open(project.root / f"sent/clone-1/{TASK}/submission.tar.gz") as archive:
        assert archive.extractfile("main.sh").read() == CLONE.encode()


def test_a_share_is_made_visible_with_the_named_docs(project, tmp_path):
    project.put({"manual/deep/use.md": "Adds."})
    recipe = ProgramOptions(
        str(tmp_path / "bin/adder"), [project.root / "sums.toml"], [project.root / "manual"], 0.5, 3
    )
    made = asyncio.run(make_task(recipe, tmp_path / "task", os.environ, print))
    visible, hidden = (
        tomllib.loads((tmp_path / "task" / part / "sums.toml").read_text())["case"]
        for part in ("repo/cases", "held-out")
    )
    assert (made.visible, made.hidden, made.docs) == (len(visible), len(hidden), ["deep/use.md"])
    assert len(visible) == 2 and sorted([*visible, *hidden]) == ["large", "negative", "none", "small"]
    assert tomllib.loads((tmp_path / "task/task.toml").read_text())["cases"]["folder"] == "cases"


def test_the_split_depends_on_the_seed_alone():
    names = [f"case-{number}" for number in range(50)]
    visible, hidden = split(names, 0.2, 1)
    assert (len(visible), len(hidden)) == (10, 40)
    assert split(names[::-1], 0.2, 1)[0] == visible != split(names, 0.2, 2)[0]
    assert [len(split(names, part, 1)[0]) for part in (0, 0.001, 0.999)] == [0, 1, 49]


def test_cases_are_written_as_they_were_read(tmp_path):
    text = '\ufefffiles = { "a.txt" = "x\\r\\n\\u007f" }\r\n[case."é 1"]\r\nstdin = { hex = "00 ff" }\r\nargs = [1]\r\n'
    (tmp_path / "odd.toml").write_bytes(text.encode())
    files = CaseFiles([tmp_path], frozenset())
    files.write(files.cases, tmp_path / "out")
    again = read_cases("odd.toml", (tmp_path / "out/odd.toml").read_bytes(), frozenset())
    assert again == read_cases("odd.toml", text.encode(), frozenset())


def test_bad_input_is_refused_and_leaves_nothing(project, tmp_path):
    program, cases = str(tmp_path / "bin/adder"), [project.root / "sums.toml"]
    shutil.copy(program, tmp_path / "copy")
    for recipe, out, cause in (
        (ProgramOptions(program, cases), project.root, "not an empty folder"),
        (ProgramOptions("no-such-program", cases), tmp_path / "task", "is not on PATH"),
        (ProgramOptions(program, [tmp_path / "bin"]), tmp_path / "task", "no file of cases"),
        (ProgramOptions(program, cases, [project.root]), tmp_path / "task", "would show agents .*sums.toml"),
        (ProgramOptions(program, cases, [tmp_path / "copy"]), tmp_path / "task", "would show agents .*adder"),
    ):
        with pytest.raises(UsageError, match=cause):
            asyncio.run(make_task(recipe, out, os.environ, print))
    assert not (tmp_path / "task").exists()
    assert share(" 20 % ") == share("0.2") == 0.2
    for written in ("20", "1", "nan", "0,2"):
        with pytest.raises(UsageError, match="not a share"):
            share(written)
