"""Any command that takes a prompt. What it prints is its report."""

import shlex
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator

from shoal.programs.drivers.base import GATEWAY, Driver, Launch, LaunchEnvironment
from shoal.programs.drivers.output_events import OutputEvent, Said

_REPORT_BYTES = 16_000


def usual_variables(launch: Launch) -> LaunchEnvironment:
    """The variables by which the providers' own libraries find an endpoint."""
    env = {"SHOAL_MODEL": launch.model, "SHOAL_MCP_COMMAND": shlex.join(launch.tools)}
    if launch.api == "anthropic":
        env |= {"ANTHROPIC_BASE_URL": GATEWAY, "ANTHROPIC_API_KEY": launch.key}
    elif launch.api == "gemini":
        env |= {"GOOGLE_GEMINI_BASE_URL": GATEWAY, "GEMINI_API_KEY": launch.key}
    elif launch.api:
        env |= {"OPENAI_BASE_URL": f"{GATEWAY}/v1", "OPENAI_API_BASE": f"{GATEWAY}/v1", "OPENAI_API_KEY": launch.key}
    return LaunchEnvironment(env)


async def _talk(launch: Launch, stdout: StreamReader, stdin: StreamWriter) -> AsyncIterator[OutputEvent]:
    ending = b""
    while data := await stdout.read(2**16):
        ending = (ending + data)[-_REPORT_BYTES:]
    if text := ending.decode(errors="replace").strip():
        yield Said(text)


COMMAND = Driver(environment=usual_variables, talk=_talk)
