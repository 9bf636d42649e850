import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from shoal.config.schema.run import Config
from shoal.core.errors import ToolError, UsageError
from shoal.sandbox.base import Command
from shoal.sandbox.mounts.toolchains import HOME_VARIABLES, home_defaults

HOME_IN_SCRATCH = ".home"

_PASSED = re.compile(
    r"HOME|PATH|LANG|LANGUAGE|LC_[A-Z]+|TZ|USER|LOGNAME"
    r"|CC|CXX|(C|CXX|CPP|LD|RUST|GO)FLAGS|CPATH|(LD_)?LIBRARY_PATH|PKG_CONFIG_PATH|CMAKE_PREFIX_PATH"
    r"|VIRTUAL_ENV|PYTHONUSERBASE|(PYENV|RBENV)_VERSION|CONDA_(PREFIX|DEFAULT_ENV)|RUSTUP_TOOLCHAIN|CARGO_NET_OFFLINE"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)
_PROVIDER_KEY = re.compile(
    r"(ANTHROPIC|ANTHROPIC_FOUNDRY|AZURE_OPENAI|CEREBRAS|CO|COHERE|DEEPSEEK|FIREWORKS|GEMINI|GOOGLE|GROQ|MISTRAL"
    r"|MOONSHOT|OLLAMA|OPENAI|OPENROUTER|TOGETHER|XAI)_(API_KEY|ADMIN_KEY|AUTH_TOKEN|AD_TOKEN)"
    r"|HF_TOKEN|HUGGING_FACE_HUB_TOKEN|AWS_BEARER_TOKEN_BEDROCK|CLAUDE_CODE_OAUTH_TOKEN",
    re.IGNORECASE,
)
# Those that are left out here describe the user's session or machine, which a sandbox is not.
_OWN_VARIABLE = re.compile(
    r"(?!(CI|PWD|OLDPWD|SHELL|SHLVL|TMPDIR|HOSTNAME|MAIL|VISUAL|LINES|COLUMNS|COLORTERM|\w*DISPLAY|\w+_PROXY"
    r"|(XDG|SSH|DBUS|SHOAL|GIT|PYTEST|PIP|UV|NPM|TERM)_\w+)$)[A-Z][A-Z0-9_]{2,}"
)
_DEFAULTS = (
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),  # NO_COLOR would also turn off the colours that a project's tests ask for
    ("PAGER", "cat"),
    ("EDITOR", "true"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("PYTHONUNBUFFERED", "1"),  # a command that is killed has still shown how far it got
    ("PIP_NO_INPUT", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("NPM_CONFIG_UPDATE_NOTIFIER", "false"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_AUTHOR_NAME", "Shoal"),
    ("GIT_AUTHOR_EMAIL", "shoal@localhost"),
    ("GIT_COMMITTER_NAME", "Shoal"),
    ("GIT_COMMITTER_EMAIL", "shoal@localhost"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_CONFIG_COUNT", "1"),
    ("GIT_CONFIG_KEY_0", "safe.directory"),
    ("GIT_CONFIG_VALUE_0", "*"),
)


def allowed_variables(config: Config, environ: Mapping[str, str], secret_names: Collection[str]) -> dict[str, str]:
    """What every command of a run starts from. HOME is still the user's; each command is given its own."""
    secrets = {*secret_names, *(model.api_key_env for model in config.models.values())}
    for name in config.env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UsageError(
                f"`env` takes names of variables, and its entry that starts {name.partition('=')[0]!r} is not one.",
                "Export the variable before you start Shoal, and list only its name.",
            )
        if name in secrets or _PROVIDER_KEY.fullmatch(name):
            raise UsageError(
                f"`env` names {name}, which holds a model provider's key, and agents could read or spend it.",
                "Remove it from `env`.",
            )
    passed = {
        name: value
        for name, value in environ.items()
        if name not in secrets and (_PASSED.fullmatch(name) or name in HOME_VARIABLES or name in config.env)
    }
    if config.downloads:
        # Downloads need a cache that can be written, so these move into the command's own home.
        passed = {name: value for name, value in passed.items() if name not in {"CARGO_HOME", "GOMODCACHE"}}
    return dict(_DEFAULTS) | home_defaults(environ, network=config.downloads) | passed


def withheld_variables(config: Config, environ: Mapping[str, str], secret_names: Collection[str]) -> list[str]:
    """The user's variables that commands do not get, and that a project's tests might be waiting for."""
    secrets = {*secret_names, *(model.api_key_env for model in config.models.values())}
    others = environ.keys() - allowed_variables(config, environ, secret_names).keys() - secrets
    return sorted(name for name in others if _OWN_VARIABLE.fullmatch(name) and not _PROVIDER_KEY.fullmatch(name))


def for_image(variables: Mapping[str, str], asked: Collection[str], path: str, own: Collection[str]) -> dict[str, str]:
    """The variables in an image. Only `asked` pass from the host, and its `own` outrank the defaults."""
    defaults = {name: value for name, value in _DEFAULTS if name not in own}
    return defaults | {"PATH": path} | {name: variables[name] for name in asked if name in variables}


@dataclass(frozen=True)
class Environment:
    """The environment variables of commands: an allow-list over the user's, and defaults for work with no terminal."""

    variables: Mapping[str, str]
    checkout: Path
    shared: tuple[PurePath, ...]

    def of(self, command: Command, root: Path, scratch: Path) -> dict[str, str]:
        """The variables of a command that finds its workspace at `root` and its scratch folder at `scratch`."""
        variables = dict(self.variables)
        # In a monorepo, the environment nearest above the starting folder comes first.
        nearest = sorted(
            self.shared, key=lambda path: (not Path(command.subfolder).is_relative_to(path.parent), -len(path.parts))
        )
        venvs = [root / path for path in nearest if path.name in {".venv", "venv"}]
        folders = [*map(str, command.programs), *(f"{venv}/bin" for venv in venvs)]
        folders += [f"{root}/{path}/.bin" for path in nearest if path.name == "node_modules"]
        checkout = str(self.checkout)
        for folder in filter(None, variables["PATH"].split(":")):
            is_inside = f"{folder}/".startswith(f"{checkout}/")
            folders.append(f"{root}{folder.removeprefix(checkout)}" if is_inside else folder)
        variables["PATH"] = ":".join(dict.fromkeys(folders))
        if venvs:
            variables["VIRTUAL_ENV"] = str(venvs[0])
        variables |= {"HOME": str(scratch / HOME_IN_SCRATCH), "TMPDIR": str(scratch), **command.env}
        for name, value in command.env.items():
            if not name or "=" in name or b"\0" in os.fsencode(name + value):
                raise ToolError(f"The environment variable {name!r} has an impossible name or holds a NUL character.")
        return variables
