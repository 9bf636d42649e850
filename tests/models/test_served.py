"""Against servers that answer as llama.cpp, vLLM and Ollama do when asked about their models."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.journal.events import Prompted
from shoal.run.plan import Plan
from shoal.stored.stored_run import read_progress
from shoal.teams import find_team
from tests.support.project import FINISH, bash

LOADING = 503, {"error": {"message": "Loading model", "type": "unavailable_error", "code": 503}}
MISSING = 404, {"error": "not found"}


def llama_cpp(window, slots=2, **can):
    props = {"default_generation_settings": {"n_ctx": window}, "total_slots": slots, "chat_template_caps": can}
    routes = {
        "/v1/models": {"data": [{"id": "m.gguf", "owned_by": "llamacpp", "meta": {"n_ctx_train": 131_072}}]},
        "/props": {"role": "router", "default_generation_settings": {"n_ctx": 0}},
        "/props?model=m": props,
    }
    return lambda path, body: (200, routes[path]) if path in routes else MISSING


def vllm(window):
    cards = [
        {"id": "other", "owned_by": "vllm", "max_model_len": 999_999, "parent": None},
        {"id": "m", "owned_by": "vllm", "max_model_len": window, "parent": None},
        {"id": "lora", "owned_by": "vllm", "max_model_len": None, "parent": "m"},
    ]
    return lambda path, body: (200, {"data": cards}) if path == "/v1/models" else MISSING


def ollama(window, listed_as="m:latest", before=()):
    loaded = [*before]

    def answer(path, body):
        if path == "/api/generate" and body in ({"model": "m"}, {"model": "M:latest"}):
            loaded[:] = [each for each in loaded if each["name"] != listed_as]
            loaded.append({"name": listed_as, "context_length": window})
            return 200, {"done": True, "done_reason": "load"}
        routes = {"/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]}, "/api/ps": {"models": loaded}}
        return (200, routes[path]) if path in routes else MISSING

    return answer


SERVERS = {"llamacpp": llama_cpp, "vllm": vllm, "ollama": ollama}


class Servers:
    def __init__(self, stack):
        self._stack = stack
        self.paths, self.keys, self.told, self.notes = [], set(), [], []

    def serve(self, answer):
        servers = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                servers.paths.append(self.path)
                servers.keys.add(self.headers.get("authorization"))
                data = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, body = answer(self.path, json.loads(data or "null"))
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        http = self._stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        self._stack.callback(http.shutdown)
        return f"http://127.0.0.1:{http.server_port}/v1"

    def closed_port(self):
        held = self._stack.enter_context(socket.socket())
        held.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{held.getsockname()[1]}/v1"

    def ask(self, model, url, outage=30, **table):
        models = {"x": {"id": model, "base_url": url, **table}}
        settings = {"goal": "Go.", "roles": {"default": "x"}, "models": models, "limits": {"outage": outage}}
        plan = Plan(Config.model_validate(settings), find_team("lead"), {"K": "s3cret", "OPENAI_API_KEY": "usual"})
        self.notes = asyncio.run(plan.ask_servers(self.told.append))
        (spec,) = set(plan.models.values())
        return spec


@pytest.fixture
def servers(monkeypatch):
    monkeypatch.setattr("shoal.models.providers.served.back_off", lambda tries: 0.01)
    with ExitStack() as stack:
        yield Servers(stack)


@pytest.mark.parametrize("behind_openai", [False, True])
@pytest.mark.parametrize("kind", SERVERS)
def test_the_window_is_the_servers_and_the_reply_follows_it(servers, kind, behind_openai):
    spec = servers.ask(f"{'openai' if behind_openai else kind}:m", servers.serve(SERVERS[kind](12_000)))
    assert (spec.context, spec.max_output) == (12_000, 3000)
    assert len(servers.notes) == 1 and "window of 12,000 tokens" in servers.notes[0]
    assert servers.paths.count("/v1/models") == 1 and servers.keys == {None}


@pytest.mark.parametrize(
    ("kind", "remedy"), [("llamacpp", "-c 32768"), ("vllm", "--max-model-len"), ("ollama", "OLLAMA_CONTEXT_LENGTH")]
)
def test_a_window_too_small_to_work_in_is_refused_with_that_servers_remedy(servers, kind, remedy):
    url = servers.serve(SERVERS[kind](4096))
    with pytest.raises(UsageError, match=f"only 4,096 tokens.*{remedy}"):
        servers.ask("openai:m", url)
    assert servers.ask("openai:m", url, mode="files").context == 4096


def test_what_the_user_gave_stands(servers):
    url = servers.serve(llama_cpp(16_000, slots=3))
    assert servers.ask("llamacpp:m", url, context=50_000).context == 50_000
    spec = servers.ask("llamacpp:m", url, max_output=100, concurrency=7)
    assert (spec.context, spec.max_output, spec.concurrency) == (16_000, 100, 7)
    assert servers.ask("llamacpp:m", url).concurrency == 3
    with pytest.raises(UsageError, match="max_output of 16,000 fills"):
        servers.ask("llamacpp:m", url, max_output=16_000)


@pytest.mark.parametrize(
    ("tools", "calls", "mode"), [(True, True, "tools"), (True, False, "commands"), (False, True, "commands")]
)
def test_a_template_without_tool_calls_gets_fenced_commands(servers, tools, calls, mode):
    url = servers.serve(llama_cpp(9000, supports_tools=tools, supports_tool_calls=calls))
    assert servers.ask("llamacpp:m", url).mode == mode
    assert ("has no tool calls" in servers.notes[-1]) == (mode == "commands")
    assert servers.ask("llamacpp:m", url, mode="files").mode == "files"


@pytest.mark.parametrize("provider", ["llamacpp", "openai"])
def test_slots_and_template_are_detected_although_a_context_is_given(servers, provider):
    url = servers.serve(llama_cpp(16_000, slots=3, supports_tools=False))
    spec = servers.ask(f"{provider}:m", url, context=50_000)
    assert (spec.context, spec.concurrency, spec.mode) == (50_000, 3, "commands")


def test_a_context_above_ollamas_window_is_not_believed_since_ollama_would_cut_requests(servers):
    assert servers.ask("ollama:m", servers.serve(ollama(9000)), context=64_000).context == 9000
    url = servers.serve(ollama(4096))
    assert servers.ask("ollama:m", url, context=4000).context == 4000
    with pytest.raises(UsageError, match="OLLAMA_CONTEXT_LENGTH"):
        servers.ask("ollama:m", url, context=64_000)


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        ("vllm:lora", vllm(9000)),
        ("ollama:M:latest", ollama(9000, before=[{"name": "embed:latest", "context_length": 512}])),
        ("ollama:m", ollama(9000, before=[{"name": "m:latest", "context_length": 100_000}])),
        ("ollama:m", ollama(9000, listed_as="original:latest")),
    ],
)
def test_the_window_is_that_of_the_model_which_will_answer(servers, model, answer):
    assert servers.ask(model, servers.serve(answer)).context == 9000


@pytest.mark.parametrize("provider", ["llamacpp", "openai"])
def test_a_server_that_is_loading_is_waited_for(servers, provider):
    ready = llama_cpp(9000)
    url = servers.serve(lambda *request: LOADING if len(servers.paths) < 4 else ready(*request))
    assert servers.ask(f"{provider}:m", url).context == 9000
    assert len(servers.told) == 1 and "Loading model" in servers.told[0]


def test_a_server_that_never_gets_ready_is_refused_without_its_key_being_shown(servers):
    with pytest.raises(UsageError, match=r"not ready within 0\.05 s.*correct base_url"):
        servers.ask("ollama:m", servers.closed_port(), outage=0.05)
    with pytest.raises(UsageError, match=r"not ready.*no route for \[key\]"):
        servers.ask("vllm:m", servers.serve(lambda *_: (502, {"error": "no route for s3cret"})), 0.05, api_key_env="K")
    assert servers.keys == {"Bearer s3cret"}


def test_a_model_that_fails_to_load_is_refused_at_once(servers):
    usual, crash = ollama(9000), (500, {"error": "llama runner process has terminated"})
    with pytest.raises(UsageError, match=r"cannot load.*runner process has terminated"):
        servers.ask("openai:m", servers.serve(lambda path, body: crash if body else usual(path, body)))
    assert servers.paths.count("/api/generate") == 1


@pytest.mark.parametrize(
    "answer",
    [
        (401, {"error": "bad key"}),
        (200, b"<html>\xff"),
        (200, []),
        (200, {"data": None}),
        (200, {"data": [3, {"id": [], "parent": {}}, {"id": "m", "max_model_len": "many"}]}),
        (200, {"data": [{"id": "m", "max_model_len": -1, "owned_by": "llamacpp"}]}),
    ],
)
def test_a_server_that_does_not_say_keeps_the_assumed_window_with_a_note(servers, answer):
    assert servers.ask("vllm:m", servers.serve(lambda *_: answer)).context == 32_000
    assert "assumes 32,000 tokens" in servers.notes[0]


@pytest.mark.parametrize("model", ["ollama:unknown", "ollama:big:120b-cloud"])
def test_a_model_that_ollama_does_not_load_gets_no_other_models_window(servers, model):
    url = servers.serve(ollama(9000, before=[{"name": "embed:latest", "context_length": 512}]))
    assert servers.ask(model, url).context == 32_000


def test_any_other_server_behind_openai_gets_one_request_and_is_not_waited_for(servers):
    for answer in (200, {"data": [{"id": "m", "owned_by": "us"}]}), (503, {"error": "busy"}):
        servers.paths.clear()
        assert servers.ask("openai:m", servers.serve(lambda *_, answer=answer: answer)).context == 128_000
        assert servers.paths == ["/v1/models"]
    assert servers.ask("openai:m", servers.closed_port()).context == 128_000
    assert not servers.told and not servers.notes


def run(project, window, worker):
    with project.commit({"a": ""}).serving(window, worker=worker) as server:
        server.pages["/v1/models"] = {"data": [{"id": "worker", "max_model_len": window}]}
        project.conduct(project.session(server))
    return project.outcome(server)


@pytest.mark.slow
def test_a_run_compacts_within_the_window_and_never_overflows_it(project):
    todo = [bash(f"seq {n}000 {n}999") for n in range(1, 9)]

    def worker(turn):
        return todo.pop() if todo else FINISH

    outcome = run(project, 8192, worker)
    assert not todo and any(event.fresh for event in outcome.events(Prompted))
    assert "window of 8,192 tokens" in outcome.notes()


def test_a_resumed_run_waits_for_its_server_only_as_long_as_its_time_left(project, servers):
    project.commit({}).run(worker=lambda turn: FINISH, limits={"tokens": 1})
    worked = read_progress(project.runs()[-1]).elapsed
    assert worked >= 0.01
    model = {"id": "vllm:m", "base_url": servers.closed_port()}
    with pytest.raises(UsageError, match="not ready within 0 s"):
        project.resume(worker=lambda turn: FINISH, model=model, time=worked)


def test_a_refusal_leaves_no_run_behind(project):
    with pytest.raises(UsageError, match="only 4,096"):
        run(project, 4096, lambda turn: FINISH)
    assert not project.runs()
