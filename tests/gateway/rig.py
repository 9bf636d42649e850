"""A gateway on loopback with a real Caller behind it, and a plain HTTP client in front."""

import asyncio
import sys
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import httpx2

from shoal.config.schema.run import Config
from shoal.core.errors import ShoalError
from shoal.core.wire import WireReply
from shoal.journal.events import Replied, Reserved, Settled
from shoal.journal.folds.spend import Spend
from shoal.journal.pauses import Pauses
from shoal.journal.writer import Journal
from shoal.models.budget.ledger import Ledger
from shoal.models.caller import Caller
from shoal.models.role_models import resolve_role_model
from shoal.programs.gateway.provider import GatewayState, ProgramProvider
from shoal.programs.gateway.server import serve_gateway
from shoal.run.delivery.outcome import refusal_caveats
from tests.support.server import KEY

DUMMY = "shoal-dummy"
APIS = ("anthropic", "chat", "responses", "gemini")


def player(model, models=None, environ=None, login=False, **settings):
    """No program is started, so any executable stands for each."""
    programs = {
        name: {"command": [sys.executable], "login": login} for name in ("claude", "codex", "gemini-cli", "opencode")
    }
    config = Config(roles={"worker": model}, models=models or {}, programs=programs, network=login, **settings)
    return resolve_role_model(config, "worker", {"TEST_KEY": KEY} | (environ or {}))


def served_by(server, api, **extra):
    name = "maker/scripted" if api == "openrouter" else "scripted"
    return player("opencode:m", {"m": server.model_table(api, name, **{"max_output": 2000} | extra)})


def request(api, text="Hello", stream=False, model="scripted", **extra):
    if api == "gemini":
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/v1beta/models/{model}:{method}", {"contents": [{"role": "user", "parts": [{"text": text}]}]} | extra
    path = {"anthropic": "/v1/messages?beta=true", "chat": "/v1/chat/completions", "responses": "/v1/responses"}[api]
    said = {"input" if api == "responses" else "messages": [{"role": "user", "content": text}]}
    return path, {"model": model, "stream": stream} | said | extra


@asynccontextmanager
async def gateway(folder, spec, usd=None, tokens=None, ceilings=(), outage=60):
    journal, numbers, raised = Journal(folder / "journal"), count(), []
    ledger = Ledger(journal, usd, tokens, False)
    caller = Caller(journal, ledger, {"worker": spec}, outage)
    state = GatewayState(caller.dispatch, Pauses(journal))
    provider, handlers = ProgramProvider(state, spec, "a", "worker", ceilings), []

    async def forward(asked):
        try:
            return await provider.forward(f"a/{next(numbers)}", asked)
        except ShoalError as error:
            raised.append(error)
            return WireReply(599, {}, b"")

    async def serve(reader, writer):
        try:
            await serve_gateway(reader, writer, DUMMY, forward)
        finally:
            writer.close()

    def spend():
        total = Spend()
        for event in journal.events(Reserved, Settled):
            (total.reserve if isinstance(event, Reserved) else total.settle)(event)
        return total

    listener = await asyncio.start_server(
        lambda *ends: handlers.append(asyncio.create_task(serve(*ends))), "127.0.0.1", 0
    )
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    async with httpx2.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30) as http:

        def post(path, body, **headers):
            return http.post(path, json=body, headers={"x-api-key": DUMMY} | headers)

        try:
            yield SimpleNamespace(
                http=http,
                post=post,
                raised=raised,
                spend=spend,
                ledger=ledger,
                journal=journal,
                provider=provider,
                caller=caller,
                handlers=handlers,
            )
        finally:
            listener.close()
            for handler in handlers:
                handler.cancel()
            await asyncio.gather(*handlers, return_exceptions=True)
            await state.close()
            await caller.close()
            await journal.close()


def exchange(folder, spec, *requests, **caps):
    """Sends each in turn."""

    async def main():
        async with gateway(folder, spec, **caps) as rig:
            replies = [await rig.post(*each) for each in requests]
            reserved = list(rig.journal.events(Reserved))
            done = SimpleNamespace(replies=replies, raised=rig.raised, spend=rig.spend(), reserved=reserved)
            await rig.journal.flush()
            done.replied, done.caveats = list(rig.journal.events(Replied)), refusal_caveats(rig.journal)
            return done

    return asyncio.run(main())
