import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from shoal.core.proof import Untested
from shoal.git.tree import Tree
from shoal.project.dependencies.changes import Read, content, is_own_manifest, requirements_in
from shoal.project.dependencies.installed import satisfies
from shoal.project.dependencies.installing import is_member
from shoal.project.dependencies.requirements import ecosystem_of
from shoal.project.invocation import Invocation, path_from

_PIP = re.compile(r"\bpip[\d.]*\b.* (install|sync|compile)\b|\bpip-(sync|compile)\b")
_PROJECT = ("pyproject.toml", "setup.py", "setup.cfg")
_INCLUDED = re.compile(r"(?m)^\s*(?:-[rc]\s*|--(?:requirement|constraint)[ =]+)(\S+)")
_LOCAL = re.compile(r"(?m)^\s*(?:-e\s*|--editable[ =]+)?(\.[^\s\[]*)")
_FOLDER_OPTIONS = ("--prefix", "--cwd", "--dir", "--directory", "--project", "-C")
_FILE_OPTIONS = ("--manifest-path", "--file", "-f")
_INSTALLS_NOTHING = {"--dry-run", "--global", "-g", "--help", "--version"}
# Each tool, with the names of the manifests that it reads. With none, it reads all of its ecosystem.
_TOOLS = (
    (r"\buv sync\b.* --frozen\b", "python", "uv.lock"),
    (r"\buv sync\b", "python", "pyproject.toml setup.py setup.cfg uv.lock"),
    (r"\bpoetry\b.* (sync|install)\b", "python", "pyproject.toml poetry.lock"),
    (r"\b(pdm|rye) (sync|install)\b", "python", "pyproject.toml pdm.lock"),
    (r"\bpipenv (sync|install)\b", "python", "Pipfile Pipfile.lock"),
    (r"(^|[ /])tox( |$)", "python", "tox.ini tox.toml"),
    (r"\b(p?npm|yarn|bun)\b(?!.* run ).* (ci|i|install)( |$)|\byarn( --cwd \S+| --\S+)*$", "node", ""),
    (r"\b(conda|\w*mamba)\b.* (env (create|update)\b|(create|install|update)\b.* (-f|--file)\b)", "conda", ""),
    (r"\bcomposer\b.* (install|update)\b", "php", ""),
    # These resolve the manifest each time, and fail on what they cannot find.
    (r"\bcargo (?!fmt\b|install\b)|\bmaturin\b", "cargo", ""),
    (r"\bgo (test|build|run|vet|mod)\b|\bgotestsum\b", "go", ""),
    (r"\b(mvnw?|gradlew?)( |$)", "java", ""),
    (r"(^|[ /])bundle( |$)", "ruby", ""),
    (r"(^|[ /])mix ", "elixir", ""),
    (r"\bdotnet ", "dotnet", ""),
)
_READ_ALL_BELOW = ("java", "ruby", "elixir", "dotnet")


