import re
import uuid

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from shoal.core.conversation import Reply, Request
from shoal.core.errors import AgentError
from shoal.core.text import encode


class ChatTokenizer:
    """Turns a conversation into a local model's tokens, and its tokens into text."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, end_tokens: set[int]) -> None:
        self.end_tokens = end_tokens
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.values()
        controls = [token.content for token in added if token.special or token.content.startswith("<")]
        self._control = re.compile("|".join(re.escape(text) for text in controls if len(text) > 1) or "(?!)")

    def tokens(self, request: Request) -> list[int]:
        """The prompt for the next reply, with thinking off.

        A message may spell a control token. The text is cut inside each such spelling and the pieces are
        tokenised apart, so the model reads the same characters as ordinary text.
        """
        cut = uuid.uuid4().hex
        turns = [{"role": "system", "content": request.system}] if request.system else []
        for message in request.messages:
            role = "assistant" if isinstance(message, Reply) else "user"
            if turns and turns[-1]["role"] == role:  # Many templates insist that the roles alternate.
                turns[-1]["content"] += f"\n\n{message.text}"
            else:
                turns.append({"role": role, "content": message.text})
        for turn in turns:
            text = encode(turn["content"]).decode()
            turn["content"] = self._control.sub(lambda found: found[0][0] + cut + found[0][1:], text)
        try:
            rendered = self._tokenizer.apply_chat_template(
                turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
            )
        except TemplateError as error:
            raise AgentError(f"The model's chat template refused the conversation: {error}") from error
        pieces = str(rendered).split(cut)
        return [token for piece in pieces for token in self._tokenizer.encode(piece, add_special_tokens=False)]

    def text(self, tokens: list[int]) -> str:
        spoken = [token for token in tokens if token not in self.end_tokens]
        return str(self._tokenizer.decode(spoken, skip_special_tokens=True, clean_up_tokenization_spaces=False))
