"""Telling a check that cannot run from one that is red, by what it printed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from packaging.utils import canonicalize_name

from shoal.core.config import Config
from shoal.core.errors import UsageError
from shoal.core.text import one_line
from shoal.core.verdict import Verdict
from shoal.project.dependencies.requirements import ecosystem_of, is_lock_file, required_by
from shoal.project.files import ProjectFiles

_ANYWAY = "If the agents are meant to put this right, add --set check.may_be_missing=true."
_IN_SANDBOX = (
    "A sandbox has a network of its own, so have Shoal start the service there: name it under [services] in "
    "shoal.toml, as docs/services.md shows. Or let all agents reach yours with --set network=true."
)
_ASSERTION = re.compile(r"\W*(\w+\.)*(assert|Assertion|ComparisonFailure|expect\(|Failed: DID NOT)")
_DOWNLOAD = re.compile(
    r"Network connectivity is disabled|network (was|is) disabled|Network access disabled|but --offline was specified"
    r"|offline mode|module lookup disabled|dial tcp.*(proxy|sum)\.golang\.org|missing go\.sum entry"
    r"|No matching distribution found|Could not (resolve (all )?(dependencies|files)|transfer artifact)"
    r"|could not be resolved|Could not resolve plugin artifact|org\.gradle\.wrapper\.Download|\bENOTCACHED\b"
    r"|Couldn't find the node_modules state file|doesn't seem to (have been installed|be present in your lockfile)"
    r"|Required package missing from disk"
)
_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|[Nn]etwork is unreachable|UnknownHostException"
    r"|\b(EAI_AGAIN|ENOTFOUND|ENETUNREACH)\b|Could not resolve host|dial tcp: lookup |NameResolutionError"
    r"|failed to lookup address|Tunnel connection failed: 403"
)
_REFUSED = re.compile(
    r"(?i)connection refused|ECONNREFUSED|Error 111 connecting|Connect call failed|Connection to \S+ refused"
    r"|Can't connect to (local )?(MySQL )?server|\.s\.PGSQL\.\d+\" failed"
)
_PORT = re.compile(r"(?:(?:localhost|127\.0\.0\.1|::1\]?)(?::|', )|\bport[ =]|\.s\.PGSQL\.)(\d{2,5})\b")
_SERVICES = {
    "5432": "PostgreSQL",
    "3306": "MySQL",
    "6379": "Redis",
    "27017": "MongoDB",
    "11211": "memcached",
    "5672": "RabbitMQ",
    "9092": "Kafka",
    "9200": "Elasticsearch",
}
_DOCKER = re.compile(r"Cannot connect to the Docker daemon|valid Docker environment|fetching server API version")
_PROGRAM = re.compile(
    r"(?m)(?:^|: )([\w.+-]+): (?:command )?not found|\bspawn(?:Sync)? ([\w.+-]+) ENOENT"
    r"""|exec: \\?"([\w.+-]+)\\?": executable file not found|Cannot run program "([\w.+-]+)"|Command not found: (\S+)"""
    r"|Failed to spawn: `([\w.+-]+)`|make(?:\[\d+\])?: ([\w.+-]+): No such file"
)
_PYTHON_PROGRAM = re.compile(r"FileNotFoundError: \[Errno 2\] No such file or directory: '([\w+-]+)'")
_MODULE = re.compile(r"No module named '(\w+)'|Cannot find (?:module|package) '((?:@[\w.-]+/)?\w[\w.-]*)")
_INSTALLERS = (
    *(("uv.lock", "uv sync"), ("poetry.lock", "poetry install"), ("pnpm-lock.yaml", "pnpm install")),
    *(("yarn.lock", "yarn install"), ("package.json", "npm install"), ("Cargo.toml", "cargo fetch")),
    ("go.mod", "go mod download"),
)
_LISTENING = "0A"


def find_obstacle(config: Config, start: Verdict, files: ProjectFiles) -> UsageError | None:
    """What the check lacks on the starting commit, if that is something that no edit would supply."""
    errors = [text for text in start.failing.values() if not _ASSERTION.match(text)]
    if start.check_passed or (start.failing and not errors):
        return None
    # Where tests have run, the output also has what the passing ones logged.
    has_cause = start.passing and not any("fetch failed" in text for text in errors)
    lines = "\n".join([*errors, *([] if errors and has_cause else [start.output])]).splitlines()
    for what, line, remedy in _wants(config, lines, "_execute_child" in start.output, files):
        return UsageError(f"The check needs {what}: {one_line(line, 300)}", f"{remedy} {_ANYWAY}")
    return None


def how_to_install(command: str, files: ProjectFiles) -> str:
    """What gets the project's dependencies, to follow the word "run"."""
    is_node = re.search(r"\b(p?npm|npx|yarn|node)\b", command)
    for name, installer in _INSTALLERS:
        tool = installer.split()[0]
        is_meant = re.search(rf"\b{tool}\b", command) or (tool in ("uv", "poetry") and "pytest" in command)
        if files.nearest(name) and (is_meant or (is_node and tool in ("pnpm", "yarn", "npm"))):
            return f"`{installer}`"
    if re.search(r"\b(tox|mvnw?|gradlew?)\b", command):
        return f"`{one_line(command, 120)}` once"
    return "the project's install command"


