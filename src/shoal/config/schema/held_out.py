"""The settings of held-out checks. docs/guides/hidden-tests.md describes each key."""

from pydantic import field_validator

from shoal.config.schema.fields import Seconds, Section


class HeldOutConfig(Section):
    path: str | None = None
    command: str | None = None
    score: str | None = None
    every: Seconds = 600

    @field_validator("command")
    @classmethod
    def _names_the_folder(cls, command: str | None) -> str | None:
        # A plain `pytest` would run the visible tests, and their count would be shown as the held-out one.
        if command and "{held_out}" not in command:
            raise ValueError('it must hold {held_out}, the only way to the checks, as in "pytest -q {held_out}"')
        return command
