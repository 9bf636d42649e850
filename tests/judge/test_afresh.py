"""Measuring again: on seeds that are new, and no more often than was asked."""

import asyncio

from shoal.journal.events import Judged
from tests.judge.bench import in_court

SEED = {"score": "echo $SHOAL_SEED"}


def test_callers_at_once_share_the_repeats_and_each_rerun_has_its_own_seeds(tmp_path):
    @in_court(tmp_path, {"a": ""}, None, check=SEED)
    async def _(court, judge):
        def verdicts():
            return len(list(court.site.bench.journal.events(Judged)))

        repeated = await asyncio.gather(*(judge.repeated(court.start) for _ in range(4)))
        assert ({verdict.scores for verdict in repeated}, verdicts()) == ({(0, 1, 2)}, 3)

        reruns = await asyncio.gather(*(judge.rerun_with_new_seeds(court.start, number) for number in (0, 1, 0)))
        assert [verdict.scores for verdict in reruns] == [(3, 4, 5), (6, 7, 8), (3, 4, 5)]
        resumed = court.new_judge()
        assert (await resumed.rerun_with_new_seeds(court.start, 1)).scores == (6, 7, 8)
        assert (resumed.known(court.start).scores, verdicts()) == ((0, 1, 2), 5)


def test_a_check_alone_is_really_run_again(tmp_path):
    @in_court(tmp_path, {"a": ""}, f"mkdir '{tmp_path}/once'", sandbox="none")
    async def _(court, judge):
        assert (await judge.baseline()).green
        assert not (await judge.rerun_with_new_seeds(court.start, 0)).green
        assert judge.known(court.start).green


def test_a_score_that_fails_on_a_new_seed_is_no_score(tmp_path):
    @in_court(tmp_path, {"a": ""}, None, check={"score": "test $SHOAL_SEED != 4 && echo $SHOAL_SEED"})
    async def _(court, judge):
        rerun = await judge.rerun_with_new_seeds(court.start, 0)
        assert (rerun.green, rerun.scores, rerun.problem) == (False, (), "the score command exits with 1")
