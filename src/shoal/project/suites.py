"""Finding a project's own test command from its files."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from shoal.project.files import ProjectFiles, read_text
from shoal.project.python_environment import project_venv

_NOT_OWN = re.compile(r"(^|/)(node_modules|vendor|third[-_]party|testdata|_*fixtures?_*|examples?|docs?|benchmarks?)/")
_PYTHON_TESTS = r"(^|/)(test_[^/]*|[^/]*_test|tests)\.py$"
_NODE_TESTS = r"((^|/)(tests?|specs?|__tests__)/.*|[.-](test|spec)|(^|/)test)\.[cm]?[jt]sx?$"
_JVM_TESTS = r"(^|/)src/(test|\w+Test)/.*\.(java|kt|scala|groovy)$"
_PYTEST_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", "requirements.txt", "requirements-dev.txt")
_NODE_LOCKS = (("pnpm-lock.yaml", "pnpm"), ("pnpm-workspace.yaml", "pnpm"), ("yarn.lock", "yarn"))
# Without CI, Create React App and older versions of Vitest wait for changes, even with no terminal.
_WATCHES = re.compile(r"react-scripts|\bvitest(?![\w./-])(?![^&|;]*\s(--)?run\b)")
_CTEST = (
    'cmake -S . -B "$TMPDIR/build" && cmake --build "$TMPDIR/build" --parallel "$(nproc)" '
    '&& ctest --test-dir "$TMPDIR/build" --output-on-failure'
)
_MOST_READ = 500


class _Tests(NamedTuple):
    command: str
    files: int
    """How many files hold its tests. It decides between the languages of one project."""


def find_test_commands(files: ProjectFiles, environ: Mapping[str, str]) -> list[str]:
    """A test command for each language, the largest suite first. A Makefile counts only where none has tests."""
    finders: list[Callable[[ProjectFiles], _Tests | None]] = [_cargo, _go, _node, _maven, _gradle, _cmake]
    suites = [suite for suite in (*(find(files) for find in finders), _python(files, environ)) if suite]
    return [suite.command for suite in sorted(suites, key=lambda suite: -suite.files)] or _make(files)


def _tests(files: ProjectFiles, pattern: str) -> list[str]:
    return [path for path in files.matching(pattern) if not _NOT_OWN.search(path)]


def _python(files: ProjectFiles, environ: Mapping[str, str]) -> _Tests | None:
    # A test.py beside other tests, or with none in it, is more often a helper or a script.
    lone = (path for path in _tests(files, r"^(tests?/)?test\.py$") if re.search(r"\bdef test", files.text(path)))
    tests = _tests(files, _PYTHON_TESTS) or list(lone)
    if not tests and "python_files" in "".join(map(files.text, ("pytest.ini", *_PYTEST_SETTINGS))):
        tests = _tests(files, r"^test\w*/.*\.py$")
    is_project = files.nearest("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "tox.ini", "manage.py")
    if not tests or not (is_project or any("/" not in path or path.startswith("test") for path in tests)):
        return None
    venv = project_venv(files.root, str(files.folder.relative_to(files.root)), environ)
    path = environ.get("PATH", os.defpath)

    def folder_of(program: str) -> str:
        return os.path.dirname(shutil.which(program, path=f"{venv}/bin:{path}" if venv else path) or "")

    def has(program: str) -> bool:
        return bool(folder_of(program))

    launcher = next((f"{tool} run " for tool in ("uv", "poetry") if files.nearest(f"{tool}.lock") and has(tool)), "")
    # A pytest from elsewhere would not see what the project's venv holds.
    has_pytest = any(venv.glob("lib/python*/site-packages/_pytest")) if venv else has("pytest")
    if not (venv and has_pytest) and has("tox") and (built := _tox_environment(files)):
        return _Tests(f"tox -e {shlex.quote(built)}", len(tests))
    texts = [files.text(path) for path in tests[:_MOST_READ]]
    needs_pytest = files.matching(r"(^|/)(pytest\.(ini|toml)|conftest\.py)$") or "pytest" in "".join(texts)
    names_pytest = needs_pytest or any("pytest" in files.text(name) for name in _PYTEST_SETTINGS)
    python = "python" if launcher or has("python") else "python3"
    if "manage.py" in files.paths and "django" in files.text("manage.py") and not names_pytest:
        return _Tests(f"{launcher}{python} manage.py test", len(tests))
    only_classes = any("TestCase" in text for text in texts) and not re.search(r"(?m)^def test", "\n".join(texts))
    # A venv without pytest shows that its owner does without it, whatever the settings name.
    if only_classes and not has_pytest and not (needs_pytest if venv else names_pytest):
        return _Tests(f"{launcher}{python} -m unittest{_discovery(files, tests)}", len(tests))
    # Pytest does not collect a file called test.py or tests.py unless it is named.
    named = [path for path in tests if path.rpartition("/")[2] in ("test.py", "tests.py")]
    words = ["pytest", "-q", *(named if named == tests else [])]
    if _needs_folder_on_path(files, tests, texts):
        is_in_python = launcher or (has_pytest if venv else folder_of("pytest") == folder_of(python))
        words = [python, "-m", *words] if is_in_python else [*words, "-o", "pythonpath=."]
    return _Tests(f"{launcher}{shlex.join(words)}", len(tests))


def _needs_folder_on_path(files: ProjectFiles, tests: list[str], texts: list[str]) -> bool:
    """Whether tests import from the working folder, which plain `pytest` searches only if something there asks."""
    settings = "\n".join(map(files.text, ("pytest.ini", "pytest.toml", *_PYTEST_SETTINGS)))
    if "conftest.py" in files.paths or re.search(r"(?m)^\s*pythonpath\s*=", settings):
        return False
    own = {path.partition("/")[0].removesuffix(".py") for path in files.matching(r"\.py$")}
    inner = [text for path, text in zip(tests, texts, strict=False) if "/" in path]
    inner += map(files.text, _tests(files, r"/conftest\.py$"))
    return not own.isdisjoint(re.findall(r"(?m)^\s*(?:from|import) +(\w+)", "\n".join(inner)))


def _discovery(files: ProjectFiles, tests: list[str]) -> str:
    """The options by which unittest finds `tests`. It looks only in packages, and only for test*.py."""
    top = os.path.commonpath([os.path.dirname(path) for path in tests])
    is_reached = not top or ("/" not in top and f"{top}/__init__.py" in files.paths)
    options = [] if is_reached else ["-s", top]
    if all(path.endswith("_test.py") for path in tests):
        options += ["-p", "*_test.py"]
    return f" discover {shlex.join(options)}" if options else ""


def _tox_environment(files: ProjectFiles) -> str:
    """The tox environment for tests that was built last."""
    built = [info for info in files.folder.glob(".tox/*/.tox-info.json") if info.is_file()]
    for_tests = [each for each in built if re.fullmatch(r"(py(py)?[\d.]*|3\.\d+|tests?|unit)(-.+)?", each.parent.name)]
    return max(for_tests, key=os.path.getmtime).parent.name if for_tests else ""


def _node(files: ProjectFiles) -> _Tests | None:
    package = _json(files.text("package.json"))
    locked = (tool for name, tool in _NODE_LOCKS if files.nearest(name))
    declared = re.match(r"(pnpm|yarn|npm)@", str(package.get("packageManager")))
    tool = declared[1] if declared else next(locked, "npm")
    count = len(_tests(files, _NODE_TESTS))
    members = [_json(files.text(path)) for path in _tests(files, r"/package\.json$")]
    scripts = [member["scripts"]["test"] for member in members if _test_script(member) == "test"]
    name = _test_script(package)
    prefix = "CI=true " if any(map(_WATCHES.search, [package["scripts"][name] if name else "", *scripts])) else ""
    if name:
        return _Tests(f"{prefix}{tool} test" if name == "test" else f"{prefix}{tool} run {name}", count)
    if not scripts or not (package.get("workspaces") or "pnpm-workspace.yaml" in files.paths):
        return None
    if tool == "pnpm":
        return _Tests(f"{prefix}pnpm --recursive --no-bail test", count)
    if tool == "yarn" and "__metadata:" in read_text(files.nearest("yarn.lock")):
        return _Tests(f"{prefix}yarn workspaces foreach --all run test", count)
    # Yarn 1 has no way to pass over a member without tests, and npm runs the same scripts.
    return _Tests(f"{prefix}npm test --workspaces --if-present", count)


def _test_script(package: Mapping[str, Any]) -> str:
    """The name of a script that runs tests and then ends."""
    scripts = package.get("scripts")
    for name in ("test", "test:ci", "test:run", "test:unit"):
        script = scripts.get(name) if isinstance(scripts, dict) else None
        if isinstance(script, str) and not re.search(r"no test specified|--watch(All)?(\s|$)|^\s*$", script):
            return name
    return ""


def _json(text: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(text), dict):
            return found
    return {}


def _cargo(files: ProjectFiles) -> _Tests | None:
    if "Cargo.toml" not in files.paths:
        return None
    sources = _tests(files, r"\.rs$")[:_MOST_READ]
    count = sum(bool(re.search(r"#\[(\w+::)?(rs)?test\b|//[/!] ```", files.text(path))) for path in sources)
    whole = " --workspace" if re.search(r"(?m)^\[workspace\]", files.text("Cargo.toml")) else ""
    return _Tests(f"cargo test{whole * ('default-members' not in files.text('Cargo.toml'))}", count) if count else None


def _go(files: ProjectFiles) -> _Tests | None:
    if not (count := len(_tests(files, r"_test\.go$"))):
        return None
    if "go.work" in files.paths and "go.mod" not in files.paths:
        return _Tests("go test $(go list -m -f '{{.Path}}/...')", count)
    return _Tests("go test ./...", count) if files.nearest("go.mod") else None


def _maven(files: ProjectFiles) -> _Tests | None:
    if "pom.xml" not in files.paths or not (count := len(_tests(files, _JVM_TESTS))):
        return None
    return _Tests(f"{_wrapper(files, 'mvnw') or 'mvn'} --batch-mode test", count)


def _gradle(files: ProjectFiles) -> _Tests | None:
    if not files.matching(r"^(build|settings)\.gradle(\.kts)?$") or not (count := len(_tests(files, _JVM_TESTS))):
        return None
    return _Tests(f"{_wrapper(files, 'gradlew') or 'gradle'} test --continue", count)


def _wrapper(files: ProjectFiles, name: str) -> str:
    if not (script := files.nearest(name)):
        return ""
    path = os.path.relpath(script, files.folder)
    return f"sh {path}" if not files.is_executable(script) else path if "/" in path else f"./{path}"


def _cmake(files: ProjectFiles) -> _Tests | None:
    if not re.search(r"(?im)^\s*(enable_testing\s*\(|include\s*\(\s*CTest\b)", files.text("CMakeLists.txt")):
        return None
    return _Tests(_CTEST, len(_tests(files, r"(?i)test.*\.(c|cc|cpp|cxx)$")))


def _make(files: ProjectFiles) -> list[str]:
    text = "".join(map(files.text, ("GNUmakefile", "makefile", "Makefile")))
    rules = re.findall(r"(?m)^([\w .-]+?)\s*::?(?![:=])", text)
    targets = {target for rule in rules for target in rule.split()}
    return [f"make {target}" for target in ("test", "check", "tests") if target in targets][:1]
