"""Gemini CLI."""

import json
import re
import time
from collections.abc import Iterator
from typing import Any

from shoal.core.conversation import Usage
from shoal.programs.drivers.base import GATEWAY, LONGEST_MS, SERVER, Driver, Launch, LaunchEnvironment, json_lines
from shoal.programs.drivers.output_events import Began, Called, Failed, OutputEvent, Returned, Said, Used

_ASSUMED_CONTEXT = 2**20
"""It takes a model to have this window, and can be told only at what share of it to compress."""
_LOGIN_HOST = "cloudcode-pa.googleapis.com"
_SPENT = re.compile(r"TerminalQuotaError|exhausted your (daily quota|capacity)|quota will reset after", re.IGNORECASE)
_RESET = re.compile(r"(?:reset after|retry after|retry in) (?=\d)(?:(\d+)h)?(?:(\d+)m(?!s))?(?:(\d+)(?:\.\d+)?s)?")
# With --skip-trust it comes to trust the folder only after it has read its settings, so it leaves out the repository's.
# Its system settings, which would outrank those, count only in a file that root owns.
_ARGUMENTS = (
    *("--output-format", "stream-json", "--approval-mode", "yolo", "--skip-trust"),
    *("--allowed-mcp-server-names", SERVER, "{model_arguments}"),
)


def _environment(launch: Launch) -> LaunchEnvironment:
    reply = {"generateContentConfig": {"maxOutputTokens": launch.max_output}}
    share = min(0.5, 0.8 * (launch.context - launch.max_output) / _ASSUMED_CONTEXT)
    settings = {
        "general": {
            "enableAutoUpdate": False,
            "enableAutoUpdateNotification": False,
            "sessionRetention": {"enabled": False},
        },
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "billing": {"overageStrategy": "never"},
        "advanced": {"ignoreLocalEnv": True},
        "security": {"auth": {"selectedType": "gemini-api-key" if launch.api else "oauth-personal"}},
        "model": {"requestTimeoutMs": LONGEST_MS, "compressionThreshold": share},
        "tools": {
            "exclude": ["google_web_search", "web_fetch"],
            "shell": {"inactivityTimeout": launch.command_seconds, "enableInteractiveShell": False},
        },
        "mcpServers": {
            SERVER: {"command": launch.tools[0], "args": launch.tools[1:], "timeout": LONGEST_MS, "trust": True}
        },
        "modelConfigs": {"customOverrides": [{"match": {"overrideScope": "core"}, "modelConfig": reply}]},
    }
    # Started a second time by itself, it would trust the folder from the first moment.
    env = {"GEMINI_CLI_NO_RELAUNCH": "true", "NO_BROWSER": "true"}
    # It does read the repository's .gemini/.env, for each variable that is not set.
    env |= {"GEMINI_TELEMETRY_ENABLED": "false", "GEMINI_SANDBOX": "false", "GOOGLE_GENAI_USE_VERTEXAI": "false"}
    if launch.api:
        env |= {"GOOGLE_GEMINI_BASE_URL": GATEWAY, "GOOGLE_GENAI_API_VERSION": "v1beta", "GEMINI_API_KEY": launch.key}
    else:
        env["CODE_ASSIST_ENDPOINT"] = f"https://{_LOGIN_HOST}"
    return LaunchEnvironment(env, {f"{launch.home}/.gemini/settings.json": json.dumps(settings)})


class _Reader:
    def __init__(self) -> None:
        self._fragments: list[str] = []

    def __call__(self, line: dict[str, Any]) -> Iterator[OutputEvent]:
        kind = line["type"]
        if kind == "message" and line["role"] == "assistant":
            self._fragments.append(str(line["content"]))
            return
        if self._fragments:
            yield Said("".join(self._fragments))
            self._fragments.clear()
        if kind == "init":
            yield Began(line["session_id"])
        elif kind == "tool_use":
            yield Called(line["tool_id"], line["tool_name"], json.dumps(line.get("parameters") or {}))
        elif kind == "tool_result":
            text = (line.get("error") or {}).get("message") or line.get("output") or ""
            yield Returned(line["tool_id"], text, line.get("status") == "error")
        elif kind == "error":  # Even a warning, such as that of a loop, ends its turn.
            yield Failed(line["message"])
        elif kind == "result":
            if error := line.get("error"):
                yield _failure(error)
            if stats := line.get("stats"):
                yield Used(_usage(stats))


def _usage(stats: dict[str, int]) -> Usage:
    """The usage of this launch alone. Thinking is counted only in the total."""
    read = int(stats["input_tokens"])
    written = max(int(stats["output_tokens"]), int(stats.get("total_tokens", 0)) - read)
    return Usage(read, written, int(stats.get("cached", 0)))


def _failure(error: dict[str, Any]) -> Failed:
    text = str(error.get("message"))
    if not _SPENT.search(f"{error.get('type')} {text}"):
        return Failed(text)
    if not (reset := _RESET.search(text)):
        return Failed(text, is_spent=True)
    hours, minutes, seconds = (int(part or 0) for part in reset.groups())
    return Failed(text, is_spent=True, until=time.time() + 3600 * hours + 60 * minutes + seconds)


GEMINI = Driver(
    command=("gemini",),
    arguments=_ARGUMENTS,
    resume_arguments=(*_ARGUMENTS, "--resume", "{conversation}"),
    model_arguments=("--model", "{model}"),
    environment=_environment,
    talk=json_lines(_Reader),
    provider="gemini",
    default_model="gemini-3.1-pro-preview",
    apis=("gemini",),
    package="@google/gemini-cli",
    tested=("0.72.0",),
    login_files=(".gemini/oauth_creds.json", ".gemini/google_accounts.json"),
    login_env=("GOOGLE_CLOUD_PROJECT",),
    login_hosts=(_LOGIN_HOST, "oauth2.googleapis.com", "www.googleapis.com"),
)