def _wants(config: Config, lines: list[str], spawned: bool, files: ProjectFiles) -> Iterator[tuple[str, str, str]]:
    """What is wanted, the line that shows it, and the remedy."""
    install = f"Run {how_to_install(config.check.command or '', files)} in your checkout, and start again."
    install += "" if config.allow_installs else " Or add --allow-installs."
    for line in filter(_DOWNLOAD.search, lines):
        yield "packages that are not downloaded", line, install
    for found in _found(_MODULE, lines):
        if _is_dependency(name := found[found.lastindex or 0], files) and not _is_the_job(name, config, files):
            yield f"the package {name}, which is not installed", found.string, install
    for line in filter(_REFUSED.search, lines):
        if service := _service(line):
            start = "Start it." if config.network or config.sandbox == "none" else _IN_SANDBOX
            yield f"a service, {service}", line, start
    for line in filter(_DOCKER.search, lines):
        yield "Docker, which no sandbox has", line, "Give a --check without those tests, or use [services] for them."
    for line in filter(_NETWORK.search, lines):
        remedy = "Allow its hosts with --set 'allow_hosts=[\"HOST\"]', or all with --set network=true."
        if config.network or config.sandbox == "none":
            remedy = "Make that host reachable, or name your proxy's variables in `env`."
        yield "the network", line, f"{remedy} Or give a --check without those tests."
    for found in (*_found(_PROGRAM, lines), *(_found(_PYTHON_PROGRAM, lines) if spawned else ())):
        if not _is_the_job(name := found[found.lastindex or 0], config, files):
            is_package = _is_dependency(name, files)
            yield f"the program {name}", found.string, install if is_package else "Install it, so that it is on PATH."


def _found(pattern: re.Pattern[str], lines: Iterable[str]) -> list[re.Match[str]]:
    return list(filter(None, map(pattern.search, lines)))


def _is_the_job(name: str, config: Config, files: ProjectFiles) -> bool:
    """Whether the goal or the project has something of that name, which agents may be meant to write or build."""
    is_own = any(name in (PurePath(path).stem, PurePath(path).parent.name) for path in files.paths)
    return is_own or bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", config.goal))


def _is_dependency(name: str, files: ProjectFiles) -> bool:
    manifests = (path for path in files.paths if ecosystem_of(path) and not is_lock_file(path) and path.count("/") < 3)
    required = {
        canonicalize_name(each) for path in manifests for each, _ in required_by(path, files.text(path).encode())
    }
    return any(canonicalize_name(f"{prefix}{name}") in required for prefix in ("", "py", "python-"))


def _service(line: str) -> str:
    """Empty for a port that is not known to be a service's, since the project's own server may be the job."""
    for port in _PORT.findall(line):
        if port in _SERVICES or int(port) in _ports_in_use():
            return f"{_SERVICES[port]} on port {port}" if port in _SERVICES else f"the one on port {port}"
    return next((name for name in _SERVICES.values() if name.lower() in line.lower()), "")


def _ports_in_use() -> set[int]:
    """Those on which the user's own programs listen, as the kernel lists them."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path("/proc/net", table).read_text().splitlines()[1:])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}
    return ports
