"""The providers: the format that each speaks, its address and the variables that hold its key."""

import configparser
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import MappingProxyType
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from shoal.config.schema.run import ModelConfig
from shoal.core.errors import UsageError
from shoal.models.providers.families import family

LOCAL = "local"

Api = Literal["anthropic", "chat", "responses", "gemini", "local"]


class SignIn(NamedTuple):
    """A cloud's own credentials, which its library finds when there is no key."""

    name: str
    remedy: str
    variables: tuple[str, ...]
    """The variables that hold a secret."""


class ProviderRow(NamedTuple):
    """What Shoal knows of one provider."""

    api: Api
    url: str = ""
    key_variables: tuple[str, ...] = ()
    listed_as: str = ""
    """Its name in genai-prices. Only hosted services have one."""
    url_variables: tuple[str, ...] = ()
    path: str = ""
    """What follows an address that is given as a bare host."""
    context: int = 128_000
    timeout: float = 600
    self_hosted: bool = False
    alternates: bool = False
    """It passes a conversation to the model's own chat template, which may demand that roles alternate."""
    sign_in: SignIn | None = None
    region: str = ""
    project: str = ""


_AWS = SignIn(
    "AWS credentials",
    "Set AWS_BEARER_TOKEN_BEDROCK, or give the AWS CLI credentials that may use the model, as with `aws sso login`",
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN"),
)
_GOOGLE = SignIn(
    "Google Cloud credentials",
    "Run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS, for an account that may use "
    "the model",
    (),
)
_server = partial(ProviderRow, "chat", path="/v1", context=32_000, self_hosted=True)
PROVIDERS = MappingProxyType(
    {
        "anthropic": ProviderRow(
            "anthropic", "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "anthropic", ("ANTHROPIC_BASE_URL",)
        ),
        "openai": ProviderRow(
            "responses", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "openai", ("OPENAI_BASE_URL",)
        ),
        "gemini": ProviderRow(
            "gemini", "https://generativelanguage.googleapis.com", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "google"
        ),
        "openrouter": ProviderRow("chat", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter"),
        "bedrock": ProviderRow(
            "anthropic",
            key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
            listed_as="aws",
            url_variables=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"),
            path="/anthropic",
            sign_in=_AWS,
        ),
        "vertex": ProviderRow("gemini", listed_as="google", url_variables=("GOOGLE_VERTEX_BASE_URL",), sign_in=_GOOGLE),
        "azure": ProviderRow(
            "responses",
            key_variables=("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
            listed_as="azure",
            url_variables=("AZURE_OPENAI_ENDPOINT",),
            path="/openai/v1",
        ),
        "ollama": _server("http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",)),
        "vllm": _server("http://127.0.0.1:8000/v1", ("VLLM_API_KEY",), alternates=True),
        "llamacpp": _server("http://127.0.0.1:8080/v1", ("LLAMA_API_KEY",), alternates=True),
        LOCAL: ProviderRow("local", context=16_000, timeout=3600),
    }
)
_FOUNDRY = ProviderRow(
    "anthropic", "", ("ANTHROPIC_FOUNDRY_API_KEY",), "azure", ("ANTHROPIC_FOUNDRY_BASE_URL",), "/anthropic"
)
SELF_HOSTED = tuple(name for name, provider in PROVIDERS.items() if provider.self_hosted)
CLOUDS = ("bedrock", "vertex", "azure")


def usual_key_variables() -> set[str]:
    return {variable for provider in (*PROVIDERS.values(), _FOUNDRY) for variable in provider.key_variables}


def serving(provider: str, name: str, environ: Mapping[str, str]) -> ProviderRow:
    """The provider as it serves this model. A cloud's address is empty if the environment does not give it."""
    usual, is_claude = PROVIDERS[provider], family(name) == "claude"
    # A whole resource name could lead to another's account.
    if provider in CLOUDS and (not re.fullmatch(r"\w[\w.@:-]*", name, re.ASCII) or name.startswith("arn:")):
        raise UsageError(f"{provider}:{name} is not a plain model id.", "Give the id alone, with no path or ARN.")
    if provider == "bedrock":
        if not is_claude or "anthropic." not in name:
            raise UsageError(
                f"Shoal reaches only Claude on Bedrock, by Bedrock's ids, and {name} is not one.",
                "Write an id such as bedrock:global.anthropic.claude-opus-5-5.",
            )
        region = _word(environ, "AWS_REGION", "AWS_DEFAULT_REGION") or _region_of_profile(environ)
        url = region and f"https://bedrock-runtime.{region}.amazonaws.com/anthropic"
        return usual._replace(url=url, region=region)
    if provider == "vertex":
        return _vertex(usual, is_claude, environ)
    if provider == "azure" and is_claude:
        resource = _word(environ, "ANTHROPIC_FOUNDRY_RESOURCE")
        return _FOUNDRY._replace(url=resource and f"https://{resource}.services.ai.azure.com/anthropic")
    return usual


def given_address(config: ModelConfig, provider: ProviderRow, environ: Mapping[str, str], model: str) -> str:
    if config.base_url is not None:
        source, url = f"The base_url of {model}", config.base_url.strip()
    elif source := next((name for name in provider.url_variables if environ.get(name, "").strip()), ""):
        url = environ[source].strip()
    else:
        return ""
    # The address is not quoted, because a wrong one may hold a secret.
    if re.search("[@?#]", url):
        raise UsageError(f"{source} has a user name, a query or a fragment.", "Remove it; api_key_env names the key.")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise UsageError(f"{source} is not an http or https address.", "Write one like http://127.0.0.1:8000/v1.")
    url = url.rstrip("/") + ("" if parts.path.strip("/") else provider.path)
    if provider.api in ("anthropic", "gemini"):
        return re.sub("/v1(beta)?$", "", url)  # Their clients add the version.
    return url


def given_key(
    config: ModelConfig, provider: ProviderRow, environ: Mapping[str, str], model: str, needed: bool
) -> tuple[str, str]:
    """The variable that holds the key, and the key."""
    variables = provider.key_variables
    if config.api_key_env is not None:
        variables, needed = (config.api_key_env,), True
        if config.api_key_env not in environ and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|\w{1,24}", config.api_key_env):
            raise UsageError(
                f"The api_key_env of {model} is not the name of an environment variable.",
                "Put the key in a variable, and give that variable's name.",
            )
    elif config.base_url is not None:
        if needed:
            raise UsageError(f"{model} has a base_url but no api_key_env.", "Name the variable that holds its key.")
        return "", ""
    for variable in variables:
        if key := environ.get(variable, "").strip():
            if not re.fullmatch("[!-~]+", key):
                raise UsageError(
                    f"The key in {variable} has a space, a line break or a character outside ASCII.",
                    "Set it to the key alone.",
                )
            return variable, key
    if needed and not (provider.sign_in and config.api_key_env is None):
        raise UsageError(f"{model} needs a key, and {variables[0]} is not set.", f"Set {variables[0]} to your key.")
    return "", ""


def _vertex(usual: ProviderRow, is_claude: bool, environ: Mapping[str, str]) -> ProviderRow:
    regions, projects = ["GOOGLE_CLOUD_LOCATION"], ["GOOGLE_CLOUD_PROJECT"]
    if is_claude:
        usual = usual._replace(api="anthropic", url_variables=("ANTHROPIC_VERTEX_BASE_URL",))
        regions, projects = ["CLOUD_ML_REGION", *regions], ["ANTHROPIC_VERTEX_PROJECT_ID", *projects]
    region, project = _word(environ, *regions) or "global", _word(environ, *projects, shape=r"[\w.:-]+")
    if not project:
        raise UsageError("Vertex AI needs a project, and none is named.", "Set GOOGLE_CLOUD_PROJECT to its id.")
    host = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}.get(region)
    return usual._replace(
        url=f"https://{host or f'{region}-aiplatform'}.googleapis.com", region=region, project=project
    )


def _word(environ: Mapping[str, str], *variables: str, shape: str = r"[\w-]+") -> str:
    """The value of the first variable that is set. It becomes part of an address."""
    for variable in variables:
        if value := environ.get(variable, "").strip():
            if not re.fullmatch(shape, value, re.ASCII):
                raise UsageError(f"{variable} is not a plain name.", "Set it to the name alone.")
            return value
    return ""


def _region_of_profile(environ: Mapping[str, str]) -> str:
    profile, parser = environ.get("AWS_PROFILE") or "default", configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error, UnicodeError):
        parser.read(os.path.expanduser(environ.get("AWS_CONFIG_FILE") or f"{environ.get('HOME', '~')}/.aws/config"))
    region = parser.get(f"profile {profile}", "region", fallback="") or parser.get(profile, "region", fallback="")
    return _word({"The region of the AWS profile": region}, "The region of the AWS profile")
