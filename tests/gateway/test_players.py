import pytest

from shoal.core.errors import UsageError
from tests.gateway.rig import player

KEYS = {"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "o", "GEMINI_API_KEY": "g"}
TABLES = {
    "Cheap": {"id": "vllm:small", "context": 64_000, "max_output": 100},
    "mine": {"id": "codex:Cheap", "max_output": 500},
    "big": {"id": "anthropic:claude-opus-4-8"},
}


@pytest.mark.parametrize(
    ("written", "name", "api", "paid"),
    [
        ("claude", "claude:claude-opus-5-5", "anthropic", True),
        (" Claude : claude-opus-4-8", "claude:claude-opus-4-8", "anthropic", True),
        ("claude:big", "claude:claude-opus-4-8", "anthropic", True),
        ("codex:gpt-x", "codex:gpt-x", "responses", True),
        ("gemini", "gemini-cli:gemini-3.1-pro-preview", "gemini", True),
        ("gemini-cli:g", "gemini-cli:g", "gemini", True),
        ("gemini:g", "gemini:g", "gemini", True),
        ("opencode:anthropic:c", "opencode:c", "anthropic", True),
        ("opencode:Cheap", "opencode:small", "chat", False),
        ("mine", "codex:small", "responses", False),
    ],
)
def test_the_forms_of_a_name(written, name, api, paid):
    spec = player(written, TABLES, KEYS)
    assert (spec.id, spec.api, spec.paid, bool(spec.program)) == (name, api, paid, written != "gemini:g")


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_each_default_model_has_a_price_and_under_a_login_the_program_chooses(name):
    assert player(name, environ=KEYS).price_table
    assert player(name, login=True).name == ""


def test_tables():
    spec = player("mine", TABLES)
    assert (spec.context, spec.max_output) == (64_000, 500)
    assert player("claude", {"claude": TABLES["big"]}, KEYS).program is None


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("opencode", "needs a model"),
        ("claude:openai:gpt-5", "cannot use openai:gpt-5"),
        ("claude:mine", "names a program"),
        ("claude:sonnet", "short name"),
    ],
)
def test_names_that_cannot_work(written, words):
    with pytest.raises(UsageError, match=words):
        player(written, TABLES, KEYS)


def test_a_login_needs_no_key_and_brings_no_cap():
    spec = player("claude:big", TABLES, login=True, budget=5)
    assert (spec.name, spec.priced, spec.paid) == ("claude-opus-4-8", True, False)
    assert not player("codex", login=True).paid
    with pytest.raises(UsageError, match="reports no dollars"):
        player("codex", login=True, budget=5)
