"""Building a provider's client. Each SDK is imported only when a model needs it."""

from typing import cast

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from shoal.models.catalog import ModelSpec
from shoal.models.providers.sign_in import cloud_auth
from shoal.models.providers.thinking import thinking_settings

# Given no key, an SDK would take one from the environment.
_NO_KEY = "none"


def connect(spec: ModelSpec, http: httpx2.AsyncClient) -> tuple[Model, ModelSettings]:
    """A model that never retries, and the settings for each request to it."""
    settings = ModelSettings(max_tokens=spec.max_output, cache=True, framing_announcement="never")
    if spec.temperature is not None:
        settings["temperature"] = spec.temperature
    settings.update(cast(ModelSettings, thinking_settings(spec)))
    if spec.sign_in:
        http.auth = cloud_auth(spec)
    return _model(spec, http, spec.key or _NO_KEY), settings


def _model(spec: ModelSpec, http: httpx2.AsyncClient, key: str) -> Model:
    if spec.api == "anthropic":
        from shoal.models.providers.claude import claude_model

        return claude_model(spec, http, key)
    if spec.api == "gemini":
        from shoal.models.providers.gemini import gemini_model

        return gemini_model(spec, http, key)
    from shoal.models.providers.openai import openai_model

    return openai_model(spec, http, key)
