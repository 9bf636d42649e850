"""`teams`: the teams, with their options and defaults."""

import json
import textwrap
from collections.abc import Iterator

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from shoal.cli.views.terminal import show
from shoal.config.loading.validation import choices
from shoal.config.schema.run import Config
from shoal.teams import find_team, team_options


def list_teams(name: str | None) -> None:
    for team in map(find_team, team_options() if name is None else [name]):
        heading = team.name + (" (the default)" if team.name == Config().team else "")
        show([heading, _wrapped(team.summary, 2), *_option_lines(team.options), ""])
    show(["Choose with --team NAME or FILE.py. Set options under [teams.NAME], or with --set teams.NAME.OPTION=VALUE."])


def _option_lines(options: type[BaseModel]) -> Iterator[str]:
    for key, field in options.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        setting = f"{key} (not set)" if default is None else f"{key} = {json.dumps(to_jsonable_python(default))}"
        words = choices(field.annotation)
        yield f"    {setting}" + (f"   [{' | '.join(words)}]" if words else "")
        if field.description:
            yield _wrapped(field.description, 8)


def _wrapped(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(" ".join(text.split()), 96 - indent), " " * indent)
