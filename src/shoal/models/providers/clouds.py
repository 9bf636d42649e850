"""The clients for Bedrock and Vertex AI, and for Claude on Azure. Azure's other models speak as OpenAI's do."""

from typing import Any

import httpx2
from pydantic_ai.models import Model

from shoal.models.catalog import ModelSpec


def cloud_claude(spec: ModelSpec, http: httpx2.AsyncClient, key: str) -> Model:
    """From the class of the client, pydantic-ai knows which of Anthropic's features the cloud lacks."""
    from anthropic import AsyncAnthropicBedrockMantle, AsyncAnthropicFoundry, AsyncAnthropicVertex
    from pydantic_ai.providers.anthropic import AsyncAnthropicClient

    from shoal.models.providers.claude import messages_model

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
        client = AsyncAnthropicFoundry(base_url=spec.base_url, api_key=key, **options)
    # This drops those of ANTHROPIC_CUSTOM_HEADERS, which may hold a key to another service.
    client._custom_headers = headers
    return messages_model(spec, client)


def cloud_gemini(spec: ModelSpec, http: httpx2.AsyncClient, key: str) -> Model:
    from google.oauth2.credentials import Credentials
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    provider = GoogleCloudProvider(
        credentials=Credentials(key),  # type: ignore[no-untyped-call]
        project=spec.project,
        location=spec.region,
        base_url=spec.base_url,
        http_client=http,
    )
    return GoogleModel(spec.name, provider=provider)
