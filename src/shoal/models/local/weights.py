"""Reading a local model from a folder, in the form that runs fastest here without changing its answers."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers

from shoal.core.errors import UsageError
from shoal.core.text import listed, one_line
from shoal.models.local.chat import ChatTokenizer
from shoal.models.local.job import HaltedError, stop_if

_ROWS_A_PACK = 16384


class _HalfLinear(torch.nn.Module):
    """A linear layer that keeps its weights in 16 bits and computes in 32.

    Reading a prompt is bound by arithmetic, which most x86 processors do several times faster in float32 than
    in bfloat16. Writing a reply is bound by memory traffic, which 16-bit weights halve.
    """

    def __init__(self, layer: torch.nn.Linear, halt: threading.Event) -> None:
        super().__init__()
        self.weight = torch.empty(0)  # Some architectures ask a layer's weight for its type.
        self._bias = None if layer.bias is None else layer.bias.detach().float()
        self._packs = []
        # The output layer is huge. In slices it needs little spare memory, and loading can stop in between.
        for rows in torch.split(layer.weight.detach(), _ROWS_A_PACK):
            stop_if(halt)
            self._packs.append(torch.ops.quantized.linear_prepack_fp16(rows.float(), None))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        parts = [torch.ops.quantized.linear_dynamic_fp16(inputs, pack) for pack in self._packs]
        outputs: torch.Tensor = parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)
        return outputs if self._bias is None else outputs + self._bias


def read_model(name: str, folder: Path, halt: threading.Event) -> tuple[transformers.PreTrainedModel, ChatTokenizer]:
    """Load a model from its safetensors. No code that comes with it is run."""
    if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
        raise UsageError(
            f"The model {name} has no config.json or no .safetensors weights.",
            "Choose a model in that format, or serve this one and give its `base_url`.",
        )
    library_log: Any = transformers.logging
    library_log.set_verbosity(library_log.CRITICAL)
    library_log.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
        if not tokenizer.chat_template:
            raise UsageError(f"The model {name} has no chat template.", "Choose its chat or instruct version.")
        stop_if(halt)
        network = _placed(_read_network(name, folder, halt), halt)
    except (UsageError, HaltedError):
        raise
    except Exception as error:  # The libraries have no common class for a damaged or unsupported model.
        raise UsageError(
            f"The model {name} cannot be loaded: {one_line(str(error), 300)}",
            "Shoal runs the text models that transformers knows, and never a model's own code.",
        ) from error
    ends = network.generation_config.eos_token_id
    end_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
    return network, ChatTokenizer(tokenizer, end_tokens)


def _read_network(name: str, folder: Path, halt: threading.Event) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    # A quantised model, or a config that picks its own attention, can make transformers fetch compiled kernels.
    if getattr(config, "quantization_config", None):
        raise UsageError(f"The model {name} is quantised.", "Choose its original, or serve it and give its `base_url`.")
    architecture: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    stop_if(halt)
    loader: Any = transformers.AutoModelForCausalLM
    network, report = loader.from_pretrained(
        folder,
        dtype="auto",
        attn_implementation="sdpa" if architecture._supports_sdpa else "eager",
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:
        raise UsageError(f"The model {name} lacks the weights {listed(sorted(missing), 3)}.", "Download it again.")
    return network


def _placed(network: Any, halt: threading.Event) -> Any:
    """The network on a GPU if there is one, or with packed linear layers on an x86 processor."""
    if gpu := torch.accelerator.current_accelerator(check_available=True):
        return network.to(gpu)
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return network

    def pack(path: str) -> None:
        network.set_submodule(path, _HalfLinear(network.get_submodule(path), halt))

    paths = [path for path, module in network.named_modules() if type(module) is torch.nn.Linear]
    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:
        list(pool.map(pack, reversed(paths)))  # The largest layer comes last, and should start first.
    return network.float()
