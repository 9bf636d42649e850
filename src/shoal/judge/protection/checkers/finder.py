"""The files of the starting commit that a command runs, at any depth."""

import json
import posixpath
import re
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import filter as matching

from shoal.judge.protection.checkers.make import Makefile
from shoal.judge.protection.checkers.shell import UNKNOWN, ShellCommand, commands_in

_SHELL = re.compile(r"(?:ba|da|z|k)?sh|source|\.")
_INTERPRETER = re.compile(r"python[\d.]*|pypy3?|node|tsx|ts-node|ruby|perl|php|lua(?:jit)?|Rscript|tclsh|bats|awk")
_COMPILER = re.compile(r"(?:cc|c\+\+|gcc|g\+\+|clang|clang\+\+|rustc|javac|go)(?:-[\d.]+)?")
_WRAPPERS = {
    *("env", "exec", "command", "time", "timeout", "nice", "nohup", "stdbuf", "xargs", "valgrind", "xvfb-run"),
    *("uv", "poetry", "pipenv", "pdm", "hatch", "bundle", "npx", "cross-env", "c8", "nyc", "find", UNKNOWN),
}
_PACKAGE_MANAGERS = {"npm", "yarn", "pnpm", "bun"}
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_CMAKE = ("CMakeLists.txt", "*.cmake", "CMakePresets.json")
_GRADLE = ("build.gradle*", "settings.gradle*", "gradlew")
# The files that tell each tool what to run, in any folder.
_TOOL_FILES = {
    **dict.fromkeys(("cmake", "ctest"), _CMAKE),
    **dict.fromkeys(("gradle", "gradlew"), _GRADLE),
    **dict.fromkeys(("mvn", "mvnw"), ("pom.xml", "mvnw")),
    "meson": ("meson.build",),
    "tox": ("tox.ini", "tox.toml"),
    "nox": ("noxfile.py",),
    "just": ("[Jj]ustfile", ".justfile"),
    "task": ("Taskfile.y*ml",),
    "rake": ("Rakefile",),
}
_NAMED_FOR_CHECKING = re.compile(
    r"(?<![a-z])(?:(?:run)?(?:check|test)|checker|verify|grader?|judge|assert(?:ion)?|harness)s?(?![a-z])",
    re.IGNORECASE,
)
_TOOL_FOLDER = re.compile(r"(?:^|/)(?:\.?ci|\.github|scripts?|tools|hack|checks)/")
_SCRIPT_ENDINGS = (".sh", ".bash", ".py", ".js", ".cjs", ".mjs", ".ts", ".rb", ".pl")
_MENTION = re.compile(r"""["'\s(}]([\w./-]+\.\w{1,4})(?=["'\s)])|(?:import |from |require\()["']?([\w./-]+)""")
_BLIND_COMMANDS = {"exit", "echo", "printf", "true", "false", ":", "set", "shift", "sleep"}
_EXAMINES = re.compile(r"import|require|include|open|assert|exec|system|load|\buse\b|`|File|\bif\b|unless")
_MOST_STEPS = 5000


@dataclass
class Checkers:
    """What a command runs."""

    files: set[str] = field(default_factory=set)
    """Scripts and build files whose exit code is, or leads to, the verdict."""
    doubtful: set[str] = field(default_factory=set)
    """The `files` that may be the product itself, since neither their name nor their place says otherwise."""
    watched: set[str] = field(default_factory=set)
    """Programs whose output is compared with something, or that examine nothing. They are the product."""
    package_scripts: dict[str, set[str]] = field(default_factory=dict)
    """For each package.json, the scripts of it that run."""
    overriding: set[str] = field(default_factory=set)
    """Makefiles that do not exist, and that make would read if they did."""
    named: set[str] = field(default_factory=set)
    """Every word of the commands that could be a path, whether or not the file exists."""
    commands: list[tuple[list[str], list[str]]] = field(default_factory=list)
    """The words of each command, and the folders that it may run in, likeliest first."""


