"""The client for Gemini's format, at Google's own API or on Vertex AI."""

import httpx2
from google.oauth2.credentials import Credentials
from pydantic_ai.models import Model
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.google_cloud import GoogleCloudProvider

from shoal.models.catalog import ModelSpec


def gemini_model(spec: ModelSpec, http: httpx2.AsyncClient, key: str) -> Model:
    if spec.provider != "vertex":
        return GoogleModel(spec.name, provider=GoogleProvider(api_key=key, base_url=spec.base_url, http_client=http))
    credentials = Credentials(key)  # type: ignore[no-untyped-call]
    provider = GoogleCloudProvider(
        credentials=credentials, project=spec.project, location=spec.region, base_url=spec.base_url, http_client=http
    )
    return GoogleModel(spec.name, provider=provider)
