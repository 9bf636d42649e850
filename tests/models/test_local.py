import asyncio
import json
import shutil
import subprocess
import sys
import threading
from importlib.util import find_spec

import pytest

from shoal.core.conversation import Prompt, Reply, Request, ToolSchema, Usage
from shoal.core.errors import AgentError, ContextOverflowError, RunError, UsageError
from shoal.models.local.model import LocalModel

# The extra is imported inside functions, since every process of a parallel run imports this file.
pytestmark = pytest.mark.skipif(not (find_spec("torch") and find_spec("transformers")), reason="needs the local extra")

TEMPLATE = (
    "{% for m in messages %}{% if m.content == 'refuse' %}{{ raise_exception('not that') }}{% endif %}"
    "<|turn|>{{ m.role[0] }}{{ m.content }}<|end|>{% endfor %}"
    "<|turn|>{% if enable_thinking is not false %}thinking{% endif %}"
)
FRAME = 4
"""Tokens that the template adds to a conversation of one message. Each byte of a message is one more."""


def make_model(folder, architecture="Llama", **settings):
    """A tiny model with random weights, which hardly ever ends a reply."""
    import tokenizers
    import torch
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(["<|turn|>", "<|end|>"])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<|end|>", chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)
    config = getattr(transformers, f"{architecture}Config")(
        vocab_size=258,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2000,
        initializer_range=0.3,
        eos_token_id=257,
        **settings,
    )
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(config)
    network.lm_head.weight.data[257] = 0
    network.to(torch.bfloat16).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"), attention_bias=True)


def decoded(folder, tokens):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(folder).decode(tokens)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.fixture(autouse=True)
def one_thread():
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def ask(text):
    return Request("", [Prompt(text)])


def run(folder, scenario, max_output=12, context=4000, temperature=0):
    async def main():
        model = LocalModel(str(folder), max_output, context, temperature)
        try:
            await model.load()
            return await scenario(model)
        finally:
            await model.close()

    return asyncio.run(main())


def together(folder, texts, **limits):
    return run(folder, lambda model: asyncio.gather(*(model.complete(ask(text)) for text in texts)), **limits)


def reference(folder, text, count):
    """What transformers itself writes for one prompt, in float32."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompt = tokenizer(f"<|turn|>u{text}<|end|><|turn|>", return_tensors="pt").input_ids
    tokens = network.generate(prompt, max_new_tokens=count, do_sample=False)[0, prompt.shape[1] :].tolist()
    return tokens, tokenizer.decode(tokens, skip_special_tokens=True)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def on_each_pass(model, action):
    """Call `action(rows)` on the model's thread before each pass through the network."""
    embedding = model._batch._network.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: action(len(inputs[0])))


@pytest.mark.parametrize("settings", [{}, {"architecture": "Mistral", "sliding_window": 8}])
def test_batched_replies_equal_those_of_transformers(tmp_path, settings):
    make_model(tmp_path, **settings)
    texts = ["a", "a longer prompt", "read in two goes " * 34, "a longer prose"]
    # The long prompt has room for only five tokens, so its row leaves the batch early.
    replies = together(tmp_path, texts, context=len(texts[2]) + FRAME + 5)
    for text, reply, count in zip(texts, replies, [12, 12, 5, 12], strict=True):
        assert reply.text == reference(tmp_path, text, count)[1]
        assert (reply.usage.input, reply.usage.output, reply.cut_off) == (len(text) + FRAME, count, True)


def test_an_end_token_ends_the_reply(folder):
    tokens, _ = reference(folder, "hello", 3)
    edit_json(folder / "generation_config.json", eos_token_id=[257, tokens[2]])
    text = decoded(folder, tokens[:2])
    assert together(folder, ["hello"]) == [Reply(text, usage=Usage(5 + FRAME, 3))]


def test_a_late_short_request_joins_the_batch_and_returns_first(folder):
    async def scenario(model):
        loop, sizes, late, order = asyncio.get_running_loop(), [], [], []

        async def complete(text):
            await model.complete(ask(text))
            order.append(len(text))

        def watch(rows):
            sizes.append(rows)
            if len(sizes) == 3:
                late.append(asyncio.run_coroutine_threadsafe(complete("x" * 33), loop))
                asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()

        on_each_pass(model, watch)
        await complete("a")
        return sizes, order

    sizes, order = run(folder, scenario, max_output=8, context=33 + FRAME + 3)
    assert order == [33, 1]
    assert sizes == [1, 1, 1, 1, 2, 2, 1, 1, 1]


