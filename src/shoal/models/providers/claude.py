"""The client for Anthropic's format: at Anthropic, on a cloud, or on any server that speaks it."""

from typing import Any

import httpx2
from anthropic import AsyncAnthropic, AsyncAnthropicBedrockMantle, AsyncAnthropicFoundry, AsyncAnthropicVertex
from anthropic.types.beta import BetaMessage, BetaUsage
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider, AsyncAnthropicClient

from shoal.models.catalog import ModelSpec
from shoal.models.providers.schemas import RemembersTools
from shoal.models.wire_formats.base import LEAST_THINKING


def claude_model(spec: ModelSpec, http: httpx2.AsyncClient, key: str) -> Model:
    # From the class of the client, pydantic-ai knows which of Anthropic's features a cloud lacks.
    options: dict[str, Any] = {"http_client": http, "max_retries": 0, "timeout": http.timeout}
    client: AsyncAnthropicClient
    headers = {}
    if spec.provider == "bedrock":
        # AWS documents this version, and refuses the SDK's newer one for some models.
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if spec.key else {})
        # The SDK would sign a request before it is made a streamed one, so `http` does that.
        client = AsyncAnthropicBedrockMantle(base_url=spec.base_url, skip_auth=True, **options)
    elif spec.provider == "vertex":
        place: dict[str, Any] = {"base_url": f"{spec.base_url}/v1", "region": spec.region, "project_id": spec.project}
        client = AsyncAnthropicVertex(access_token=key, **place, **options)
    else:
        client_class = AsyncAnthropicFoundry if spec.provider == "azure" else AsyncAnthropic
        client = client_class(base_url=spec.base_url, api_key=key, **options)
    if spec.own_url or spec.provider != "anthropic":
        client._custom_headers = headers  # ANTHROPIC_CUSTOM_HEADERS may hold a key, and no option turns it off.
    _ = client.beta.messages  # Imported on first use, which would otherwise be on the event loop.
    return _Messages(spec.name, provider=AnthropicProvider(anthropic_client=client))


class _Messages(RemembersTools, AnthropicModel):
    def _translate_thinking(self, model_settings: Any, model_request_parameters: ModelRequestParameters) -> Any:
        """The setting, with a budget under the output cap. It seldom changes, since that empties the cache."""
        thinking: Any = super()._translate_thinking(model_settings, model_request_parameters)
        cap = model_settings["max_tokens"]
        if not isinstance(thinking, dict) or thinking.get("budget_tokens", 0) < cap:
            return thinking
        if cap <= LEAST_THINKING:
            return {"type": "disabled"}
        # Rounded down to a power of two, so that it seldom changes while the cap shrinks.
        return thinking | {"budget_tokens": max(LEAST_THINKING, 1 << (cap * 3 // 4).bit_length() - 1)}

    def _process_response(self, response: BetaMessage, *args: Any, **kwargs: Any) -> ModelResponse:
        # Some gateways leave the usage out, and pydantic-ai would fail on a reply that is paid for.
        if not response.usage or None in (response.usage.input_tokens, response.usage.output_tokens):
            response.usage = BetaUsage(input_tokens=0, output_tokens=0)
        return super()._process_response(response, *args, **kwargs)
