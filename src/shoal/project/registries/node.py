"""The registries of npm, pnpm and Yarn."""

import json
import re
from base64 import b64decode
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import yaml

from shoal.project.files import read_text
from shoal.project.registries.found import Access, Registries, basic, first_match, unreadable

_PASSED = ("legacy-peer-deps", "ignore-scripts", "omit-lockfile-registry-resolved", "replace-registry-host")
_URL = r"^(https?://\S+)$"


def add_node(found: Registries, files: Collection[str]) -> None:
    """Find the registries. `files` has the names of the project's manifests."""
    npm = _npm_settings(found)
    access = Access(
        npm.get("https-proxy") or npm.get("proxy", ""),
        npm.get("noproxy", ""),
        npm.get("cafile") or found.environ.get("NODE_EXTRA_CA_CERTS", ""),
        npm.get("strict-ssl") != "false",
    )
    if not npm.get("registry"):
        answers = (first_match(_URL, found.ask(tool, "config", "get", "registry")) for tool in ("npm", "pnpm"))
        npm["registry"] = next(filter(None, answers), "")
    registries = {
        key: found.add(url, "node", access, _authorization(npm, url))
        for key, url in npm.items()
        if url and re.fullmatch(r"(@[\w.~-]+:)?registry", key)
    }
    passed = {key: value for key, value in npm.items() if key in _PASSED}
    found.files[".npmrc"] = "".join(f"{key}={value}\n" for key, value in (registries | passed).items())
    if "registry" in registries:
        found.variables["COREPACK_NPM_REGISTRY"] = registries["registry"].rstrip("/")
        names = (name for name in found.environ if name.lower() == "npm_config_registry")
        found.variables |= dict.fromkeys(names, registries["registry"])
    if "yarn.lock" in files:
        _add_yarn(found, npm, registries, access)


def _npm_settings(found: Registries) -> dict[str, str]:
    given = {
        re.sub(r"(?!^)_", "-", name[11:].lower()) if not name[11:].startswith("//") else name[11:]: value
        for name, value in found.environ.items()
        if name.lower().startswith("npm_config_") and value
    }
    machine = given.get("globalconfig") or first_match(r"^(/.*)$", found.ask("npm", "config", "get", "globalconfig"))
    files = [Path(machine), found.config_home / "pnpm/rc", Path(given.get("userconfig") or found.home / ".npmrc")]
    pairs = (
        pair for file in files for pair in re.findall(r"(?m)^\s*([^#;=\s][^=\n]*?)\s*=[ \t]*(.*?)\s*$", read_text(file))
    )
    return {_expanded(key, found): _expanded(value.strip("\"'"), found) for key, value in pairs} | given


def _expanded(text: str, found: Registries) -> str:
    return re.sub(r"\$\{(\w+)\??(?::?-([^}]*))?\}", lambda name: found.environ.get(name[1], name[2] or ""), text)


def _authorization(npm: dict[str, str], url: str) -> str:
    """The authorization of the longest address that `url` starts with."""
    place = "//" + re.sub(r"^[^/]*@", "", url.partition("://")[2]).rstrip("/")
    while len(place) > len("//"):
        for prefix in (f"{place}/:", f"{place}:"):
            if token := npm.get(f"{prefix}_authToken"):
                return f"Bearer {token}"
            if encoded := npm.get(f"{prefix}_auth"):
                return f"Basic {encoded}"
            with suppress(KeyError, ValueError):
                return basic(npm[f"{prefix}username"], b64decode(npm[f"{prefix}_password"]).decode())
        place = place.rpartition("/")[0]
    return ""


def _add_yarn(found: Registries, npm: dict[str, str], registries: dict[str, str], access: Access) -> None:
    if classic := first_match(_URL, found.ask("yarn", "config", "get", "registry", COREPACK_ENABLE_NETWORK="0")):
        plain = found.add(classic, "node", access, _authorization(npm, classic))
        found.files[".yarnrc"] = f"registry {json.dumps(plain)}\n"
    try:
        later = dict(yaml.safe_load(_expanded(read_text(file := found.home / ".yarnrc.yml"), found)) or {})
    except (yaml.YAMLError, ValueError, TypeError):
        raise unreadable(file) from None

    def server(table: dict[str, str], default: str) -> dict[str, str]:
        url, token = table.get("npmRegistryServer") or default, table.get("npmAuthToken")
        return {"npmRegistryServer": found.add(url, "node", access, f"Bearer {token}" if token else "")}

    default = found.environ.get("YARN_NPM_REGISTRY_SERVER") or registries.get("registry", "")
    scopes = {name: server(table, default) for name, table in later.get("npmScopes", {}).items()}
    plain_hosts = [first_match(r"^http://([^:/]+)", each.url) for each in found.all if each.url.startswith("http:")]
    settings = {**server(later, default), "npmScopes": scopes, "unsafeHttpWhitelist": plain_hosts}
    found.files[".yarnrc.yml"] = json.dumps(settings)
