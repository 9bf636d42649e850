"""What each kind of manifest and lock file requires of others, without the project's own version and settings."""

import ast
import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatch
from typing import Any
from xml.etree import ElementTree

import yaml
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

Required = tuple[str, str]
"""A package, and what is asked of it. The name is empty where the file's format is not understood that far."""
_Reader = Callable[[str], Iterable[Required]]

_UNREADABLE = (ValueError, SyntaxError, TypeError, AttributeError, LookupError, RecursionError)
_SETUP_KEYS = ("install_requires", "setup_requires", "tests_require", "extras_require")
_NODE_TABLES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_CARGO_TABLES = ("dependencies", "dev-dependencies", "build-dependencies", "patch", "replace")


def ecosystem_of(path: str) -> str:
    """The ecosystem of a manifest. Empty if `path` is none."""
    return kind[0] if (kind := _kind(path)) else ""


def is_lock_file(path: str) -> bool:
    return bool(re.search(r"lock|shrinkwrap|\.sum$|^constraints", posixpath.basename(path)))


def required_by(path: str, data: bytes) -> set[Required]:
    if not data or not (kind := _kind(path)):
        return set()
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    try:
        return set(kind[1](text))
    except (*_UNREADABLE, yaml.YAMLError, configparser.Error):
        return {("", "a file that cannot be parsed")}


def _kind(path: str) -> tuple[str, _Reader] | None:
    name = "requirements.txt" if re.search(r"(^|/)requirements/.*\.(txt|in)$", path) else posixpath.basename(path)
    return next(((kind, read) for kind, names, read in _KINDS if any(fnmatch(name, n) for n in names.split())), None)


def _at(whole: object, *paths: str) -> list[Any]:
    """The values at dotted paths through nested tables, in which `*` stands for every key."""
    found = []
    for path in paths:
        values = [whole]
        for key in path.split("."):
            tables = (each for each in values if isinstance(each, dict))
            values = [value for table in tables for name, value in table.items() if key in (name, "*")]
        found += values
    return found


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)


def _pep508(lines: Iterable[object]) -> Iterator[Required]:
    for line in filter(None, (_text(each).strip() for each in lines)):
        try:
            parsed = Requirement(line)
        except InvalidRequirement:
            yield "", line
        else:
            yield canonicalize_name(parsed.name), str(parsed).removeprefix(parsed.name).strip() or "*"


def _python_table(tables: Iterable[Mapping[str, object]]) -> Iterator[Required]:
    return (
        (canonicalize_name(name), _text(spec)) for each in tables for name, spec in each.items() if name != "python"
    )


def _pyproject(text: str) -> Iterator[Required]:
    lists = (
        "project.dependencies project.optional-dependencies.* dependency-groups.* build-system.requires "
        "tool.uv.dev-dependencies tool.uv.constraint-dependencies tool.uv.override-dependencies "
        "tool.pdm.dev-dependencies.* tool.hatch.envs.*.dependencies"
    )
    tables = "tool.poetry.dependencies tool.poetry.dev-dependencies tool.poetry.group.*.dependencies tool.uv.sources"
    whole = tomllib.loads(text)
    yield from _pep508(line for each in _at(whole, *lists.split()) for line in each)
    yield from (each for table in _at(whole, "tool.tox") for each in _tox_tables(table))
    yield from _python_table(_at(whole, *tables.split()))


def _requirements(text: str) -> Iterator[Required]:
    return _pep508(re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line) for line in text.replace("\\\n", " ").splitlines())