class Finder:
    """Reads a command, then each script that it runs, and so on."""

    def __init__(self, paths: Collection[str], read: Callable[[str], str]) -> None:
        self._paths = paths
        self._read = read
        self._found = Checkers()
        self._waiting: deque[tuple[str, str, str]] = deque()
        """Shell scripts, each with the folder that it runs in and the one that it lies in."""
        self._seen: set[tuple[str, ...]] = set()

    def find(self, command: str, folder: str) -> Checkers:
        self._follow(command, folder, folder)
        while self._waiting:
            script, folder, home = self._waiting.popleft()
            folders = [folder, home]
            for each in commands_in(script):
                if each.words[:1] == ["cd"] and len(each.words) > 1 and UNKNOWN not in each.words[1]:
                    folders.insert(0, self._entered(each.words[1], folders))
                elif each.words:
                    self._found.commands.append((each.words, [*folders]))
                    self._found.named.update(_joined(folders[0], word.partition("::")[0]) for word in each.words)
                    self._examine(each, folders)
        return self._found

    def _entered(self, name: str, folders: list[str]) -> str:
        """The folder that `cd name` enters. An earlier `cd` may have ended with its subshell."""
        places = [_joined(folder, name) for folder in folders]
        known = (each for each in places if not each or any(path.startswith(f"{each}/") for path in self._paths))
        return next(known, places[0])

    def _is_new(self, *step: str) -> bool:
        is_new = step not in self._seen and len(self._seen) < _MOST_STEPS
        self._seen.add(step)
        return is_new

    def _follow(self, script: str, folder: str, home: str) -> None:
        if self._is_new(script, folder, home):
            self._waiting.append((script, folder, home))

    def _examine(self, command: ShellCommand, folders: list[str]) -> None:
        is_wrapped = command.words[0] in _WRAPPERS
        for number, word in enumerate(command.words if is_wrapped else command.words[:1]):
            if self._run(word, command.words[number + 1 :], command.output_is_read, folders):
                return

    def _run(self, program: str, rest: list[str], is_read: bool, folders: list[str]) -> bool:
        """Whether `program` is one whose files can be known."""
        name = posixpath.basename(program)
        operands = [word for word in rest if not word.startswith("-")]
        if name in ("make", "gmake"):
            self._make(rest, folders[0])
        elif name in _PACKAGE_MANAGERS:
            self._package_script(operands, folders[0])
        elif name in _TOOL_FILES:
            self._tool_files(name, folders)
        elif _SHELL.fullmatch(name) and any(re.fullmatch(r"-\w*c", word) for word in rest):
            for script in [word for word in operands if word != "pipefail"][:1]:
                self._follow(script, *folders[:2])
        elif _SHELL.fullmatch(name) or _INTERPRETER.fullmatch(name) or name == "coverage":
            self._interpreted(rest, is_read, folders, is_shell=bool(_SHELL.fullmatch(name)))
        elif _COMPILER.fullmatch(name):
            for path in (path for word in operands for path in self._resolve(word, folders)):
                if _NAMED_FOR_CHECKING.search(posixpath.basename(path)) and re.search(r"\bmain\s*\(", self._read(path)):
                    self._found.files.add(path)
        elif paths := self._resolve(program, folders) if "/" in program else []:
            for path in paths:
                self._script(path, is_read, folders)
        else:
            return False
        return True

    def _interpreted(self, words: list[str], is_read: bool, folders: list[str], is_shell: bool) -> None:
        for flag, word in zip(["", *words], words, strict=False):
            if not is_shell and flag in ("-c", "-e"):
                return self._mentions(word, folders)
            if not is_shell and flag == "-m" and word != "coverage":
                module = word.replace(".", "/")
                paths = self._resolve(f"{module}.py", folders) or self._resolve(f"{module}/__main__.py", folders)
                for path in paths:
                    self._script(path, is_read, folders)
                return self._tool_files(word, folders) if word in _TOOL_FILES else None
            if not word.startswith("-") and (
                paths := self._resolve(word, folders) or self._resolve(f"{word}.js", folders)
            ):
                for path in paths:
                    self._script(path, is_read, folders, is_shell)
                if flag not in ("-r", "--require", "--import"):
                    return None
        return None

    def _script(self, path: str, is_read: bool, folders: list[str], is_shell: bool = False) -> None:
        is_named = bool(_NAMED_FOR_CHECKING.search(path))
        is_doubtful = not is_named and not _TOOL_FOLDER.search(path)
        text, home = self._read(path), posixpath.dirname(path)
        is_shell = is_shell or path.endswith((".sh", ".bash")) or bool(re.match(r"#!.*\b(?:ba|da|z|k)?sh\b", text))
        if is_doubtful and (is_read or _examines_nothing(text, is_shell)):
            self._found.watched.add(path)
            return
        self._found.files.add(path)
        if is_doubtful:
            self._found.doubtful.add(path)
        if is_shell:
            self._follow(text, folders[0], home)
        elif self._is_new(path):
            self._mentions(text, [folders[0], home])

    def _mentions(self, text: str, folders: list[str]) -> None:
        """Follow the scripts that `text` mentions. It also starts the product, so only a name or a place can tell."""
        for file, module in _MENTION.findall(text):
            spellings = [file] if file else [module, f"{module}.js", f"{module.strip('.').replace('.', '/')}.py"]
            for path in (path for spelling in spellings for path in self._resolve(spelling, folders)):
                stem = posixpath.basename(path).partition(".")[0]
                if path.endswith(_SCRIPT_ENDINGS) and (_NAMED_FOR_CHECKING.match(stem) or _TOOL_FOLDER.search(path)):
                    self._script(path, False, folders)

    def _tool_files(self, tool: str, folders: list[str]) -> None:
        if self._is_new(tool):
            patterns = [spelling for name in _TOOL_FILES[tool] for spelling in (name, f"*/{name}")]
            for path in {path for pattern in patterns for path in matching(self._paths, pattern)}:
                self._found.files.add(path)
                self._mentions(self._read(path), [posixpath.dirname(path), *folders])

    def _make(self, words: list[str], folder: str) -> None:
        names, targets = list(_MAKEFILES), []
        for flag, word in zip(["", *words], words, strict=False):
            if flag == "-C" or word.startswith(("-C", "--directory=")):
                folder = _joined(folder, word.removeprefix("-C").removeprefix("--directory="))
            elif flag == "-f":
                names = [word]
            elif not word.startswith("-") and "=" not in word and not word.isdigit() and UNKNOWN not in word:
                targets.append(word)

        def read(name: str) -> str:
            paths = self._resolve(name, [folder])
            self._found.files.update(paths)
            self._found.overriding.update(() if paths else [_joined(folder, name)])
            return "\n".join(map(self._read, paths))

        for name in [name for name in names if _joined(folder, name) in self._paths][:1]:
            self._found.overriding.update(_joined(folder, each) for each in names[: names.index(name)])
            for recipe in Makefile(name, read).recipes(targets) if self._is_new(folder, name, *targets) else ():
                self._follow(recipe, folder, folder)

    def _package_script(self, operands: list[str], folder: str) -> None:
        wanted = [{"t": "test"}.get(word, word) for word in operands if word not in ("run", "run-script")]
        manifests = [_joined(folder, "package.json"), *(_joined(folder, f"{word}/package.json") for word in operands)]
        for path in (path for path in manifests if path in self._paths):
            with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                scripts = json.loads(self._read(path))["scripts"]
                script = next((word for word in wanted if word in scripts), "")
                for name in (f"pre{script}", script, f"post{script}") if script else ():
                    self._found.package_scripts.setdefault(path, set()).add(name)
                    self._follow(str(scripts.get(name, "")), *[posixpath.dirname(path)] * 2)

    def _resolve(self, word: str, folders: list[str]) -> list[str]:
        """The files that `word` names. What comes before an unknown part is taken to be one of `folders`."""
        if UNKNOWN in word:
            word = word.rpartition(UNKNOWN)[2].lstrip("/")
        for path in (_joined(folder, word) for folder in folders if word):
            if found := matching(self._paths, path) if "*" in path else [path] * (path in self._paths):
                return found
        return []


def _examines_nothing(script: str, is_shell: bool) -> bool:
    """Whether a script asserts nothing and can see no other file. It is then the product, whoever runs it."""
    if is_shell:
        programs = {each.words[0] for each in commands_in(script) if each.words}
        return programs <= _BLIND_COMMANDS and not re.search(r"[<\[*]", script)
    return not _EXAMINES.search(script)


def _joined(folder: str, path: str) -> str:
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined
