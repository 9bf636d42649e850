"""From a model's config to all that is known about it before the first call. No provider's SDK is imported."""

import difflib
import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from shoal.core.config import Mode, ModelConfig, Price
from shoal.core.conversation import Usage
from shoal.core.errors import UsageError
from shoal.models.prices import Tariff, look_up
from shoal.programs.program import Program

LOCAL = "local"

Api = Literal["anthropic", "chat", "responses", "gemini", "local"]


class _Provider(NamedTuple):
    api: Api
    url: str = ""
    key_variables: tuple[str, ...] = ()
    listed_as: str = ""
    """Its name in genai-prices. Only hosted services have one."""
    url_variable: str = ""
    context: int = 128_000
    max_output: int = 8192
    timeout: float = 600


_PROVIDERS = MappingProxyType(
    {
        "anthropic": _Provider(
            "anthropic", "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), "anthropic", "ANTHROPIC_BASE_URL"
        ),
        "openai": _Provider("responses", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "openai", "OPENAI_BASE_URL"),
        "gemini": _Provider(
            "gemini", "https://generativelanguage.googleapis.com", ("GEMINI_API_KEY", "GOOGLE_API_KEY"), "google"
        ),
        "openrouter": _Provider("chat", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "openrouter"),
        "ollama": _Provider("chat", "http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",), context=32_000),
        "vllm": _Provider("chat", "http://127.0.0.1:8000/v1", ("VLLM_API_KEY",), context=32_000),
        "llamacpp": _Provider("chat", "http://127.0.0.1:8080/v1", ("LLAMA_API_KEY",), context=32_000),
        LOCAL: _Provider("local", context=16_000, max_output=1024, timeout=3600),
    }
)


def usual_key_variables() -> set[str]:
    return {variable for provider in _PROVIDERS.values() for variable in provider.key_variables}


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    provider: str
    name: str
    api: Api
    base_url: str
    hosted: bool
    """The endpoint is the provider's own service."""
    own_url: bool
    """The config gave the endpoint, so nothing that the environment holds for the provider may go to it."""
    key: str = field(repr=False)
    key_variable: str
    """Where the key came from. Both are empty when there is none."""
    context: int
    max_output: int
    mode: Mode
    timeout: float
    thinking: Literal["off", "low", "medium", "high"] | None
    temperature: float | None
    concurrency: int | None
    requests_per_minute: int | None
    tariff: Tariff | None = field(repr=False, hash=False)
    sees_images: bool = False
    context_given: bool = False
    max_output_given: bool = False
    """The config set it. Otherwise it is a listed value or a guess."""
    program: Program | None = None
    """The outside program that calls this model, in place of Shoal's own agent."""

    @property
    def id(self) -> str:
        if self.program:
            return f"{self.program.name}:{self.name}" if self.name else self.program.name
        return f"{self.provider}:{self.name}"

    @property
    def endpoint(self) -> str:
        """Models with the same endpoint share a rate limiter."""
        return self.base_url or self.id

    @property
    def listed_as(self) -> str:
        """The provider's name in the list of prices, if it has one."""
        return _PROVIDERS[self.provider].listed_as if self.provider else ""

    @property
    def has_login(self) -> bool:
        return bool(self.program and self.program.login)

    @property
    def priced(self) -> bool:
        """What calls cost can be held against a budget."""
        return bool(self.tariff or (self.program and self.program.login and self.program.driver.reports_dollars))

    @property
    def paid(self) -> bool:
        """Calls cost money, as far as Shoal can tell. Those of a subscription are paid for already."""
        if self.has_login:
            return False
        return bool(self.worst_case(self.context)) if self.tariff else self.hosted

    def cost(self, usage: Usage) -> float | None:
        if usage.usd is not None:
            return usage.usd
        return self.tariff.cost(usage) if self.tariff else None

    def worst_case(self, input_tokens: int) -> float | None:
        return self.tariff.worst_case(input_tokens, self.max_output, self.timeout) if self.tariff else None

    def redact(self, text: str) -> str:
        return text.replace(self.key, "[key]") if self.key else text