def _setup_py(text: str) -> Iterator[Required]:
    nodes = list(ast.walk(ast.parse(text)))
    values = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg in _SETUP_KEYS]
    for table in (node for node in nodes if isinstance(node, ast.Dict)):
        pairs = zip(table.keys, table.values, strict=True)
        values += [value for key, value in pairs if isinstance(key, ast.Constant) and key.value in _SETUP_KEYS]
    names = {node.id for value in values for node in ast.walk(value) if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            values += [node.value] if any(ast.unparse(target) in names for target in targets) else []
    constants = (node.value for value in values for node in ast.walk(value) if isinstance(node, ast.Constant))
    return _requirements("\n".join(each for each in constants if isinstance(each, str)))


def _setup_cfg(text: str) -> Iterator[Required]:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    values = [parser.get("options", key, fallback="") for key in _SETUP_KEYS]
    if parser.has_section("options.extras_require"):
        values += parser["options.extras_require"].values()
    return _requirements("\n".join(values))


def _tox_ini(text: str) -> Iterator[Required]:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    values = (parser.get(section, key, fallback="") for section in parser.sections() for key in ("deps", "requires"))
    # A line may begin with the environments that it is for.
    return _requirements(re.sub(r"(?m)^[\w{},.!-]+:\s+", "", "\n".join(values)))


def _tox_tables(table: object) -> Iterator[Required]:
    keys = ("requires", "env_run_base.deps", "env_pkg_base.deps", "env.*.deps")
    return _pep508(line for each in _at(table, *keys) for line in each)


def _pipfile(text: str) -> Iterator[Required]:
    return _python_table(_at(tomllib.loads(text), "packages", "dev-packages"))


def _pipfile_lock(text: str) -> Iterator[Required]:
    groups = (group for name, group in json.loads(text).items() if name != "_meta")
    return _python_table({name: each.get("version", each) for name, each in group.items()} for group in groups)


def _python_lock(text: str) -> Iterator[Required]:
    whole = tomllib.loads(text)
    for each in whole.get("package", whole.get("packages", [])):
        source = each.get("source", {})
        if not {"editable", "virtual", "directory"} & {*source, *each, source.get("type")}:
            commit = source.get("git") or source.get("resolved_reference")
            yield canonicalize_name(each["name"]), f"@ {commit}" if commit else f"=={each.get('version')}"


def _conda(text: str) -> Iterator[Required]:
    return (("", _text(line)) for each in _at(yaml.safe_load(text), "dependencies") for line in each)


def _tables(whole: object, keys: Iterable[str]) -> Iterator[Required]:
    return ((name, _text(spec)) for table in _at(whole, *keys) for name, spec in (table or {}).items())


def _package_json(text: str) -> Iterator[Required]:
    return _tables(json.loads(text), [*_NODE_TABLES, "overrides", "resolutions", "pnpm.overrides"])


def _npm_lock(text: str) -> Iterator[Required]:
    whole = json.loads(text)
    for place, each in whole.get("packages", {}).items():
        if "node_modules/" in place and not each.get("link"):
            yield place.rpartition("node_modules/")[2], _text(each.get("version"))
    waiting = [] if "packages" in whole else _at(whole, "dependencies")
    while waiting:
        for name, each in waiting.pop().items():
            yield name, _text(each.get("version"))
            waiting += _at(each, "dependencies")


def _yarn_lock(text: str) -> Iterator[Required]:
    entries = re.findall(r'^"?(@?[^@\s"]+)@(.*):\r?\n\s+version:? "?([^"\s]+)', text, re.MULTILINE)
    return ((name, version) for name, asked, version in entries if "workspace:" not in asked)


def _pnpm_lock(text: str) -> Iterator[Required]:
    section = re.search(r"^packages:\s*$(.*?)(?=^\S|\Z)", text, re.MULTILINE | re.DOTALL)
    entry = r"^  '?/?(@?[^@\s']+?)[@/]((?:\d|\w+:)[^\s('_]*?)(?:[('_].*)?:"
    return iter(re.findall(entry, section[1], re.MULTILINE) if section else ())


def _pnpm_workspace(text: str) -> Iterator[Required]:
    return _tables(yaml.safe_load(text), ["catalog", "catalogs.*", "overrides"])


def _bun_lock(text: str) -> Iterator[Required]:
    return iter(re.findall(r'": \["(@?[^@"]+)@(?!workspace:)([^"]+)"', text))


def _cargo_toml(text: str) -> Iterator[Required]:
    keys = [*_CARGO_TABLES, "workspace.dependencies", *(f"target.*.{each}" for each in _CARGO_TABLES)]
    return (each for each in _tables(tomllib.loads(text), keys) if '"path"' not in each[1])


def _cargo_lock(text: str) -> Iterator[Required]:
    return ((each["name"], each["version"]) for each in tomllib.loads(text).get("package", []) if "source" in each)


def _go(text: str) -> Iterator[Required]:
    return iter(re.findall(r"([\w.~/-]+) (v\d[\w.+-]*)", re.sub(r"//.*", "", text)))


def _pom(text: str) -> Iterator[Required]:
    root = ElementTree.fromstring(text)
    values = {each.tag.rpartition("}")[2]: each.text or "" for each in root.iterfind("{*}properties/*")}
    for each in (*root.iterfind(".//{*}dependency"), *root.iterfind(".//{*}plugin")):
        version = re.sub(r"\$\{(.*?)\}", lambda name: values.get(name[1], name[0]), each.findtext("{*}version", "*"))
        yield each.findtext("{*}artifactId", ""), version


def _composer(text: str) -> Iterator[Required]:
    whole = json.loads(text)
    yield from _tables(whole, ["require", "require-dev"])
    yield from ((each["name"], each["version"]) for key in ("packages", "packages-dev") for each in whole.get(key, []))


def _gemfile_lock(text: str) -> Iterator[Required]:
    others = "\n".join(block for block in text.split("\n\n") if not block.startswith("PATH"))
    return iter(re.findall(r"^ {4}(\S+) \((.*)\)", others, re.MULTILINE))


def _lines(pattern: str) -> _Reader:
    """A reader for a file that is a program, or in a rare format: the lines that name a dependency."""
    return lambda text: (("", line.strip()) for line in text.splitlines() if re.search(pattern, line))


_KINDS: tuple[tuple[str, str, _Reader], ...] = (
    ("python", "pyproject.toml", _pyproject),
    ("python", "setup.py", _setup_py),
    ("python", "setup.cfg", _setup_cfg),
    ("python", "requirements*.txt *[-_]requirements.txt constraints*.txt", _requirements),
    ("python", "requirements*.in *[-_]requirements.in constraints*.in", _requirements),
    ("python", "tox.ini", _tox_ini),
    ("python", "tox.toml", lambda text: _tox_tables(tomllib.loads(text))),
    ("python", "Pipfile", _pipfile),
    ("python", "Pipfile.lock", _pipfile_lock),
    ("python", "uv.lock poetry.lock pdm.lock pylock.toml", _python_lock),
    ("conda", "environment.yml environment.yaml", _conda),
    ("node", "package.json", _package_json),
    ("node", "package-lock.json npm-shrinkwrap.json", _npm_lock),
    ("node", "yarn.lock", _yarn_lock),
    ("node", "pnpm-lock.yaml", _pnpm_lock),
    ("node", "pnpm-workspace.yaml", _pnpm_workspace),
    ("node", "bun.lock", _bun_lock),
    ("cargo", "Cargo.toml", _cargo_toml),
    ("cargo", "Cargo.lock", _cargo_lock),
    ("go", "go.mod go.sum", _go),
    ("java", "pom.xml", _pom),
    ("java", "build.gradle build.gradle.kts", _lines(r"""["'][\w.-]+:[\w.-]+(:[^"']+)?["']|\bid\b.*\bversion\b""")),
    ("java", "libs.versions.toml", _lines(r"^[^#]*=")),
    ("ruby", "Gemfile *.gemspec", _lines(r"^\s*gem\b|^[^#]*add_\w*dependency")),
    ("ruby", "Gemfile.lock", _gemfile_lock),
    ("php", "composer.json composer.lock", _composer),
    ("elixir", "mix.exs mix.lock", _lines(r'\{:\w+, ("|git|:)')),
    ("dotnet", "*.csproj packages.lock.json", _lines(r'<PackageReference|"resolved"')),
)
