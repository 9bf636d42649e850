import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import ChoiceLoader, DictLoader, FileSystemLoader, StrictUndefined, TemplateError, TemplateNotFound
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shoal.config.loading.validation import did_you_mean
from shoal.core.errors import UsageError
from shoal.core.text import one_line

ENGINE_PROMPTS = Path(__file__).parents[1] / "prompts"


class Templates:
    """The prompts: strict Jinja templates, each of which a user can replace by name."""

    def __init__(
        self,
        folders: Sequence[Path],
        overrides: Mapping[str, str],
        facts: Mapping[str, object],
        inline: Mapping[str, str] | None = None,
    ) -> None:
        """Load the prompts. Every template can use `facts`, and `inline` are a team's that have no file."""
        texts = {**(inline or {}), **overrides}
        # Sandboxed, because an override may come from the repository.
        self._environment = ImmutableSandboxedEnvironment(
            loader=ChoiceLoader(
                [DictLoader({f"{name}.md": text for name, text in texts.items()}), FileSystemLoader(folders)]
            ),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )
        self._environment.filters["fence"] = _fence
        self._facts = dict(facts)
        known = [file.stem for folder in folders for file in Path(folder).glob("*.md")] + list(inline or ())
        for name in texts:
            # A name that is unlike any of these may be that of another team's prompt.
            if name not in known and (hint := did_you_mean(name, known, cutoff=0.8)):
                raise UsageError(f"There is no prompt {name!r}.", hint)
            try:
                self._environment.get_template(f"{name}.md")
            except TemplateError as error:
                raise UsageError(f"The prompt {name!r} is not a valid template: {error}.") from error

    def given(self, **facts: object) -> "Templates":
        extended = copy.copy(self)
        extended._facts = self._facts | facts
        return extended

    def render(self, template: str, /, **variables: object) -> str:
        try:
            return self._environment.get_template(f"{template}.md").render(self._facts | variables).strip()
        except TemplateNotFound as error:
            name = one_line(str(error.name).removesuffix(".md"), 60)
            raise UsageError(f"There is no prompt {name!r}.", "Add one of that name to the team's prompts.") from error
        except (TemplateError, TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"The prompt {template!r} cannot be filled in: {error}.") from error


def _fence(text: str) -> str:
    ticks = "`" * max(3, *(len(run) + 1 for run in re.findall("`+", text)), 0)
    return f"{ticks}\n{text.rstrip()}\n{ticks}"