def resolve_model(config: ModelConfig, environ: Mapping[str, str]) -> ModelSpec:
    provider_name, name = _split(config.id)
    provider, model = _PROVIDERS[provider_name], f"{provider_name}:{name}"
    if provider_name == LOCAL:
        _check_local(config, model)
    given_url = _given_url(config, provider, environ, model)
    url = given_url or provider.url
    hosted = bool(provider.listed_as) and urlsplit(url).hostname == urlsplit(provider.url).hostname
    key_variable, key = _key(config, provider, environ, model, needed=hosted)

    tariff, listed_context = look_up(provider.listed_as, name) if provider.listed_as else (None, None)
    if config.price or provider_name == LOCAL:
        tariff = Tariff.given(config.price or Price(input=0, output=0))
    context = config.context or listed_context or provider.context
    if config.max_output and config.max_output >= context:
        raise UsageError(
            f"{model} has a max_output of {config.max_output:,} tokens, which fills its context of {context:,}.",
            "Lower max_output or raise context.",
        )
    return ModelSpec(
        provider=provider_name,
        name=name,
        api=_api(config, provider_name, bool(given_url), model),
        base_url=url,
        hosted=hosted,
        own_url=config.base_url is not None,
        key=key,
        key_variable=key_variable,
        context=context,
        max_output=config.max_output or max(1, min(provider.max_output, context // 4)),
        mode=config.mode or ("files" if provider_name == LOCAL else "tools"),
        timeout=config.timeout or provider.timeout,
        thinking=config.thinking,
        temperature=config.temperature,
        concurrency=config.concurrency,
        requests_per_minute=config.requests_per_minute,
        tariff=tariff,
        sees_images=hosted if config.images is None else config.images,
        context_given=config.context is not None,
        max_output_given=config.max_output is not None,
    )


def names_provider(model: str) -> bool:
    written, *rest = re.split("[:/]", model, maxsplit=1)
    return bool(rest) and written.strip().lower() in (*_PROVIDERS, "google")


def _split(model: str) -> tuple[str, str]:
    written, *rest = (part.strip() for part in re.split("[:/]", model, maxsplit=1))
    providers = f"The providers are {', '.join(_PROVIDERS)}."
    if not rest:
        raise UsageError(
            f"The model {model!r} names no provider and no table under [models].",
            f"Write provider:name, such as anthropic:claude-opus-4-8. {providers}",
        )
    provider, name = "gemini" if written.lower() == "google" else written.lower(), rest[0]
    if provider not in _PROVIDERS:
        close = difflib.get_close_matches(provider, [*_PROVIDERS, "google"], 1)
        raise UsageError(
            f"The model {model!r} has an unknown provider, {written!r}.",
            f"Did you mean {close[0]}:{name}?"
            if close
            else f"{providers} For another server, use openai with a base_url.",
        )
    if not name or not name.isprintable():
        raise UsageError(f"The model {model!r} has no usable name.", f"Write {provider}:name.")
    if provider == "openrouter" and "/" not in name:
        raise UsageError(f"The model {model!r} does not name its maker.", f"Write openrouter:maker/{name}.")
    return provider, name


def _check_local(config: ModelConfig, model: str) -> None:
    if config.mode == "tools":
        raise UsageError(f"{model} cannot make native tool calls.", 'Set mode to "files" or "commands".')
    if config.base_url is not None or config.api_key_env is not None:
        raise UsageError(
            f"{model} runs inside Shoal, so it takes no base_url or api_key_env.",
            "For a server, use the provider ollama, vllm, llamacpp or openai.",
        )
    if missing := [package for package in ("torch", "transformers") if not importlib.util.find_spec(package)]:
        raise UsageError(
            f"{model} runs on this machine, which lacks {' and '.join(missing)}.",
            "Install Shoal with its `local` extra, or name another model with --model.",
        )


def _api(config: ModelConfig, provider: str, has_url: bool, model: str) -> Api:
    usual = "chat" if provider == "openai" and has_url else _PROVIDERS[provider].api
    if config.api not in (None, usual) and (usual not in ("chat", "responses") or provider == "openrouter"):
        raise UsageError(
            f'{model} cannot be used with api = "{config.api}".', "Remove api, or use the provider openai."
        )
    return config.api or usual


def _given_url(config: ModelConfig, provider: _Provider, environ: Mapping[str, str], model: str) -> str:
    if config.base_url is not None:
        source, url = f"The base_url of {model}", config.base_url.strip()
    elif url := environ.get(provider.url_variable, "").strip():
        source = provider.url_variable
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
    url = url.rstrip("/")
    if provider.api in ("anthropic", "gemini"):
        return re.sub("/v1(beta)?$", "", url)  # Their clients add the version.
    return url if provider.listed_as or parts.path.strip("/") else f"{url}/v1"


def _key(
    config: ModelConfig, provider: _Provider, environ: Mapping[str, str], model: str, needed: bool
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
    if needed:
        raise UsageError(f"{model} needs a key, and {variables[0]} is not set.", f"Set {variables[0]} to your key.")
    return "", ""
