"""What is asked of a model by default and by role: thinking, the size of a reply, images and a complete price."""

import subprocess
import sys

import pytest
from genai_prices.data_snapshot import get_snapshot
from pydantic_ai.profiles.anthropic import anthropic_model_profile

from shoal.config.loading.settings import Flags, load_config
from shoal.config.schema.run import Config
from shoal.core.conversation import Usage
from shoal.core.errors import UsageError
from shoal.models.providers.families import output_limit
from shoal.models.providers.thinking import level_in_effect, remarks
from shoal.run.plan import Plan
from shoal.teams import find_team, team_options
from tests.models.test_adapter import ask, spec_for
from tests.models.test_catalog import KEYS, resolve
from tests.support.server import ModelServer, say

ADAPTIVE = {"type": "adaptive", "display": "summarized"}


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens, "display": "summarized"}


@pytest.mark.parametrize(
    ("api", "name", "level", "sent"),
    [
        ("anthropic", "claude-opus-5-5", None, [ADAPTIVE]),
        ("anthropic", "claude-opus-5-5", "max", [ADAPTIVE, {"effort": "max"}]),
        ("anthropic", "claude-opus-5-5", "off", [ADAPTIVE, {"effort": "low"}]),
        ("anthropic", "claude-sonnet-4-6", "xhigh", [ADAPTIVE, {"effort": "high"}]),
        ("anthropic", "claude-sonnet-5-5", "off", [{"type": "between_tools"}]),
        ("anthropic", "claude-haiku-4-5", None, [budget(10_000)]),
        ("anthropic", "claude-haiku-4-5", "xhigh", [budget(32_768)]),
        ("anthropic", "claude-opus-9", None, [ADAPTIVE]),
        ("anthropic", "claude-opus-9", "xhigh", [ADAPTIVE, {"effort": "xhigh"}]),
        ("responses", "gpt-5.4", None, ["medium"]),
        ("responses", "gpt-5.4", "off", ["none"]),
        ("responses", "gpt-5", "minimal", ["minimal"]),
        ("responses", "gpt-5-pro", None, ["high"]),
        ("responses", "gpt-6.2-sol", "max", ["max"]),
        ("responses", "gpt-9", "high", ["high"]),
        ("responses", "gpt-4.1", "high", []),
        ("chat", "gpt-5.4", None, []),
        ("chat", "my-model", None, []),
        ("chat", "my-model", "low", ["low"]),
        ("openrouter", "anthropic/claude-opus-4.8", None, ["medium"]),
        ("openrouter", "openai/gpt-5.5", "xhigh", ["xhigh"]),
        ("gemini", "gemini-4-neon", None, [{"include_thoughts": True}]),
        ("gemini", "gemini-4-neon", "minimal", [{"include_thoughts": True, "thinking_level": "LOW"}]),
        ("gemini", "gemini-2.5-flash-lite", "off", [{"thinking_budget": 0}]),
    ],
)
@pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")
def test_the_level_reaches_the_wire(api, name, level, sent):
    with ModelServer(lambda turn: say("Hi.")) as server:
        ask(spec_for(server, api, name, thinking=level))
    body = server.turns[0].body
    found = [body.get("thinking"), body.get("output_config"), body.get("reasoning_effort")]
    found += [body.get("reasoning", {}).get("effort"), body.get("generationConfig", {}).get("thinkingConfig")]
    assert [each for each in found if each] == sent


@pytest.mark.parametrize(
    ("id", "asked", "used"),
    [
        ("anthropic:claude-opus-5-5", "off", "low"),
        ("anthropic:claude-opus-4-8", "minimal", "low"),
        ("openai:gpt-5", "off", "minimal"),
        ("openai:gpt-5.5", "max", "xhigh"),
        ("openai:o3", "xhigh", "high"),
        ("gemini:gemini-4-carbon", "max", "high"),
        ("gemini:gemini-2.5-flash", "off", "minimal"),
    ],
)
def test_a_level_that_the_model_lacks_becomes_the_nearest_and_is_said(id, asked, used):
    spec = resolve(id, thinking=asked)
    assert level_in_effect(spec) == used and f"no thinking level {asked}, so it uses {used}" in remarks(spec)[0]
    assert remarks(resolve(id, thinking=used)) == remarks(resolve(id)) == []


def test_a_model_that_cannot_think_says_so_and_a_temperature_is_kept():
    assert "has no effect" in remarks(resolve("openai:gpt-4.1", thinking="high"))[0]
    assert remarks(resolve("openai:gpt-4.1", thinking="off")) == []
    assert resolve("anthropic:claude-haiku-4-5", temperature=0).thinking is None


def plan(root, *thinking, text=""):
    (root / "shoal.toml").write_text(text)
    flags = Flags(models=["anthropic:claude-opus-5-5"], thinking=thinking)
    return Plan(load_config(root, "", flags, {}, team_options()), find_team("lead"), KEYS)


