import re
from types import MappingProxyType
from typing import Literal, NamedTuple

StopKind = Literal["filtered", "recited", "malformed", "failed"]

_REASONS: MappingProxyType[StopKind, str] = MappingProxyType(
    {
        "malformed": r"malformed_\w+|unexpected_tool_call|too_many_tool_calls",
        "recited": r"recitation",
        "filtered": r"refusal|content_filter|sensitive|(image_)?(safety|prohibited_content|other)|blocklist|spii"
        r"|language|model_armor|escalation|pup_limited_disabled",
        "failed": r"error|failed|cancelled|abort|insufficient_system_resource|missing_thought_signature",
    }
)
"""The reasons for a reply's end, in every format. `recited`: it repeated published text. `failed`: the provider did."""


class Stop(NamedTuple):
    """A provider's own reason for ending a reply. Nothing in such a reply may be acted on."""

    kind: StopKind
    words: str
    """The provider's reason, and its explanation if it gave one."""


def stop_in(body: object) -> Stop | None:
    """The stop in a whole reply of any format, or None if the model or the output cap ended it."""
    match body:
        case {"promptFeedback": {"blockReason": str(reason)} as feedback}:
            return Stop("filtered", _words(f"prompt blocked, {reason}", feedback.get("blockReasonMessage")))
        case {"candidates": [{"finishReason": reason}, *_]}:
            return _stop(reason)
        case {"stop_reason": reason, "stop_details": dict(details)}:
            return _stop(reason, details.get("category"), details.get("explanation"))
        case {"stop_reason": reason}:
            return _stop(reason)
        case {"choices": [{"message": {"refusal": str(text)}}, *_]} if text:
            return _stop("refusal", text)
        case {"choices": [dict(choice), *_]}:
            # OpenRouter passes on a provider's own reason, and may call the reply finished all the same.
            return _stop(choice.get("native_finish_reason")) or _stop(choice.get("finish_reason"))
        case {"incomplete_details": {"reason": reason}} if _stop(reason):
            return _stop(reason)
        case {"output": list(items), **rest}:
            return next(filter(None, map(_refusal_in, items)), None) or _stop(rest.get("status"))
    return None


def _refusal_in(item: object) -> Stop | None:
    match item:
        case {"content": [*_, {"type": "refusal", "refusal": text}]}:
            return _stop("refusal", text)
    return None


def _stop(reason: object, *notes: object) -> Stop | None:
    kinds = (kind for kind, reasons in _REASONS.items() if re.fullmatch(reasons, str(reason).lower()))
    return next((Stop(kind, _words(reason, *notes)) for kind in kinds), None)


def _words(*parts: object) -> str:
    return ": ".join(str(part) for part in parts if part)
