"""The client for Anthropic, and for servers that speak its format."""

from typing import Any

import httpx2
from anthropic import AsyncAnthropic
from anthropic.types.beta import BetaMessage, BetaUsage
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider, AsyncAnthropicClient

from shoal.models.catalog import ModelSpec
from shoal.models.providers.schemas import RemembersTools

_LEAST_BUDGET = 1024


def anthropic_model(spec: ModelSpec, http: httpx2.AsyncClient, key: str) -> Model:
    client = AsyncAnthropic(api_key=key, base_url=spec.base_url, http_client=http, max_retries=0, timeout=http.timeout)
    if spec.own_url:
        client._custom_headers = {}  # From ANTHROPIC_CUSTOM_HEADERS, which may hold a key. No option turns it off.
    return messages_model(spec, client)


def messages_model(spec: ModelSpec, client: AsyncAnthropicClient) -> Model:
    _ = client.beta.messages  # Imported on first use, which would otherwise be on the event loop.
    return _Messages(spec.name, provider=AnthropicProvider(anthropic_client=client))


class _Messages(RemembersTools, AnthropicModel):
    def _translate_thinking(self, model_settings: Any, model_request_parameters: ModelRequestParameters) -> Any:
        """A budget must be under the output cap. It changes only when it has to, since a change empties the cache."""
        thinking: Any = super()._translate_thinking(model_settings, model_request_parameters)
        cap = model_settings["max_tokens"]
        if not isinstance(thinking, dict) or thinking.get("budget_tokens", 0) < cap:
            return thinking
        if cap <= _LEAST_BUDGET:
            return {"type": "disabled"}
        # Rounded down to a power of two, so that it seldom changes while the cap shrinks.
        return thinking | {"budget_tokens": max(_LEAST_BUDGET, 1 << (cap * 3 // 4).bit_length() - 1)}

    def _process_response(self, response: BetaMessage, *args: Any, **kwargs: Any) -> ModelResponse:
        # Some gateways leave the usage out, and pydantic-ai would fail on a reply that is paid for.
        if not response.usage or None in (response.usage.input_tokens, response.usage.output_tokens):
            response.usage = BetaUsage(input_tokens=0, output_tokens=0)
        return super()._process_response(response, *args, **kwargs)
