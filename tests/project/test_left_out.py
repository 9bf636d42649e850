"""What is taken for something that the job needs and the run lacks."""

import asyncio
from contextlib import nullcontext

import pytest

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.run.start.mentions import refuse_named
from shoal.run.start.missing_inputs import confirmed


@pytest.mark.parametrize(
    ("with_items", "without", "gain"),
    [
        ("ab ab ab", "- - -", "ab"),
        ("ab ab -", "- - -", ""),
        ("ab ab", "- ab", ""),
        ("a ab a a ab a", "- b - - b -", "a"),
        ("a a a a", "- - - - a", ""),
    ],
)
def test_a_gain_counts_only_if_it_comes_every_time_and_never_without(with_items, without, gain):
    outcomes = {True: iter(with_items.split()), False: iter(without.split())}

    async def attempt(has_items):
        return set(next(outcomes[has_items])) - {"-"}

    assert asyncio.run(confirmed({"a", "b"}, attempt, only_skips=False)) == set(gain)


def starts(folder, name, is_named, **settings):
    with pytest.raises(UsageError, match=f"--include {name}") if is_named else nullcontext():
        refuse_named(folder, "", Config(**settings), [name], [], takes_all=False)


@pytest.mark.parametrize(
    ("command", "is_named"),
    [
        *((each, False) for each in ("make test", "CI=true npm test", "cargo test --workspace", "go test ./...")),
        *((each, False) for each in ("pnpm --recursive test", "cd a && ./gradlew clean test", "test -f a")),
        *((each, False) for each in ("python manage.py test", "sh -c 'make test'", "tox -e test", "pytest -k test")),
        *((each, True) for each in ("./test", "sh test", "make -C test", "uv run pytest test", "npm test -- test")),
        ("make all && cat test", True),
    ],
)
def test_a_subcommand_is_no_file(tmp_path, command, is_named):
    starts(tmp_path, "test", is_named, check={"command": command})


@pytest.mark.parametrize(
    ("name", "goal", "is_named"),
    [
        ("test", "Add a test, so that `make test` passes", False),
        ("test", "Fix the `test` script and the test/lint jobs", False),
        ("Notes", "Add a Notes page", False),
        ("TODO", "Remove the TODO comments", False),
        ("TODO", "Do what TODO says", True),
        ("Dockerfile", "Finish the Dockerfile", True),
        ("notes", "Follow the file notes.", True),
    ],
)
def test_a_plain_word_is_no_file(tmp_path, name, goal, is_named):
    starts(tmp_path, name, is_named, goal=goal)
