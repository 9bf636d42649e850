"""The registries of Cargo, Go and Maven."""

import json
import re
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import tomli_w

from shoal.project.files import read_text
from shoal.project.registries.found import Access, Registries, basic, first_match, toml_of, unreadable

_GO_PASSED = ("GOSUMDB", "GONOSUMDB", "GOPRIVATE", "GONOPROXY")
_SUPER_POM = "org/apache/maven/model/pom-4.0.0.xml"


def add_cargo(found: Registries) -> None:
    environ, home = found.environ, Path(found.environ.get("CARGO_HOME") or found.home / ".cargo")
    settings, secrets = (toml_of(home / f"{name}.toml") or toml_of(home / name) for name in ("config", "credentials"))
    http = settings.get("http", {})
    access = Access(
        environ.get("CARGO_HTTP_PROXY") or http.get("proxy", ""),
        authority=environ.get("CARGO_HTTP_CAINFO") or http.get("cainfo", ""),
    )

    def add(index: str, token: str = "") -> str:
        protocol = "sparse+" if index.startswith("sparse+") else ""
        return protocol + found.add(index.removeprefix(protocol), "cargo", access, token)

    indexes = {name: table["index"] for name, table in settings.get("registries", {}).items() if "index" in table}
    for variable, index in environ.items():
        if name := first_match(r"^CARGO_REGISTRIES_(\w+)_INDEX$", variable):
            indexes[name.lower().replace("_", "-")] = index
    registries = {}
    for name, index in indexes.items():
        stored = settings.get("registries", {}).get(name, {}) | secrets.get("registries", {}).get(name, {})
        token = environ.get(f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN") or stored.get("token", "")
        # Cargo asks for a token before it tries, and the relay puts the real one in its place.
        registries[name] = {"index": add(index, token), "token": "none", "credential-provider": "cargo:token"}
    sources = {
        name: {key: add(value) if key == "registry" else value for key, value in table.items() if key != "git"}
        for name, table in settings.get("source", {}).items()
        if "git" not in table
    }
    found.files[".cargo/config.toml"] = tomli_w.dumps({"registries": registries, "source": sources})
    if "replace-with" not in sources.get("crates-io", {}):
        # No command prints the default index. With a proxy that it cannot use, Cargo names it and connects nowhere.
        unusable = {"CARGO_HTTP_PROXY": "none://none", "CARGO_NET_RETRY": "0", "no_proxy": "", "NO_PROXY": ""}
        said = found.ask("cargo", "search", "x", CARGO_NET_OFFLINE="false", CARGO_HOME=".", **unusable)
        add(first_match(r"(https://[^\s`]+/)config\.json", said))


def add_go(found: Registries) -> None:
    with suppress(ValueError):
        settings = json.loads(found.ask("go", "env", "-json", "GOPROXY", *_GO_PASSED, GOTOOLCHAIN="local"))
        parts = re.split(r"([,|])", settings["GOPROXY"])
        found.variables["GOPROXY"] = "".join(found.add(each, "go", Access()) for each in parts)
        found.variables |= {name: settings[name] for name in _GO_PASSED if settings[name]}
        key, _, address = settings["GOSUMDB"].partition(" ")
        if key not in ("", "off"):
            plain = found.add(address or f"https://{key.partition('+')[0]}", "go", Access())
            found.variables["GOSUMDB"] = f"{key} {plain}" if address else key


def add_java(found: Registries) -> None:
    try:
        settings = ElementTree.fromstring(read_text(file := found.home / ".m2/settings.xml") or "<settings/>")
    except ElementTree.ParseError:
        raise unreadable(file) from None

    def value(element: ElementTree.Element, name: str, default: str = "") -> str:
        text = element.findtext(f"{{*}}{name}", default).strip()
        return re.sub(r"\$\{env\.(\w+)\}", lambda variable: found.environ.get(variable[1], ""), text)

    access = Access()
    for each in settings.iterfind("{*}proxies/{*}proxy"):
        if value(each, "active") != "false" and not access.proxy:
            login = f"{value(each, 'username')}:{value(each, 'password')}@" if value(each, "username") else ""
            bypassed = value(each, "nonProxyHosts").replace("|", ",").replace("*.", ".")
            access = Access(f"http://{login}{value(each, 'host')}:{value(each, 'port', '8080')}", bypassed)
    servers = settings.iterfind("{*}servers/{*}server")
    logins = {value(each, "id"): basic(value(each, "username"), value(each, "password")) for each in servers}
    mirrors = [
        {
            "id": value(each, "id"),
            "mirrorOf": value(each, "mirrorOf"),
            "url": found.add(value(each, "url"), "java", access, logins.get(value(each, "id"), "")),
        }
        for each in settings.iterfind("{*}mirrors/{*}mirror")
    ]
    texts = ("".join(f"<{key}>{escape(text)}</{key}>" for key, text in each.items()) for each in mirrors)
    listing = "".join(f"<mirror>{text}</mirror>" for text in texts)
    found.files[".m2/settings.xml"] = f"<settings><mirrors>{listing}</mirrors></settings>\n"
    if not any(re.search(r"\*|(^|,)central", each["mirrorOf"]) for each in mirrors):
        found.add(_mavens_default(found), "java", access)


def _mavens_default(found: Registries) -> str:
    program = shutil.which("mvn", path=found.environ.get("PATH"))
    for jar in Path(program).resolve().parent.parent.glob("lib/maven-model-builder*.jar") if program else ():
        with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(jar) as archive:
            return first_match(r"<url>(https://[^<]+)</url>", archive.read(_SUPER_POM).decode())
    return ""
