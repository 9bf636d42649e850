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
        # A connection that fails before the call's own deadline is known to have cost nothing.
        timeout=httpx2.Timeout(spec.timeout + 60, connect=min(_CONNECT_SECONDS, spec.timeout / 2)),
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
    return _model(spec, http, spec.key or _NO_KEY), settings


def _model(spec: ModelSpec, http: httpx2.AsyncClient, key: str) -> Model:
    if spec.api == "anthropic":
        from shoal.models.claude import anthropic_model

        return anthropic_model(spec, http, key)
    if spec.api == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(spec.name, provider=GoogleProvider(api_key=key, base_url=spec.base_url, http_client=http))
    from shoal.models.compatible import compatible_model

    return compatible_model(spec, http, key)
