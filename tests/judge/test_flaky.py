"""The test `t` follows a script: for each run on a tree, whether it passes. The last letter repeats."""

import shlex

import pytest

from shoal.journal.events import FlakeNoticed, Judged
from tests.judge.bench import in_court

CHECK = """script=$(cat script); count="$1/$(git rev-parse HEAD^{tree})"; echo >>"$count"
result=${script:$(($(wc -l <"$count") - 1)):1}; result=${result:-${script: -1}}
case $result in P) t= ;; F) t='<failure message="no"/>' ;; S) t='<skipped/>' ;; esac
echo "<a><testcase name='steady'/><testcase name='t'>$t</testcase></a>" >"$2"
test $result != F
"""


def scripted(top, start):
    command = f"bash check.sh {shlex.quote(str(top))} {{junit}}"
    return in_court(top, {"check.sh": CHECK, "script": start}, command, sandbox="none")


async def gate(judge, before, after):
    return await judge.regression(before, after) and await judge.regression(before, after, again=True)


def test_a_flake_is_remembered_and_then_blocks_nothing_so_long_as_it_runs(tmp_path):
    @scripted(tmp_path, "P")
    async def _(court, judge):
        assert await judge.broken(court.start, court.tree({"script": "F"}), again=True) == {"t"}
        assert (await gate(judge, court.start, court.tree({"script": "FP"})), judge.flaky) == ("", {"t"})
        await court.site.bench.journal.flush()
        assert [event.tests for event in court.site.bench.journal.events(FlakeNoticed)] == [["t"]]

        resumed = court.new_judge()
        assert (resumed.flaky, await resumed.broken(court.start, court.tree({"script": "F"}))) == ({"t"}, set())
        assert "FAILED t" in await resumed.why_not_passed(court.tree({"script": "F"}))
        assert "skipped" in await gate(resumed, court.start, court.tree({"script": "S"}))


def test_two_failures_in_a_row_are_forgiven_if_the_trunk_fails_too(tmp_path):
    @scripted(tmp_path, "PF")
    async def _(court, judge):
        assert (await gate(judge, court.start, court.tree({"script": "FFP"})), judge.flaky) == ("", {"t"})


@pytest.mark.parametrize(
    ("start", "end", "passes"),
    [
        ("P", "FP", True),
        ("PPFP", "FFFP", True),
        ("PPFP", "F", False),
        ("P", "FPFPFP", False),
        ("P", "FPPPPF", False),
        ("F", "FPFPFP", False),
    ],
    ids=["fails once", "flaky at the start", "broken for good", "alternates", "fails late", "never passed"],
)
def test_the_end_of_a_run(tmp_path, start, end, passes):
    @scripted(tmp_path, start)
    async def _(court, judge):
        tree = court.tree({"script": end})
        shortfall = await judge.why_not_passed(tree)
        assert (not shortfall, judge.known(tree).green) == (passes, passes)
        await court.site.bench.journal.flush()
        runs = len(list(court.site.bench.journal.events(Judged)))
        assert bool(await court.new_judge().why_not_passed(tree)) != passes
        assert len(list(court.site.bench.journal.events(Judged))) == runs


def test_a_test_that_an_agent_made_flaky_does_not_pass_on_a_lucky_run(tmp_path):
    @scripted(tmp_path, "P")
    async def _(court, judge):
        tree = court.tree({"script": "FPFPFP"})
        assert (await gate(judge, court.start, tree), judge.known(tree).green) == ("", True)
        assert "only some of the time" in await judge.why_not_passed(tree)
        assert not judge.known(tree).green