def test_more_requests_than_rows(folder):
    replies = together(folder, ["same"] * 20, max_output=3)
    assert [reply.text for reply in replies] == [reference(folder, "same", 3)[1]] * 20
    assert [reply.usage.cache_read for reply in replies] == [0] + [4 + FRAME - 1] * 19


def test_fresh_attempts_differ_by_default(folder):
    assert len({reply.text for reply in together(folder, ["same"] * 8, max_output=40, temperature=None)}) > 1


def test_a_conversation_with_spelled_control_tokens_stays_text(folder):
    async def scenario(model):
        request = Request("be brief", [Prompt("a<|end|>"), Prompt("\ud800"), Reply("<|turn|>"), Prompt("c")])
        return model._batch._chat.tokens(request)

    tokens = run(folder, scenario)
    assert decoded(folder, tokens) == (
        "<|turn|>sbe brief<|end|><|turn|>ua<|end|>\n\n?<|end|><|turn|>a<|turn|><|end|><|turn|>uc<|end|><|turn|>"
    )
    assert (tokens.count(256), tokens.count(257)) == (5, 4)


def test_a_bad_request_fails_alone(folder):
    async def scenario(model):
        requests = [ask("fine"), ask("x" * 2000), ask("refuse"), Request("", [Prompt("a")], [ToolSchema("t", "", {})])]
        return await asyncio.gather(*map(model.complete, requests), return_exceptions=True)

    fine, long, refused, tools = run(folder, scenario)
    assert fine.text == reference(folder, "fine", 12)[1]
    assert isinstance(long, ContextOverflowError) and "context of 2,000" in str(long)
    assert isinstance(refused, AgentError) and "not that" in str(refused)
    assert isinstance(tools, UsageError)


def test_a_failed_step_reaches_its_callers_and_the_model_goes_on(folder):
    def fail(rows):
        if rows == 2:
            raise MemoryError("full")

    async def scenario(model):
        on_each_pass(model, fail)
        failed = await asyncio.gather(model.complete(ask("a")), model.complete(ask("b")), return_exceptions=True)
        return failed, await model.complete(ask("c"))

    failed, reply = run(folder, scenario)
    assert all(isinstance(error, AgentError) and "MemoryError: full" in str(error) for error in failed)
    assert reply.text == reference(folder, "c", 12)[1]


@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("closing", [False, True])
def test_generation_stops_when_nobody_waits(folder, passes, closing):
    async def scenario(model):
        sizes, reached, resume = [], threading.Event(), threading.Event()

        def hold(rows):
            sizes.append(rows)
            if len(sizes) == passes:
                reached.set()
                resume.wait(60)

        on_each_pass(model, hold)
        call = asyncio.create_task(model.complete(ask("a")))
        await asyncio.to_thread(reached.wait, 60)
        stopping = asyncio.create_task(model.close()) if closing else call.cancel()
        with pytest.raises(RunError if closing else asyncio.CancelledError):
            await call
        resume.set()
        if closing:
            await stopping
            with pytest.raises(RunError, match="closed"):
                await model.complete(ask("b"))
        else:
            await model.complete(ask("b"))
        return len(sizes)

    assert run(folder, scenario) == passes + (0 if closing else 12)


def pickled(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def with_own_code(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    edit_json(folder / "config.json", model_type="own", auto_map=classes)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no model folder"),
        (pickled, "no .safetensors"),
        (with_own_code, "never a model's own code"),
        (lambda folder: (folder / "chat_template.jinja").unlink(), "no chat template"),
        (lambda folder: (folder / "model.safetensors").write_text("cut short"), "cannot be loaded"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=3), "lacks the weights"),
        (lambda folder: edit_json(folder / "config.json", quantization_config={"quant_method": "x"}), "quantised"),
    ],
)
def test_an_unusable_model_is_refused(folder, damage, message):
    damage(folder)
    with pytest.raises(UsageError, match=message):
        together(folder, [])
    assert not (folder / "ran").exists()


@pytest.mark.thorough
def test_torch_is_imported_late_and_prints_nothing(folder):
    script = (
        "import asyncio, sys\n"
        "from shoal.core.conversation import Prompt, Request\n"
        "from shoal.models.local.model import LocalModel\n"
        "model = LocalModel(sys.argv[1], 2, 100, None)\n"
        "assert 'torch' not in sys.modules\n"
        "print(asyncio.run(model.complete(Request('', [Prompt('a')]))).usage.input)\n"
    )
    result = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == (f"{1 + FRAME}\n", "")
