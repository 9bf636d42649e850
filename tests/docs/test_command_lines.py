"""The manual's command lines against the real parser. No command is run."""

import re

import pytest
from typer.main import get_command

from shoal.cli.app import app
from tests.docs.pages import PAGES, page, shell_lines, shoal_commands


@pytest.fixture(scope="module")
def shoal():
    return get_command(app)


def complaint(command, arguments):
    """What the parser has against these arguments, or None."""
    while hasattr(command, "commands") and arguments and arguments[0] in command.commands:
        command, arguments = command.commands[arguments[0]], arguments[1:]
    if arguments == ["--help"]:
        return None
    if hasattr(command, "commands"):
        return f"no such command: {arguments}"
    try:
        command.make_context("shoal", list(arguments))
    except Exception as error:  # Typer does not export the base of its usage errors.
        return repr(error)
    return None


def typed(line):
    """A synopsis as a user would fill it in, with every optional part."""
    line = re.sub(r"(?<= )\[(RUN|--[^]]*)\]", r"\1", line.removesuffix(" ..."))
    return re.sub(r"(?<= )N\b", "1", line)


def test_every_command_line_parses(shoal):
    shown = [
        (path.name, arguments)
        for path in PAGES
        for line in shell_lines(path.read_text())
        for arguments in shoal_commands(typed(line))
    ]
    assert len(shown) > 50
    assert [(*each, why) for each in shown if (why := complaint(shoal, each[1]))] == []


@pytest.mark.parametrize(
    "line",
    [
        "shoal rnu goal",
        "shoal memory analyse",
        "shoal run goal \\\n  --budgett 5",
        "shoal run two goals",
        "shoal merge --squash",
        "shoal clean [RUN] [--everything]",
        "git fetch && shoal ui --port high > log",
    ],
)
def test_a_wrong_line_is_caught(shoal, line):
    [joined] = shell_lines(f"```sh\n{line}\n```")
    [arguments] = shoal_commands(typed(joined))
    assert complaint(shoal, arguments)


def test_every_command_is_listed(shoal):
    table = page("reference/commands.md").split("\n## ")[0]
    first_cells = "".join(re.findall(r"(?m)^\|[^|]*", table))
    assert [name for name in shoal.commands if f"`{name}`" not in first_cells] == []


def flags(command):
    own = {name for parameter in command.params for name in parameter.opts if name.startswith("--")}
    return own.union(*map(flags, getattr(command, "commands", {}).values()))


def test_every_flag_is_in_the_manual(shoal):
    assert flags(shoal) - {flag for path in PAGES for flag in re.findall(r"--[a-z-]+", path.read_text())} == set()
