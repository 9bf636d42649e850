"""OpenCode."""

import json
import re
import time
from collections.abc import Iterator
from types import MappingProxyType
from typing import Any

from shoal.core.conversation import Usage
from shoal.programs.drivers.base import GATEWAY, LONGEST_MS, SERVER, Driver, Launch, LaunchEnvironment, json_lines
from shoal.programs.drivers.output_events import Began, Called, Failed, OutputEvent, Returned, Said, Used

_LIBRARIES = MappingProxyType(
    {
        "anthropic": ("@ai-sdk/anthropic", "/v1"),
        "responses": ("@ai-sdk/openai", "/v1"),
        "chat": ("@ai-sdk/openai-compatible", "/v1"),
        "gemini": ("@ai-sdk/google", "/v1beta"),
    }
)
"""For each wire format, the library that is built into it, and the path that the library's address ends with."""
_SWITCHED_OFF = ("PROJECT_CONFIG", "AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD")
_SPENT = re.compile(r"UsageLimitError|usage_limit_reached|usage limit|insufficient_quota", re.IGNORECASE)
_RESETS_AT = re.compile(r'"resets_at":\s*(\d{10})\b')
_ARGUMENTS = ("run", "--pure", "--format", "json", "--title", "Shoal")  # Given no title, it pays a model for one.


def _environment(launch: Launch) -> LaunchEnvironment:
    denied = ["websearch", "webfetch", "question"]
    if not launch.api:
        denied.append("task")  # It does not report what its subagents use.
    settings = {
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
        "lsp": False,
        "formatter": False,
        "permission": {"*": "allow"} | dict.fromkeys(denied, "deny"),
        "mcp": {SERVER: {"type": "local", "command": launch.tools, "timeout": LONGEST_MS}},
        **_model(launch),
    }
    env = {f"OPENCODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF} | {
        "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
        "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX": str(launch.max_output),
        "OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS": str(int(min(launch.command_seconds * 1000, LONGEST_MS))),
        # Whatever the XDG variables say, so that it finds the two files below.
        "OPENCODE_CONFIG_DIR": (folder := f"{launch.home}/.config/opencode"),
    }
    # At each start it fetches its library for plug-ins, unless that seems to be there.
    lock = json.dumps({"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}})
    return LaunchEnvironment(env, {f"{folder}/package-lock.json": lock, f"{folder}/node_modules/.keep": ""})


def _model(launch: Launch) -> dict[str, Any]:
    if not launch.api:  # It writes PROVIDER/MODEL.
        return {"model": re.sub(r"^([^/:]+):", r"\1/", launch.model)} if launch.model else {}
    library, path = _LIBRARIES[launch.api]
    options = {"baseURL": GATEWAY + path, "apiKey": launch.key}
    timeouts = {"timeout": False, "headerTimeout": False, "chunkTimeout": LONGEST_MS}
    models = {launch.model: {"limit": {"context": launch.context, "output": launch.max_output}}}
    return {
        "provider": {SERVER: {"npm": library, "options": options | timeouts, "models": models}},
        "enabled_providers": [SERVER],
        "model": f"{SERVER}/{launch.model}",
        "small_model": f"{SERVER}/{launch.model}",
    }


class _Reader:
    def __init__(self) -> None:
        self._has_begun = False

    def __call__(self, line: dict[str, Any]) -> Iterator[OutputEvent]:
        kind, part = line["type"], line.get("part") or {}
        if not self._has_begun:
            yield Began(line["sessionID"])
            self._has_begun = True
        if kind == "text":
            yield Said(part["text"])
        elif kind == "tool_use":  # Printed only once the call has ended.
            state = part["state"]
            yield Called(part["callID"], part["tool"], json.dumps(state.get("input") or {}))
            yield Returned(part["callID"], state.get("output") or state.get("error") or "", state["status"] == "error")
        elif kind == "step_finish":
            # It gives 0 for a cost that it does not know.
            yield Used(_usage(part["tokens"]), float(part.get("cost") or 0) or None)
        elif kind == "error":
            yield _failure(line["error"])


def _usage(tokens: dict[str, Any]) -> Usage:
    """The usage of a step. OpenCode's input leaves out the cache, and its output leaves out reasoning."""
    read, written = int(tokens["cache"]["read"]), int(tokens["cache"]["write"])
    return Usage(int(tokens["input"]) + read + written, int(tokens["output"] + tokens["reasoning"]), read, written)


def _failure(error: dict[str, Any]) -> Failed:
    data = error.get("data") or {}
    text, body = str(data.get("message") or error.get("name")), str(data.get("responseBody"))
    if not _SPENT.search(f"{text} {body}"):
        return Failed(text)
    if reset := _RESETS_AT.search(body):
        return Failed(text, is_spent=True, until=float(reset[1]))
    wait = str((data.get("responseHeaders") or {}).get("retry-after"))
    return Failed(text, is_spent=True, until=time.time() + int(wait) if wait.isdecimal() else None)


OPENCODE = Driver(
    command=("opencode",),
    arguments=_ARGUMENTS,
    resume_arguments=(*_ARGUMENTS, "--session", "{conversation}"),
    environment=_environment,
    talk=json_lines(_Reader),
    apis=tuple(_LIBRARIES),
    package="opencode-ai",
    tested=("1.19.5",),
    login_files=(".local/share/opencode/auth.json",),
)
