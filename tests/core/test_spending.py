"""A repository's shoal.toml can only lower what is spent."""

import os
import re
import shlex
from pathlib import Path

import pytest

from shoal.config.loading.settings import Flags, load_config
from shoal.core.errors import UsageError
from shoal.teams import team_options


@pytest.fixture
def load(tmp_path):
    def loaded(repository, own="", **flags):
        (tmp_path / "shoal.toml").write_text(repository)
        Path(os.environ["SHOAL_HOME"]).mkdir(parents=True, exist_ok=True)
        Path(os.environ["SHOAL_HOME"], "config.toml").write_text(own)
        return load_config(tmp_path, "", Flags(**flags), os.environ, team_options())

    return loaded


@pytest.mark.parametrize(
    ("key", "own", "lower", "higher"),
    [
        ("budget", None, "10", "100000"),
        ("budget", "0", "0", "0.01"),
        ("budget", '"$50"', "50", '"$51"'),
        ("limits.steps", None, "500", '"501"'),
        ("limits.rounds", None, "2", "4"),
        ("limits.rounds", "9", "8", "10"),
        ("limits.attempts", None, "5", "6"),
        ("limits.depth", None, "4", "5"),
        ("limits.total_agents", None, "1000", "1001"),
        ("limits.tokens", "1000", "999", "1001"),
        ("time", '"1h"', '"59m"', '"2h"'),
        ("agents", "2", "1", "3"),
        ("check.repeats", "2", "1", "3"),
        ("stall.after", '"10m"', "60", '"1h"'),
        ("stall.stop", "true", "true", "false"),
        ("review.enabled", "false", "false", "true"),
        ("teams.best-of.attempts", "2", "1", "50"),
    ],
)
def test_a_limit_can_be_lowered_and_the_printed_flag_allows_more(load, key, own, lower, higher):
    own = f"{key} = {own}" if own else ""
    assert load(f"{key} = {lower}", own) == load("", f"{key} = {lower}")
    with pytest.raises(UsageError, match=f"may not (raise|turn) {key} ") as refusal:
        load(f"{key} = {higher}", own)
    flag, value = shlex.split(re.search(r"give (--\S+ \S+)\. ", str(refusal.value))[1])
    flags = {"values": {"budget": value}} if flag == "--budget" else {"assignments": [value]}
    assert load(f"{key} = {higher}", own, **flags) == load("", f"{key} = {higher}")


def test_a_limit_that_nobody_has_set_can_be_brought_in(load):
    config = load('time = "9h"\nagents = 64\nlimits.tokens = 5\nreview = true')
    assert (config.time, config.agents, config.limits.tokens) == (9 * 3600, 64, 5)


def test_another_spelling_is_no_way_round(load):
    with pytest.raises(UsageError, match=r"raise limits\.total_agents"):
        load("[Limits]\nTotal-Agents = 5000")