class Installers:
    """The manifests that the user's own commands install or resolve."""

    def __init__(self, commands: Sequence[Invocation], tree: Tree, read: Read) -> None:
        self._tree, self._read = tree, read
        self._manifests = [path for path, _ in tree.walk() if ecosystem_of(path)] if commands else []
        self.installed: set[str] = set()
        for command in (each for each in commands if _INSTALLS_NOTHING.isdisjoint(each.words)):
            if found := _PIP.search(command.text):
                self._pip(command, takes_lists="install" not in found.groups())
            elif tool := next((each for each in _TOOLS if re.search(each[0], command.text)), None):
                self.installed.update(self._read_by(command, tool[1], tool[2].split()))

    @property
    def ecosystems(self) -> set[str]:
        return {ecosystem_of(path) for path in self.installed if is_own_manifest(path) and "tox." not in path}

    def tries(self, change: Untested) -> bool:
        """Whether the commands install `change`, or a list of versions made from its manifest that agrees."""
        folder, name = posixpath.split(change.path)
        if change.path in self.installed or not (change.wanted or self._tree.file(change.path)):
            return change.path in self.installed or ecosystem_of(change.path) in self.ecosystems
        locks = [name.removesuffix(".in") + ".txt"] if name.endswith(".in") else ["uv.lock"] * (name in _PROJECT)
        for lock in self.installed.intersection(posixpath.join(folder, each) for each in locks):
            pins = [pin for each, pin in requirements_in(self._tree, lock, self._read) if each == change.name]
            versions = re.findall(r"==([\w.!+]+)", " ".join(pin.partition(";")[0] for pin in pins))
            return not change.wanted or any(satisfies(each, "python", change.wanted) for each in versions)
        return False

    def _pip(self, command: Invocation, takes_lists: bool) -> None:
        lists = [*command.values("-r", "--requirement", "-c", "--constraint")]
        lists += [word for word in command.words if takes_lists and ecosystem_of(word)]
        lists += ["requirements.txt"] * (not lists and "pip-sync" in command.text)
        lists += ["pyproject.toml"] * any(command.values("--group"))
        for word in lists:
            self._list(next(filter(self._tree.file, command.places(word)), ""))
        if "--no-deps" not in command.words:
            paths = (word for word in command.words[1:] if re.match(r"\.|.*/", word))
            for word in (*command.values("-e", "--editable"), *paths):
                self._project(command.places(word.partition("[")[0]))

    def _list(self, path: str) -> None:
        if path and path not in self.installed:
            self.installed.add(path)
            text = self._text(path)
            for name in _INCLUDED.findall(text):
                self._list(path_from(posixpath.dirname(path), name))
            for name in _LOCAL.findall(text) if path.endswith((".txt", ".in")) else ():
                self._project([path_from(posixpath.dirname(path), name), path_from("", name)])

    def _project(self, folders: Sequence[str]) -> None:
        """Add the first of `folders` that is a project, with the lists that it takes its requirements from."""
        for folder in folders:
            if paths := [path for name in _PROJECT if self._tree.file(path := posixpath.join(folder, name))]:
                self.installed.update(paths)
                text = re.sub(r"(?m)^\s*#.*", "", "\n".join(map(self._text, paths)))
                for name in re.findall(
                    r"""(?:open\(|read\w*\(|Path\(|/ |file\s*[:=][\s\[]*)["']?([\w./-]+\.(?:txt|in))\b""", text
                ):
                    self._list(path_from(folder, name))
                return

    def _read_by(self, command: Invocation, ecosystem: str, names: Sequence[str]) -> Iterator[str]:
        own = [path for path in self._manifests if ecosystem_of(path) == ecosystem]
        own = [path for path in own if not names or posixpath.basename(path) in names]
        given = [*command.values(*_FOLDER_OPTIONS), *map(posixpath.dirname, command.values(*_FILE_OPTIONS))]
        places = command.places(given[0] if given else "")
        # A tool looks for its manifest in the folders above too.
        above = [path_from("", str(each)) for each in PurePosixPath(places[0]).parents]
        homes = set(map(posixpath.dirname, own))
        top = next((each for each in (places[0], *above, *places) if each in homes), places[0])
        tops = [top, *(each for each in above if any(self._is_member(path, each) for path in own if _is_in(path, top)))]
        reads_all = ecosystem in _READ_ALL_BELOW or (ecosystem == "go" and self._tree.file(path_from(top, "go.work")))
        for path in own:
            is_below = path.startswith(posixpath.join(top, ""))
            is_own = any(_is_in(path, each) or self._is_member(path, each) for each in tops)
            if is_own or (reads_all and is_below) or (ecosystem == "cargo" and self._is_path_dependency(path, own)):
                yield path

    def _is_path_dependency(self, path: str, manifests: Sequence[str]) -> bool:
        return any(
            _is_in(path, path_from(posixpath.dirname(each), name))
            for each in manifests
            for name in re.findall(r'\bpath\s*=\s*"([^"]+)"', self._text(each))
        )

    def _is_member(self, path: str, folder: str) -> bool:
        return is_member(self._tree, path, folder, self._read)

    def _text(self, path: str) -> str:
        return content(self._tree, path, self._read).decode(errors="replace")


def _is_in(path: str, folder: str) -> bool:
    return posixpath.dirname(path) == folder
