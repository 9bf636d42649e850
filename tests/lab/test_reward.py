"""The reward of a run that changed tests or left work undone."""

from pathlib import Path

import pytest

from shoal.config.schema.run import Config
from shoal.core.proof import ChangedTest
from shoal.core.verdict import CHECKER, Verdict
from shoal.journal.events import SessionEnded
from shoal.lab.reward import RewardScale
from shoal.lab.task import LabTask, Reward

TESTS = frozenset({"t.a::w", "t.a::x", "t.b::y", "t.b::z"})
GREEN = Verdict(True, has_report=True, passing=TESTS, scores=(5,))


def reward(by, status, *changed, verdict=GREEN):
    config = Config.model_validate({"check": {"command": "true", "score": "x"}})
    scale = RewardScale(LabTask("t", Path(), {}, Reward(by=by)), config, GREEN)
    ending = SessionEnded(status, "", changed_tests=[ChangedTest(name, "it fails") for name in changed])
    return scale.of_delivery(verdict, (), ending)


@pytest.mark.parametrize(
    ("status", "expected"), [("passed", 1), ("budget", 1), ("review", 0), ("incomplete", 0), ("failed", 0)]
)
def test_a_green_check_is_no_pass_if_the_status_denies_it(status, expected):
    assert reward("passed", status) == expected


@pytest.mark.parametrize(("changed", "expected"), [("t.a::x", 0.75), ("t.b", 0.5), (CHECKER, 0)])
def test_a_test_counts_only_in_its_original_form(changed, expected):
    assert reward("tests", "review", changed) == expected


def test_a_renamed_test_whose_original_passes_still_counts():
    renamed = Verdict(True, has_report=True, passing=TESTS - {"t.a::x"} | {"t.a::v"}, replaced=frozenset({"t.a::x"}))
    assert reward("tests", "passed", verdict=renamed) == 1


def test_a_score_needs_the_original_tests():
    assert (reward("score", "passed"), reward("score", "review", "t.a::x")) == (5, None)
