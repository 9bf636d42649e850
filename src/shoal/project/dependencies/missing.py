"""Which of a project's requirements a failed import stands for, and the command that installs it."""

import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from packaging.utils import canonicalize_name

from shoal.core.text import one_line
from shoal.project.dependencies.installed import distributions, site_folders
from shoal.project.dependencies.requirements import ecosystem_of, is_lock_file, required_by
from shoal.project.files import ProjectFiles

_PACKAGES_OF = {
    "attr": "attrs",
    "Bio": "biopython",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python opencv-python-headless opencv-contrib-python",
    "fitz": "pymupdf",
    "git": "gitpython",
    "grpc": "grpcio",
    "MySQLdb": "mysqlclient",
    "PIL": "pillow",
    "pkg_resources": "setuptools",
    "rest_framework": "djangorestframework",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}
_USUAL_NAMES = ("{}", "py{}", "python-{}", "{}-python", "{}-py", "{}-binary")
_INSTALLERS = (
    *(("uv.lock", "uv sync"), ("poetry.lock", "poetry install"), ("pnpm-lock.yaml", "pnpm install")),
    *(("yarn.lock", "yarn install"), ("package.json", "npm install"), ("Cargo.toml", "cargo fetch")),
    ("go.mod", "go mod download"),
)
_MOST_READ = 500


def package_of(name: str, files: ProjectFiles) -> str:
    """The requirement that is known to hold the module or program `name`, if the project has it."""
    required = {canonicalize_name(each) for _, each, _ in _requirements(files)}
    names = [*(form.format(name) for form in _USUAL_NAMES), *_PACKAGES_OF.get(name, "").split()]
    return next((each for each in map(canonicalize_name, names) if each in required), "")


def uninstalled_package_of(module: str, files: ProjectFiles, environ: Mapping[str, str]) -> str:
    """A requirement that is not installed, and that may hold a Python module whose name is not its own."""
    if not (sites := site_folders(files.root, str(files.folder.relative_to(files.root)), environ)):
        return ""
    installed = {name for site in sites for name in distributions(site)}
    declared = {(name, wanted) for kind, name, wanted in _requirements(files) if kind == "python"}
    absent = sorted(name for name, wanted in declared if name not in installed and ";" not in wanted)
    # Agents may be meant to write the module, so a likeness of names counts only if more than tests import it.
    letters = module.lower().replace("_", "")
    alike = [name for name in absent if len(letters) > 2 and letters in name.replace("-", "")]
    code = [path for path in files.matching(r"\.py$") if not re.search(r"(^|[/_])test", path)][:_MOST_READ]
    imports = re.compile(rf"(?m)^\s*(from|import) {re.escape(module)}\b")
    return alike[0] if alike and any(imports.search(files.text(path)) for path in code) else ""


def how_to_install(command: str, files: ProjectFiles, package: str = "") -> str:
    """What gets the project's dependencies, with `package` among them, to follow the word "run"."""
    is_node = re.search(r"\b(p?npm|npx|yarn|node)\b", command)
    for name, installer in _INSTALLERS:
        tool = installer.split()[0]
        is_python = tool in ("uv", "poetry")
        is_meant = re.search(rf"\b{tool}\b", command) or (is_python and "pytest" in command)
        if files.nearest(name) and (is_meant or (is_node and tool in ("pnpm", "yarn", "npm"))):
            wanted = package or ("pytest" if "pytest" in command else "")
            return f"`{(is_python and wanted and _getting(wanted, tool, files)) or installer}`"
    if re.search(r"\b(tox|mvnw?|gradlew?)\b", command):
        return f"`{one_line(command, 120)}` once"
    return "the project's install command"


def _requirements(files: ProjectFiles) -> Iterator[tuple[str, str, str]]:
    for path in files.paths:
        if path.count("/") < 3 and (kind := ecosystem_of(path)) and not is_lock_file(path):
            yield from ((kind, name, wanted) for name, wanted in required_by(path, files.text(path).encode()) if name)


def _getting(package: str, tool: str, files: ProjectFiles) -> str:
    """The command that installs `package`. Empty where the tool's plain command does."""
    is_uv = tool == "uv"
    # Without --inexact, uv would remove the other extras that the user has installed.
    extra = "uv sync --inexact --extra" if is_uv else "poetry install --extras"
    group = "uv sync --inexact --group" if is_uv else "poetry install --with"
    # A plugin such as pytest-cov brings pytest with it.
    holds = re.compile("[-_.]".join(map(re.escape, package.split("-"))) + r"(?!\w)", re.IGNORECASE).match
    with suppress(ValueError, TypeError, AttributeError):
        whole = tomllib.loads(files.text("pyproject.toml"))
        project, tools = whole.get("project", {}), whole.get("tool", {})
        groups = {name: each.get("dependencies", {}) for name, each in tools.get("poetry", {}).get("group", {}).items()}
        groups |= whole.get("dependency-groups", {})
        extras = project.get("optional-dependencies", {})
        places = [
            ("", project.get("dependencies", ())),
            ("", groups.get("dev", ()) if is_uv else ()),
            *((f"{group} {shlex.quote(name)}", each) for name, each in groups.items()),
            *((f"{extra} {shlex.quote(name)}", each) for name, each in extras.items()),
        ]
        for command, lines in places:
            if any(isinstance(line, str) and holds(line) for line in lines):
                return command
    is_locked = f'name = "{package}"' in files.text(f"{tool}.lock")
    if is_locked or package_of(package, files) or "pyproject.toml" not in files.paths:
        return ""
    return f"uv add --dev {package}" if is_uv else f"poetry add --group dev {package}"
