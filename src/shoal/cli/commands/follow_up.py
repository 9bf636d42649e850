"""`continue` and `merge`: new runs that take their settings and their start from an earlier one."""

import os
from pathlib import Path
from typing import Any

from shoal.cli.commands.run import conduct, warn_of_kept_models
from shoal.cli.commands.uncommitted_question import settle_uncommitted
from shoal.config.loading.settings import Flags, derived_config, without_former_defaults
from shoal.config.schema.mechanisms import MECHANISMS
from shoal.config.schema.run import DEFAULT_BUDGET, Config
from shoal.core.errors import UsageError
from shoal.core.work import MERGER
from shoal.git.command import resolve
from shoal.journal.folds.progress import Progress
from shoal.run.start.earlier_work import left_by
from shoal.run.start.follow_up import FollowUp, PreviousRun, continuation, merger_of, target_of
from shoal.stored.home import find_run, shoal_home
from shoal.teams import MERGE, team_options

_OF_A_TEAM = {*MECHANISMS, "gate"}
"""Stored settings hold the team's defaults for these, which must not pass to another team."""
_MERGERS_PROMPTS = ("merger", "conflict", "feedback", "undone", "mend-merge", "common", "task")
_IN_A_MERGE = ("check", "score", MERGER)


def work_on(
    folder: Path, name: str | None, unlanded: bool | None, flags: Flags, as_json: bool, detach: bool, ray: str | None
) -> int:
    if not str(flags.values["goal"] or "").strip():
        raise UsageError("There is no goal.", 'Say what is next, as in shoal continue "add a --verbose flag".')
    earlier = PreviousRun.read(find_run(shoal_home(os.environ), folder, name))
    if earlier.merged_nothing:
        raise UsageError(
            f"Run {earlier.folder.name} did not merge its branch, so it lacks that work.",
            f"Resume it, or use --run {earlier.created.continues}.",
        )
    earlier = earlier if name else earlier.still_current()
    stored = _inherited(earlier)
    config = derived_config(stored, flags, team_options())
    if config.team != stored["team"]:
        config = derived_config(_without(stored, _OF_A_TEAM), flags, team_options())
    warn_of_kept_models(flags, config)
    # Where the branch is checked out, uncommitted work on it counts as it does for any run.
    start = None if resolve(earlier.repo, "HEAD") == earlier.tip else earlier.tip
    config = config if start else settle_uncommitted(config, earlier.repo / earlier.created.subfolder)
    follow_up = continuation(earlier, left_by(earlier, unlanded))
    return _follow(earlier, follow_up, start, config, as_json, detach, ray)


def merge(
    folder: Path, name: str | None, onto: str, squash: bool, flags: Flags, as_json: bool, detach: bool, ray: str | None
) -> int:
    earlier = PreviousRun.read(find_run(shoal_home(os.environ), folder, name))
    while earlier.merged_nothing:
        earlier = earlier.before
    start = target_of(earlier, onto := onto.strip())
    earlier = earlier if name else earlier.still_current(start)
    follow_up, session = merger_of(earlier, onto, start, squash), earlier.origin.session
    stored = _without(_inherited(earlier), _OF_A_TEAM | {"teams", "oracle", "agents", "prompts"})
    fixed = {"team": MERGE.name, "goal": f"Merge {earlier.branch} into {onto}.", "gate": "off"}
    stored |= fixed | {
        "budget": session.budget and min(session.budget, DEFAULT_BUDGET),
        "roles": {"default": _mergers_model(session.config, session.models)},
        "prompts": {key: text for key, text in session.config["prompts"].items() if key in _MERGERS_PROMPTS},
        "resources": {key: needs for key, needs in stored.get("resources", {}).items() if key in _IN_A_MERGE},
    }
    config = derived_config(stored, flags, team_options()).model_copy(update=fixed)
    return _follow(earlier, follow_up, start, config, as_json, detach, ray)


def _inherited(earlier: PreviousRun) -> dict[str, Any]:
    # Leave to take uncommitted files was given for the files of that time.
    stored = _without(without_former_defaults(earlier.origin.session.config), {"include"})
    if stored.get("uncommitted") == "include":
        del stored["uncommitted"]
    if os.environ.get("SHOAL_EVENT") == "ended" and "hooks" in stored:
        # An `on_end` hook has started this run, and would start another at its end, for ever.
        return stored | {"hooks": _without(stored["hooks"], {"on_end"})}
    return stored


def _follow(
    earlier: PreviousRun,
    follow_up: FollowUp,
    start: str | None,
    config: Config,
    as_json: bool,
    detach: bool,
    ray: str | None,
) -> int:
    home, folder = earlier.folder.home, earlier.repo / earlier.created.subfolder
    return conduct(
        config, Progress(), lambda session: session.start(home, folder, start, follow_up), as_json, detach, ray
    )


def _mergers_model(config: dict[str, Any], used: dict[str, str]) -> str:
    """As the user named it, since a name under [models] carries an endpoint and a price."""
    roles: dict[str, str] = config["roles"]
    alike = (name for role, name in roles.items() if used.get(role) == used[MERGER])
    return roles.get(MERGER) or roles.get("default") or next(alike, used[MERGER])


def _without(settings: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}
