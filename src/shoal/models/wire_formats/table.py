"""The wire formats, by the `api` of a model."""

from types import MappingProxyType

from shoal.models.wire_formats.anthropic import ANTHROPIC
from shoal.models.wire_formats.chat import CHAT
from shoal.models.wire_formats.gemini import GEMINI
from shoal.models.wire_formats.responses import RESPONSES

FORMATS = MappingProxyType({"anthropic": ANTHROPIC, "chat": CHAT, "responses": RESPONSES, "gemini": GEMINI})
