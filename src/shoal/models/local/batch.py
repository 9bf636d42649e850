from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from shoal.core.conversation import Reply, Usage
from shoal.core.errors import ContextOverflowError
from shoal.models.local.chat import ChatTokenizer
from shoal.models.local.job import HaltedError, ReplyJob

_MOST_ROWS = 16
_TOKENS_A_READ = 512
_TOKENS_REMEMBERED = 4096
_LEAST_ODDS = 0.05
"""A token is never drawn if it is less likely than this, relative to the likeliest one."""

_State = list[tuple[torch.Tensor, torch.Tensor]]
"""Each layer's attention keys and values, shaped (row, head, column, feature)."""


@dataclass
class _Row:
    job: ReplyJob
    prompt_size: int
    reused: int
    most_output: int
    output: list[int] = field(default_factory=list)

    @property
    def columns(self) -> int:
        """How many tokens the network has read. It has yet to read the newest."""
        return self.prompt_size + len(self.output) - 1


class Batch:
    """Generates several replies at once, as rows that join and leave one by one.

    Each prompt is read alone, so no time goes on padding. Its attention state then joins the batch's, padded on the
    left so that all rows end at the same column.
    Use it from one thread at a time. A step that fails, or is halted, leaves out the jobs that it was for.
    """

    def __init__(
        self, network: PreTrainedModel, chat: ChatTokenizer, max_output: int, context: int, temperature: float
    ) -> None:
        self._network = network
        self._chat = chat
        self._max_output = max_output
        self._context = min(context, getattr(network.config.get_text_config(), "max_position_embeddings", context))
        self._temperature = temperature
        self._random = torch.Generator()
        self._random.seed()
        self._rows: list[_Row] = []
        self._cache: Any = None
        self._remembered: list[tuple[list[int], _State]] = []
        self._working_for: list[ReplyJob] = []
        # A sliding window or a recurrent layer keeps a state that cannot be padded or cut: such rows go one at a time.
        self._can_splice = all(type(layer) is DynamicLayer for layer in DynamicCache(config=network.config).layers)
        for module in network.modules():
            if isinstance(module, torch.nn.ModuleList):
                for layer in module:
                    layer.register_forward_pre_hook(self._stop_if_unwanted)

    @property
    def jobs(self) -> list[ReplyJob]:
        return [row.job for row in self._rows]

    @property
    def has_room(self) -> bool:
        return len(self._rows) < (_MOST_ROWS if self._can_splice else 1)

    @torch.inference_mode()
    def admit(self, job: ReplyJob) -> list[tuple[ReplyJob, Reply]]:
        """Read a prompt and draw the first token of its reply. Returns the reply if that token ends it."""
        self._working_for = [job]
        self._stop_if_unwanted()
        prompt = self._chat.tokens(job.request)
        if len(prompt) >= self._context:
            raise ContextOverflowError(
                f"The prompt has {len(prompt):,} tokens, which leaves no room in a context of {self._context:,}."
            )
        reused, cache = self._recall(prompt)
        for start in range(reused, len(prompt), _TOKENS_A_READ):
            logits, cache = self._forward(cache, input_ids=torch.tensor([prompt[start : start + _TOKENS_A_READ]]))
        self._remember(prompt, cache)
        most = min(job.request.max_output or self._max_output, self._context - len(prompt))
        row = _Row(job, len(prompt), reused, most, self._draw(logits))
        if reply := self._reply(row):
            return [(job, reply)]
        self._cache = _cache_of(_stacked(_state_of(self._cache), _state_of(cache))) if self._rows else cache
        self._rows.append(row)
        return []

    @torch.inference_mode()
    def advance(self) -> list[tuple[ReplyJob, Reply]]:
        """Add one token to every row. Returns the replies that it ends."""
        self._working_for = self.jobs
        rows, cache = self._rows, self._cache
        self._rows, self._cache = [], None
        columns = torch.tensor([[row.columns] for row in rows])
        width = int(columns.max())
        logits, cache = self._forward(
            cache,
            input_ids=torch.tensor([row.output[-1:] for row in rows]),
            position_ids=columns,
            attention_mask=torch.arange(width + 1) >= width - columns,
        )
        for row, token in zip(rows, self._draw(logits), strict=True):
            row.output.append(token)
        replies = {row.job: reply for row in rows if (reply := self._reply(row))}
        kept = [index for index, row in enumerate(rows) if row.job not in replies and not row.job.dropped.is_set()]
        if 0 < len(kept) < len(rows):
            start = -max(rows[index].columns for index in kept)
            cache = _cache_of([(keys[kept, :, start:], values[kept, :, start:]) for keys, values in _state_of(cache)])
        self._rows, self._cache = [rows[index] for index in kept], cache if kept else None
        return list(replies.items())

    def _forward(self, cache: Any, **inputs: torch.Tensor) -> tuple[torch.Tensor, Any]:
        placed = {name: tensor.to(self._network.device) for name, tensor in inputs.items()}
        result = self._network(**placed, cache=cache, use_cache=True, logits_to_keep=1)
        return result.logits[:, -1].float().cpu(), result.cache

    def _stop_if_unwanted(self, *_: object) -> None:
        """Runs before each layer, because reading one prompt can take minutes."""
        if all(job.dropped.is_set() for job in self._working_for):
            raise HaltedError

    def _draw(self, logits: torch.Tensor) -> list[int]:
        if self._temperature == 0:
            return logits.argmax(dim=-1).tolist()
        odds = ((logits - logits.amax(dim=-1, keepdim=True)) / self._temperature).exp()
        odds[odds < _LEAST_ODDS] = 0
        return torch.multinomial(odds, 1, generator=self._random)[:, 0].tolist()

    def _reply(self, row: _Row) -> Reply | None:
        ended = row.output[-1] in self._chat.end_tokens
        if not ended and len(row.output) < row.most_output:
            return None
        usage = Usage(input=row.prompt_size, output=len(row.output), cache_read=row.reused)
        return Reply(text=self._chat.text(row.output), usage=usage, cut_off=not ended)

    def _recall(self, prompt: list[int]) -> tuple[int, DynamicCache | None]:
        """The longest start of `prompt` that was read lately, short of its last token, and the state after it."""
        starts = [(_shared_length(tokens, prompt[:-1]), state) for tokens, state in self._remembered]
        size, state = max(starts, key=lambda start: start[0], default=(0, []))
        if not size:
            return 0, None
        return size, _cache_of([(keys[:, :, :size], values[:, :, :size]) for keys, values in state])

    def _remember(self, prompt: list[int], cache: Any) -> None:
        if not self._can_splice:
            return
        self._remembered = [(tokens, state) for tokens, state in self._remembered if tokens != prompt[: len(tokens)]]
        self._remembered.append((prompt, _state_of(cache)))
        while len(self._remembered) > 1 and sum(len(tokens) for tokens, _ in self._remembered) > _TOKENS_REMEMBERED:
            del self._remembered[0]


def _shared_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(first), len(second)))


def _state_of(cache: Any) -> _State:
    return [(layer.keys, layer.values) for layer in cache.layers]


def _cache_of(state: _State) -> DynamicCache:
    cache = DynamicCache()
    for index, (keys, values) in enumerate(state):
        cache.update(keys, values, index)
    return cache


def _stacked(upper: _State, lower: _State) -> _State:
    def stack(*parts: torch.Tensor) -> torch.Tensor:
        width = max(part.shape[2] for part in parts)
        return torch.cat([torch.nn.functional.pad(part, (0, 0, width - part.shape[2], 0)) for part in parts])

    return [(stack(top[0], bottom[0]), stack(top[1], bottom[1])) for top, bottom in zip(upper, lower, strict=True)]
