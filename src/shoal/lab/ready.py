"""The studies that come with Shoal, and the words by which any study can leave its models to the user."""

import os
from collections.abc import Iterable
from pathlib import Path

from shoal.config.loading.validation import Table, did_you_mean
from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line

TIERS = ("strong", "middling", "cheap")
FOLDER = Path(__file__).parent / "studies"


def ready_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"))}


def find_study(written: str) -> Path:
    """The path of the study that the user named. A file of theirs goes before a ready study of that name."""
    path, ready = Path(os.path.expanduser(written)), ready_studies()
    if os.path.isfile(path):
        return path
    if found := ready.get(written.strip().lower().replace("_", "-")):
        return found
    hint = f"{did_you_mean(written, ready)} `shoal compare --list` shows the ready ones.".strip()
    raise UsageError(f"{one_line(written, 300)} is neither a study's file nor a ready study.", hint)


def require_tiers(settings: Iterable[Table]) -> None:
    lacking = {
        name for each in settings for name in each.get("roles", {}).values() if name not in each.get("models", {})
    }
    if missing := [tier for tier in TIERS if tier in lacking]:
        raise UsageError(
            f"The study leaves it to you which model is {listed(missing)}.",
            f"Add {' '.join(f'--model {tier}=PROVIDER:MODEL' for tier in missing)}, "
            f"or define [models.{missing[0]}] in your own config.",
        )
