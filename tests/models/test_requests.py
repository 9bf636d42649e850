"""What a request holds: a shorter output cap, alternating roles, unfinished reasoning and images."""

import asyncio

import pytest

from shoal.core.conversation import Image, Prompt, Request, ToolResult
from shoal.models.providers.adapter import RemoteModel
from shoal.models.providers.message_converter import NOT_SHOWN, SO_FAR
from tests.models.test_adapter import APIS, TOOLS, ask, converse, every_api, in_order, replies, spec_for
from tests.models.test_streams import delta, sse
from tests.support.server import ModelServer, all_thinking, call, garbled

PICTURE = Image("image/png", b"\x89PNG\r\n\x1a\n and so on")
LS = call("bash", command="ls")


def talk(spec, caps, notes=(), images=()):
    """One client's conversation, with a call for each output cap. `notes` follow the task and every result."""

    async def main():
        model, messages = RemoteModel(spec), [Prompt("Go."), *notes]
        for cap in caps:
            reply = await model.complete(Request("Be brief.", tuple(messages), TOOLS, cap))
            messages += [reply, *(ToolResult(c.id, c.name, "ok", images) for c in reply.calls), *notes]
        await model.close()

    asyncio.run(main())


@pytest.mark.parametrize(("api", "name"), [*((api, None) for api in APIS), ("anthropic", "claude-haiku-4-5")])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_shrinking_output_cap_keeps_the_request_and_its_reasoning_valid(api, name):
    with ModelServer(lambda turn: LS, binds=True) as server:
        talk(spec_for(server, api, name, thinking="high", max_output=20_000), [None, 18_000, 9000, 7000, 1280, 900])
    assert [turn.max_output for turn in server.turns] == [20_000, 18_000, 9000, 7000, 1280, 900]
    assert server.rejections == server.prefix_breaks == []
    if name:
        budgets = [turn.body["thinking"].get("budget_tokens") for turn in server.turns]
        assert budgets == [16_384, 16_384, 4096, 4096, 1024, None]


@pytest.mark.parametrize("images", [(), (PICTURE,)])
@pytest.mark.parametrize(("provider", "complaints"), [("llamacpp", 0), ("vllm", 0), ("openai", 1)])
def test_roles_alternate_where_a_template_demands_it(provider, complaints, images):
    with ModelServer(lambda turn: LS + LS, alternate=True) as server:
        spec = spec_for(server, "chat", id=f"{provider}:mistral", images=True)
        talk(spec, [None] * 3, [Prompt("A letter."), Prompt("A warning.")], images)
    assert len(server.headers) == 3 + complaints and not server.prefix_breaks
    assert all("A letter." in turn.last and turn.last.endswith("A warning.") for turn in server.turns)
    assert len(server.turns[-1].images) == 4 * len(images)
    ids = {call["id"] for message in server.turns[-1].body["messages"] for call in message.get("tool_calls") or ()}
    assert len(ids) == 4 and all(len(each) == 9 and each.isalnum() for each in ids)  # As Mistral's templates demand.


@every_api
@pytest.mark.parametrize("sees", [True, False])
def test_images_go_only_to_a_model_that_sees(api, sees):
    with ModelServer(lambda turn: LS + LS, sees=sees) as server:
        talk(spec_for(server, api, images=sees), [None] * 3, [Prompt("A letter.")], (PICTURE,))
    assert server.rejections == server.prefix_breaks == []
    assert server.turns[-1].images == [(PICTURE.media_type, PICTURE.data)] * 4 * sees
    assert (NOT_SHOWN in server.turns[-1].last) != sees


@pytest.mark.parametrize("api", ["anthropic", "responses", "gemini", "openrouter"])
def test_reasoning_that_led_to_no_answer_is_kept(api):
    with in_order(all_thinking(), LS) as server:
        first, *_ = replies(converse(spec_for(server, api, max_output=2000), 3))
    assert (first.text, first.cut_off, first.usage.output) == ("", True, 2000)
    assert server.rejections == server.prefix_breaks == []
    kept = server.turns[-1].messages[1]
    assert "Thought" in kept.text + str(kept.thoughts)


def test_unsigned_reasoning_goes_back_as_text_which_no_template_drops():
    with in_order(
        garbled(sse(delta(reasoning_content="First, "), delta("length", reasoning_content="add.")))
    ) as server:
        spec = spec_for(server, "chat")
        ask(spec, *converse(spec, 1))
    assert server.turns[-1].body["messages"][2] == {"role": "assistant", "content": f"{SO_FAR}\n\nFirst, add."}
