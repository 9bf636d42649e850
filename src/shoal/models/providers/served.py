"""Asking a self-hosted server for the window that it really serves, which is often far below the model's own."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import httpx2

from shoal.core.errors import UsageError
from shoal.core.text import counted, one_line
from shoal.models.catalog import ModelSpec
from shoal.models.pacing.limiter import back_off
from shoal.models.providers.connections import Connections
from shoal.models.providers.table import SELF_HOSTED
from shoal.models.wire_formats.failures import message_in

_LEAST_TOKENS = 8000
"""The least window. In less, the prompt, the tools and a reply leave no room for a file."""
_LEAST_TOKENS_FOR_FILES = 2000
_LISTING_SECONDS = 10.0
_LONGEST_BETWEEN_TRIES = 5.0

_LLAMA_CPP = "Start llama-server with -c 32768 or more for each of its slots (-np)."
_VLLM = "Start the server with --max-model-len 32768 or more."
_OLLAMA = "Start Ollama with OLLAMA_CONTEXT_LENGTH=32768 or more, or give the model a num_ctx in a Modelfile."


class _Served(NamedTuple):
    window: int
    remedy: str
    """How to make the window larger."""
    slots: int | None = None
    has_tools: bool = True
    cuts_requests: bool = False
    """It cuts a long request without an error, so a larger `context` in the config is not believed."""


class _NotReadyError(Exception):
    """The server is down, or is still loading its model."""


async def as_served(
    specs: Mapping[str, ModelSpec], longest_wait: float, tell: Callable[[str], None]
) -> tuple[dict[str, ModelSpec], list[str]]:
    """These specs with their servers' windows, and notes for the user. `tell` hears of a wait for a server."""
    answers: dict[tuple[str, str], _Served | None] = {}
    fitted, notes = {}, []
    # One at a time, because Ollama may unload one model to load the next.
    for role, spec in specs.items():
        if (key := (spec.base_url, spec.name)) not in answers:
            answers[key] = await _ask_when_ready(spec, longest_wait, tell)
        if served := answers[key]:
            fitted[role] = spec = _fit(spec, served)
            at_once = f", and takes {counted(served.slots, 'call')} at once" if served.slots else ""
            notes.append(f"{spec.id} is served with a window of {served.window:,} tokens{at_once}.")
            if spec.mode != specs[role].mode:
                notes.append(f'The chat template of {spec.id} has no tool calls, so its mode is "commands".')
        elif spec.provider in SELF_HOSTED and not spec.context_given:
            notes.append(
                f"The server of {spec.id} did not give its window, so Shoal assumes {spec.context:,} tokens. "
                "Set context under [models.NAME] if that is wrong."
            )
    return fitted, list(dict.fromkeys(notes))


def _fit(spec: ModelSpec, served: _Served) -> ModelSpec:
    # Further calls would wait unanswered in the server's queue, until their deadline.
    spec = replace(spec, concurrency=spec.concurrency or served.slots)
    if spec.mode == "tools" and not (served.has_tools or spec.program):
        spec = replace(spec, mode="commands")
    if spec.context_given and (spec.context <= served.window or not served.cuts_requests):
        return spec
    problem = f"{spec.id} is served with a window of only {served.window:,} tokens"
    if served.window < (least := _LEAST_TOKENS_FOR_FILES if spec.mode == "files" else _LEAST_TOKENS):
        raise UsageError(f"{problem}, and an agent needs at least {least:,}.", served.remedy)
    if spec.max_output_given and spec.max_output >= served.window:
        raise UsageError(
            f"{problem}, which its max_output of {spec.max_output:,} fills.", "Lower or remove max_output."
        )
    return spec.with_context(served.window)


async def _ask_when_ready(spec: ModelSpec, longest_wait: float, tell: Callable[[str], None]) -> _Served | None:
    end, tries = time.monotonic() + longest_wait, 0
    async with Connections(spec) as http:
        while True:
            try:
                return await _Server(spec, http).ask()
            except _NotReadyError as error:
                detail = one_line(spec.redact(str(error)), 300)
            if (left := end - time.monotonic()) <= 0:
                raise UsageError(
                    f"The server of {spec.id} at {spec.base_url} was not ready within {longest_wait:g} s ({detail}).",
                    "Start it, or correct base_url. To wait longer, set limits.outage.",
                )
            if not tries:
                tell(f"Waiting for the server of {spec.id} at {spec.base_url} ({detail}).")
            tries += 1
            await asyncio.sleep(min(back_off(tries), _LONGEST_BETWEEN_TRIES, left))


