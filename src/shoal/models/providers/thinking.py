"""The levels of thinking that a model offers, and the settings that ask for one.

pydantic-ai's profiles know them. They are slow to import, so that waits until a level is asked about.
"""

import re
from typing import Any, get_args

from shoal.config.schema.run import Thinking
from shoal.models.catalog import LOCAL, ModelSpec
from shoal.models.providers.families import bare, family, thinks

_SCALE: tuple[Thinking, ...] = tuple(level for level in get_args(Thinking) if level != "on")
_THINKS_BY_BUDGET = r"claude-(3|\w+-4(?!-[6-9]))"


def level_in_effect(spec: ModelSpec) -> Thinking | None:
    """The level asked for, or the nearest that the model has. None leaves the matter to the server."""
    asked = spec.thinking
    if asked is None or spec.program or spec.provider == LOCAL or thinks(spec.name) is False:
        return None
    if asked == "on" or asked in (levels := _offered(spec)):
        return asked
    return _nearest(asked, levels)


def remarks(spec: ModelSpec) -> list[str]:
    """What the user should hear at the start about a model's settings."""
    level, said = level_in_effect(spec), list(spec.notes)
    if spec.thinking and not level and (spec.program or spec.thinking != "off"):
        said.append(f"Shoal cannot set how {spec.id} thinks, so thinking = {spec.thinking} has no effect on it.")
    elif level and level != spec.thinking:
        levels = ", ".join(_offered(spec))
        said.append(f"{spec.id} has no thinking level {spec.thinking}, so it uses {level}. Its levels: {levels}.")
    return said


def thinking_settings(spec: ModelSpec) -> dict[str, Any]:
    """The settings for the level. pydantic-ai changes its `thinking` for an unknown model, so some use other keys."""
    level = level_in_effect(spec)
    if level is None:
        return {}
    if level == "off":
        return {"thinking": False}
    if spec.api in ("chat", "responses"):
        effort = _nearest("medium", _offered(spec)) if level == "on" else level
        is_routed = spec.provider == "openrouter"
        return {"openrouter_reasoning": {"effort": effort}} if is_routed else {"openai_reasoning_effort": effort}
    if spec.api == "anthropic" and family(spec.name) == "claude" and not _claude_is_known(bare(spec.name)):
        adaptive = {"anthropic_thinking": {"type": "adaptive", "display": "summarized"}}
        return adaptive if level == "on" else adaptive | {"anthropic_effort": level}
    return {"thinking": True if level == "on" else level}


def _nearest(asked: Thinking, levels: list[Thinking]) -> Thinking:
    """The nearest level other than off, or the lower of two that are as near."""
    active = (level for level in levels if level != "off")
    return min(active, key=lambda level: abs(_SCALE.index(level) - _SCALE.index(asked)))


def _offered(spec: ModelSpec) -> list[Thinking]:
    name = bare(spec.name)
    match family(name):
        case "claude":
            lacks = _claude_lacks(name)
        case "gpt":
            lacks = _gpt_lacks(name) | ({"max"} if spec.api == "chat" and spec.provider != "openrouter" else set())
        case "gemini":
            # The Gemini API now answers for this model with one that always thinks.
            lacks = _gemini_lacks(name) | ({"off"} if spec.id == "gemini:gemini-2.5-flash" else set())
        case _:
            lacks = set()
    return [level for level in _SCALE if level not in lacks]


def _claude_profile(name: str) -> dict[str, Any]:
    from pydantic_ai.profiles.anthropic import anthropic_model_profile

    return dict(anthropic_model_profile(name) or {})


def _claude_is_known(name: str) -> bool:
    return bool(re.match(_THINKS_BY_BUDGET, name) or _claude_profile(name)["anthropic_supports_adaptive_thinking"])


def _claude_lacks(name: str) -> set[str]:
    if re.match(_THINKS_BY_BUDGET, name):
        return {"max"}
    if not _claude_is_known(name):
        return {"off", "minimal"}
    profile = _claude_profile(name)
    has = {"off": not profile["thinking_always_enabled"], "xhigh": profile["anthropic_supports_xhigh_effort"]}
    return {"minimal", *(level for level in has if not has[level])}


def _gpt_lacks(name: str) -> set[str]:
    from pydantic_ai.profiles.openai import openai_model_profile

    profile: dict[str, Any] = dict(openai_model_profile(name))
    if efforts := profile.get("openai_reasoning_efforts"):
        return {level for level in _SCALE if ("none" if level == "off" else level) not in efforts}
    has = {
        "off": profile["openai_supports_reasoning_effort_none"],
        "xhigh": not re.match(r"gpt-5(-|\.1(?!-codex-max))", name),
        "max": not re.match(r"gpt-5(?!\.[6-9])", name),
    }
    return {"minimal", *(level for level in has if not has[level])}


def _gemini_lacks(name: str) -> set[str]:
    from pydantic_ai.profiles.google import GOOGLE_THINKING_LEVELS, google_model_profile

    profile: dict[str, Any] = dict(google_model_profile(name) or {})
    has = {level.lower() for level in profile.get("google_thinking_levels", GOOGLE_THINKING_LEVELS)}
    if not (profile["google_supports_thinking_level"] or profile["thinking_always_enabled"]):
        has.add("off")
    return {level for level in _SCALE if level not in has}