def test_thinking_goes_by_role(tmp_path):
    def levels(*flags, text=""):
        models = plan(tmp_path, *flags, text=text).models
        return [models[role].thinking for role in ("lead", "worker", "merger")]

    assert levels() == ["on"] * 3
    assert levels("Lead=MAX", "low") == ["max", "low", "low"]
    assert levels("worker=low", text='thinking = "high"') == ["high", "low", "high"]
    assert levels(text='[thinking]\nlead = "xhigh"') == ["xhigh", "on", "on"]
    for flag, message in (("hihg", "xhigh|high"), ("leed=low", "Did you mean lead"), ("lead=", "thinking.lead")):
        with pytest.raises(UsageError, match=message):
            levels(flag)
    with pytest.raises(UsageError, match=r"thinking is under \[roles\]"):
        levels(text='[roles]\nthinking = "high"')


@pytest.mark.parametrize(
    ("id", "config", "tokens"),
    [
        ("anthropic:claude-opus-5-5", {"thinking": "max"}, 64_000),
        ("anthropic:claude-opus-4-1", {"thinking": "xhigh"}, 32_000),
        ("anthropic:claude-3-5-haiku-latest", {}, 8192),
        ("anthropic:claude-opus-9", {}, 32_000),
        ("openai:gpt-4o", {}, 16_384),
        ("openai:gpt-6.2-sol", {}, 32_000),
        ("gemini:gemini-2.0-flash", {}, 8192),
        ("gemini:gemini-4-neon", {}, 32_000),
        ("openrouter:anthropic/claude-3.5-sonnet", {}, 8192),
        ("vllm:Qwen/Qwen3-32B", {"context": 131_072}, 32_000),
        ("vllm:mine", {"context": 131_072, "thinking": "on"}, 32_000),
    ],
)
def test_max_output_follows_the_model(id, config, tokens):
    assert resolve(id, **config).max_output == tokens


def test_max_output_is_never_above_what_the_model_accepts():
    spec = resolve("anthropic:claude-haiku-4-5", max_output=100_000)
    assert spec.max_output == spec.with_context(10**6).max_output == 64_000 and "at most 64,000" in remarks(spec)[0]
    names = [model.id for model in get_snapshot().find_provider("", "anthropic", None).models]
    limits = {name: limit for name in names if (limit := anthropic_model_profile(name)["anthropic_max_output_tokens"])}
    assert len(limits) > 10 and limits == {name: output_limit(name) for name in limits}


def test_which_models_see_images():
    seeing = ["anthropic:claude-opus-5-5", "openai:gpt-4o", "gemini:gemini-4-neon", "openrouter:amazon/nova-2-lite-v1"]
    blind = ["openai:o3-mini", "openai:mine", "ollama:gpt-oss-20b", "openrouter:deepseek/deepseek-r1"]
    assert [id for id in seeing + blind if resolve(id).sees_images] == seeing
    assert resolve("vllm:mine", images=True).sees_images and not resolve(seeing[0], images=False).sees_images


def test_a_model_newer_than_the_price_table():
    with pytest.raises(UsageError, match=r"cache_read = .*cache_write = "):
        Plan(Config(roles={"default": "anthropic:claude-opus-9"}), find_team("solo"), KEYS)
    short = resolve("anthropic:claude-opus-9", price={"input": 4, "output": 20})
    assert short.cost(Usage(10**6, cache_write=10**6)) == 5
    assert ["no cache_read" in remarks(short)[0], "$5 is assumed" in remarks(short)[1]] == [True, True]
    assert len(remarks(resolve("gemini:gemini-9", price={"input": 4, "output": 20}))) == 1
    assert remarks(resolve("openai:gpt-9", price={"input": 4, "output": 20, "cache_read": 1, "cache_write": 4})) == []
    assert remarks(resolve("vllm:mine", price={"input": 4, "output": 20})) == []


def test_a_reported_cost_comes_first():
    assert resolve("anthropic:claude-opus-5-5").cost(Usage(10**6, usd=0.25)) == 0.25
    assert resolve("openai:unlisted").cost(Usage(1, usd=0.0)) == 0


def test_resolving_imports_no_sdk():
    code = """
import sys, shoal.run.plan
from shoal.config.schema.run import ModelConfig
from shoal.models.catalog import resolve_model
environ = {"ANTHROPIC_API_KEY": "k", "AWS_REGION": "r", "GOOGLE_CLOUD_PROJECT": "p"}
for id in "anthropic:claude-opus-5-5", "bedrock:us.anthropic.claude-opus-5-5", "vertex:gemini-4-neon":
    resolve_model(ModelConfig(id=id, thinking="max"), environ)
print({"pydantic_ai", "anthropic", "botocore", "google.auth"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