class _Server:
    """The questions to one server. Its list of models shows its kind, so that it is sent no path that it lacks."""

    def __init__(self, spec: ModelSpec, http: httpx2.AsyncClient) -> None:
        self._spec, self._http = spec, http
        self._root = spec.base_url.removesuffix("/v1")
        self._is_self_hosted = spec.provider in SELF_HOSTED  # Behind `openai` it may be anything.

    async def ask(self) -> _Served | None:
        name = self._spec.name
        cards = _tables(await self._request(f"{self._spec.base_url}/models", _LISTING_SECONDS), "data")
        by_id = {str(card.get("id")): card for card in cards}
        card = by_id.get(name, {})
        # A LoRA adapter has the window of its parent.
        if window := _count(by_id.get(str(card.get("parent")), card), "max_model_len"):
            return _Served(window, _VLLM)
        if any(card.get("owned_by") == "llamacpp" for card in cards):
            return await self._ask_llama_cpp()
        # Each of Ollama's names has a tag. Its cloud models are never loaded, and have their whole window.
        if by_id and all(":" in each for each in by_id) and not name.endswith((":cloud", "-cloud")):
            return await self._ask_ollama()
        return None

    async def _ask_llama_cpp(self) -> _Served | None:
        self._is_self_hosted = True
        # A server of several models loads the one that is named. A server of one ignores the name.
        props = await self._request(f"{self._root}/props", self._spec.timeout, params={"model": self._spec.name})
        window = _count(props.get("default_generation_settings"), "n_ctx")
        # The server drops, without a word, the tools or the calls that its template has no place for.
        can = props.get("chat_template_caps")
        lacks = isinstance(can, dict) and False in (can.get("supports_tools"), can.get("supports_tool_calls"))
        return _Served(window, _LLAMA_CPP, _count(props, "total_slots"), has_tools=not lacks) if window else None

    async def _ask_ollama(self) -> _Served | None:
        if "models" not in await self._request(f"{self._root}/api/ps", _LISTING_SECONDS):
            return None
        self._is_self_hosted = True
        # The window is chosen when the model is loaded, which a request with no prompt does. It is sent even for a
        # model that is loaded, since another client may have asked for a window that Shoal's calls would not get.
        name = self._spec.name
        if not await self._request(f"{self._root}/api/generate", self._spec.timeout, json={"model": name}):
            return None
        loaded = _tables(await self._request(f"{self._root}/api/ps", _LISTING_SECONDS), "models")
        named = [each for each in loaded if str(each.get("name")).lower() in (name.lower(), f"{name.lower()}:latest")]
        # A copy of a model is listed under the name that loaded it first. The one used last comes first.
        window = _count(next(iter(named or loaded), None), "context_length")
        return _Served(window, _OLLAMA, cuts_requests=True) if window else None

    async def _request(self, url: str, seconds: float, **parts: Any) -> dict[str, Any]:
        """The answer, which is empty if the server refuses. The first call reports a wrong key or name."""
        headers = {"authorization": f"Bearer {self._spec.key}"} if self._spec.key else {}
        try:
            async with asyncio.timeout(min(seconds, self._spec.timeout)):
                response = await self._http.request("POST" if "json" in parts else "GET", url, headers=headers, **parts)
        except (httpx2.HTTPError, TimeoutError) as error:
            if self._is_self_hosted:
                raise _NotReadyError(str(error) or "no answer") from None
            return {}
        try:
            body = response.json()
        except ValueError:
            body = None
        said = message_in(body)
        if response.status_code == 500 and self._is_self_hosted:
            raise UsageError(
                f"The server cannot load {self._spec.id} ({one_line(self._spec.redact(said or 'HTTP 500'), 300)}).",
                "See the server's log. If memory is short, use a smaller model or window.",
            )
        if response.status_code in (502, 503, 504) and (self._is_self_hosted or said == "Loading model"):
            raise _NotReadyError(said or f"HTTP {response.status_code}")
        return body if response.is_success and isinstance(body, dict) else {}


def _tables(body: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = body.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _count(table: object, key: str) -> int | None:
    value = table.get(key) if isinstance(table, dict) else None
    return value if isinstance(value, int) and value > 0 else None
