"""Codex, through `codex exec`."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from shoal.core.conversation import Usage
from shoal.programs.drivers.base import GATEWAY, SERVER, Driver, Launch, LaunchEnvironment, json_lines
from shoal.programs.drivers.output_events import Began, Called, Failed, OutputEvent, Returned, Said, Used

_FOREVER_SECONDS = 365 * 86400
_OPTIONS = ("exec", "--json", "--skip-git-repo-check", "{model_arguments}")
_SPENT = re.compile(r"hit your usage limit|out of credits|hit your spend cap", re.IGNORECASE)
_RESET = re.compile(r"try again at (?:(\w+ \d+)\w*, (\d+) )?(\d+:\d+ [AP]M)", re.IGNORECASE)

_SETTINGS = """\
approval_policy = "never"
sandbox_mode = "danger-full-access"
allow_login_shell = false
web_search = "disabled"
check_for_update_on_startup = false
cli_auth_credentials_store = "file"
analytics.enabled = false
feedback.enabled = false
agents.enabled = false
features.apps = false
features.plugins = false
features.goals = false
features.image_generation = false
features.shell_snapshot = false
features.daemon_auto_start = false
features.unbounded_connection_retries = false
"""
# The gateway retries, and holds a reply back until it is whole or a pause is over.
_THROUGH_GATEWAY = """\
model_provider = "shoal"
model_context_window = {launch.context}
model_auto_compact_token_limit = {room}
[model_providers.shoal]
name = "Shoal"
base_url = "{gateway}/v1"
env_key = "SHOAL_GATEWAY_KEY"
request_max_retries = 1
stream_max_retries = 1
stream_idle_timeout_ms = {forever}000
"""
# Newer models would otherwise call these tools from scripts, and pay for a request each time they polled one.
_TEAM = """\
[mcp_servers.{server}]
command = {command}
args = {args}
required = true
default_tools_approval_mode = "approve"
omit_tools_from = ["deferred", "code_mode"]
supports_parallel_tool_calls = true
startup_timeout_sec = 300
tool_timeout_sec = {forever}
"""


def _environment(launch: Launch) -> LaunchEnvironment:
    command, args = (json.dumps(value, ensure_ascii=False) for value in (launch.tools[0], launch.tools[1:]))
    room = (launch.context - launch.max_output) * 9 // 10
    settings = (_SETTINGS + (_THROUGH_GATEWAY if launch.api else "") + _TEAM).format(
        launch=launch, room=room, gateway=GATEWAY, forever=_FOREVER_SECONDS, server=SERVER, command=command, args=args
    )
    # It does not set up its `apply_patch` command if its home is below TMPDIR.
    env = {"CODEX_HOME": f"{launch.home}/.codex", "TMPDIR": f"{launch.folder}/tmp"}
    files = {f"{launch.home}/.codex/config.toml": settings, f"{launch.folder}/tmp/.keep": ""}
    return LaunchEnvironment(env | ({"SHOAL_GATEWAY_KEY": launch.key} if launch.api else {}), files)


def _read(line: dict[str, Any]) -> Iterator[OutputEvent]:
    match line:
        case {"type": "thread.started"}:
            yield Began(line["thread_id"])
        case {"type": "item.started", "item": {"type": "command_execution"} as item}:
            yield Called(item["id"], "shell", json.dumps({"command": item["command"]}))
        case {"type": "item.completed", "item": {"type": "command_execution"} as item}:
            yield Returned(item["id"], item["aggregated_output"], item["status"] != "completed")
        case {"type": "item.completed", "item": {"type": "file_change"} as item}:
            yield Called(item["id"], "apply_patch", json.dumps({"changes": item["changes"]}))
            yield Returned(item["id"], item["status"], item["status"] != "completed")
        case {"type": "item.started", "item": {"type": "mcp_tool_call"} as item}:
            yield Called(item["id"], f"{item['server']}.{item['tool']}", json.dumps(item["arguments"]))
        case {"type": "item.completed", "item": {"type": "agent_message", "text": text}}:
            yield Said(text)
        case {"type": "turn.completed", "usage": tokens}:
            cached = tokens["cached_input_tokens"], tokens.get("cache_write_input_tokens", 0)
            yield Used(Usage(tokens["input_tokens"], tokens["output_tokens"], *cached), usage_is_total=True)
        case {"type": "turn.failed", "error": {"message": text}}:  # A line of the type `error` may be only a retry.
            yield Failed(text, True, _reset_time(text)) if _SPENT.search(text) else Failed(text)


def _reset_time(text: str) -> float | None:
    """The reset in a message, which is in local time, cut to the minute, and has no date if it is today."""
    if found := _RESET.search(text):
        day = f"{found[1]} {found[2]}" if found[1] else f"{date.today():%b %d %Y}"
        with suppress(ValueError):
            return datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p").timestamp() + 60
    return None


CODEX = Driver(
    command=("codex",),
    arguments=(*_OPTIONS, "-"),
    resume_arguments=(*_OPTIONS, "resume", "{conversation}", "-"),
    model_arguments=("--model", "{model}"),
    environment=_environment,
    talk=json_lines(lambda: _read),
    provider="openai",
    default_model="gpt-6.2-sol",
    apis=("responses",),
    package="@openai/codex",
    tested=("0.177.3",),
    login_files=(".codex/auth.json",),
    login_hosts=("chatgpt.com", "auth.openai.com"),
)
