"""A launch, for tests of a driver alone."""

from dataclasses import replace

from shoal.programs.drivers.base import Launch


def launch(**changes):
    plain = Launch(
        prompt="Do the job.",
        conversation="",
        model="worker",
        api="chat",
        key="shoal-key",
        context=100_000,
        max_output=8000,
        home="/home",
        folder="/folder",
        tools=["bash", "/folder/tools.sh"],
        command_seconds=60,
    )
    return replace(plain, **changes)
