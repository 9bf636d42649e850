"""What is amiss in how a run's mechanisms are set up."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.text import listed
from shoal.git.command import GitError, git
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.decisions.design_docs import decisions_in


def remarks(context: MechanismContext, checkout: Path) -> Iterator[str]:
    """Raises UsageError for what cannot work."""
    config, start = context.config, context.trunk.head.tree
    for name, settings in (("decisions", config.decisions), ("guide", config.guide)):
        if not settings.enabled:
            continue
        sample = context.rooted(f"{settings.folder}/index.md")
        if not start.file(sample) and start.blocks(sample):
            raise UsageError(f"{name}.folder cannot be {settings.folder}, as a file is in the way.", "Name another.")
        with suppress(GitError):  # It fails if the path is not ignored.
            git(checkout, "check-ignore", "--quiet", "--no-index", "--", sample)
            yield f"Git ignores {settings.folder}, so what agents write there does not land. Set {name}.folder."
    if "lenses" in config.review.model_fields_set and "enabled" not in config.review.model_fields_set:
        yield "Lenses are set up, but reviews are off. Set review.enabled = true."
    if config.oracle.parts and not config.claims.enabled:
        yield "[oracle] is set up, but claims are off, so nothing is bisected. Use --team flat."
    docs = ((path, entry) for path, entry in start.walk() if config.decisions.enabled and context.is_design_doc(path))
    if plain := [context.local(path) for path, entry in docs if not decisions_in(context.text(entry))]:
        yield f"No decision was found in {listed(plain, 3)}. One starts with a heading `# Decision ID: QUESTION`."
