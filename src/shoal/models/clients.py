"""Building a provider's client. Each SDK is imported only when a model needs it."""

from urllib.parse import urlsplit

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from shoal.models.catalog import ModelSpec

# Given no key, an SDK would take one from the environment.
_NO_KEY = "none"
_CONNECT_SECONDS = 15.0


def http_client(spec: ModelSpec) -> httpx2.AsyncClient:
    """Only the limiter bounds concurrency. Redirects are not followed, as the key would go with them."""
    address = urlsplit(spec.base_url)
    on_loopback = address.scheme == "http" and address.hostname in ("127.0.0.1", "::1", "localhost")
    return httpx2.AsyncClient(
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
        timeout=_timeout(spec),
        follow_redirects=False,
        trust_env=not on_loopback,
    )


def connect(spec: ModelSpec, http: httpx2.AsyncClient) -> tuple[Model, ModelSettings]:
    """A model that never retries, and the settings for each request to it."""
    settings = ModelSettings(max_tokens=spec.max_output, cache=True, framing_announcement="never")
    if spec.temperature is not None:
        settings["temperature"] = spec.temperature
    if spec.thinking:
        settings["thinking"] = False if spec.thinking == "off" else spec.thinking
    if spec.api == "anthropic":
        return _anthropic(spec, http), settings
    if spec.api == "gemini":
        return _gemini(spec, http), settings
    from shoal.models.compatible import compatible_model

    return compatible_model(spec, http, spec.key or _NO_KEY), settings


def _timeout(spec: ModelSpec) -> httpx2.Timeout:
    """A connection that fails before the call's deadline is known to have cost nothing."""
    return httpx2.Timeout(spec.timeout + 60, connect=min(_CONNECT_SECONDS, spec.timeout / 2))


def _anthropic(spec: ModelSpec, http: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(
        api_key=spec.key or _NO_KEY, base_url=spec.base_url, http_client=http, max_retries=0, timeout=http.timeout
    )
    if spec.own_url:
        client._custom_headers = {}  # From ANTHROPIC_CUSTOM_HEADERS, which may hold a key. No option turns it off.
    _ = client.beta.messages  # Imported on first use, which would otherwise be on the event loop.
    return AnthropicModel(spec.name, provider=AnthropicProvider(anthropic_client=client))


def _gemini(spec: ModelSpec, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(api_key=spec.key or _NO_KEY, base_url=spec.base_url, http_client=http)
    return GoogleModel(spec.name, provider=provider)
