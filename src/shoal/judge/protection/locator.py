import posixpath
import re
from collections import defaultdict
from functools import cache, cached_property

from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.judge.runners.junit import modules_of
from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.declared import declared_tests

_CARGO_TARGET = re.compile(r"[\w-]+\.(lib|doc|bin|test)(?:\.([\w-]+))?")


class Locator:
    """Finds where one tree declares a test, by the name that a report gives it."""

    def __init__(self, store: Store, tree: Tree, prefix: str) -> None:
        """`prefix` is the folder in which the check runs, with its slash."""
        self._store = store
        self._tree = tree
        self._prefix = prefix
        self._declared = cache(lambda path: declared_tests(path, store.unfiltered(path, tree.file(path))))
        self._files_of_module = cache(self._find_module)

    def of(self, tree: Tree) -> "Locator":
        return Locator(self._store, tree, self._prefix)

    def source_of(self, test: str) -> str | None:
        """The file that the name itself points to, as in Python, JavaScript and Java."""
        return self._files_of_module(test.partition("::")[0])[0]

    def python_module(self, name: str) -> str | None:
        return self._dotted.get(name)

    def files_of(self, test: str) -> list[str]:
        """The files that may hold `test`. For the name of a module or package, all its files."""
        source, others = self._files_of_module(test.partition("::")[0])
        if source or "::" not in test:
            return [source] if source else others
        return list(dict.fromkeys(path for path, _ in self.declarations(test)))

    def declarations(self, test: str) -> list[tuple[str, Declared]]:
        source, others = self._files_of_module(test.partition("::")[0])
        paths = [source] if source else [path for path in others if _may_hold(path, test)]
        return [(path, each) for path in paths for each in self._declared(path) if each.is_named(test)]

    def _find_module(self, module: str) -> tuple[str | None, list[str]]:
        if self._tree.file(path := posixpath.normpath(self._prefix + module)):
            return path, []
        if target := _CARGO_TARGET.fullmatch(module):
            own = re.compile(rf"(?:^|/)tests/{target[2]}[./]" if target[1] == "test" else r"(?:^|/)src/")
            if found := [path for path in self._by_ending[".rs"] if own.search(path)]:
                return None, found
        if source := next((self._dotted[name] for name in reversed(modules_of(module)) if name in self._dotted), None):
            return source, []
        return None, self._go_packages.get(module, [])

    @cached_property
    def _by_ending(self) -> defaultdict[str, list[str]]:
        paths = defaultdict(list)
        for path, _ in self._tree.walk():
            paths[posixpath.splitext(path)[1]].append(path)
        return paths

    @cached_property
    def _dotted(self) -> dict[str, str]:
        """Files by dotted name. A runner has a root of its own, so any end of a path counts that only one file has."""
        paths = self._by_ending[".py"] + self._by_ending[".java"]
        ends = defaultdict(list)
        for path in paths:
            parts = posixpath.splitext(path)[0].split("/")
            for start in range(len(parts)):
                ends[".".join(parts[start:])].append(path)
        unique = {name: found[0] for name, found in ends.items() if len(found) == 1}
        spellings = ((spelling, path) for path in paths for spelling in (path, path.removeprefix(self._prefix)))
        return unique | {posixpath.splitext(spelling)[0].replace("/", "."): path for spelling, path in spellings}

    @cached_property
    def _go_packages(self) -> dict[str, list[str]]:
        modules = {}
        for path in self._by_ending[".mod"]:
            text = self._store.unfiltered(path, self._tree.file(path))
            if found := re.search(rb"""^module\s+"?([^\s"]+)""", text, re.M):
                modules[posixpath.dirname(path)] = found[1].decode(errors="replace")
        packages = defaultdict(list)
        for path in (path for path in self._by_ending[".go"] if path.endswith("_test.go")):
            root = folder = posixpath.dirname(path)
            while root and root not in modules:
                root = posixpath.dirname(root)
            packages[f"{modules.get(root, '')}/{folder[len(root) :].lstrip('/')}".rstrip("/")].append(path)
        return packages


def _may_hold(path: str, test: str) -> bool:
    """Whether the file may declare `test`. A Rust unit test's path starts with the modules that lead to its file."""
    module, _, name = test.partition("::")
    if not path.endswith(".rs") or module.endswith(".doc") or ".test." in module:
        return True
    modules = f"/{path}".rpartition("/src/")[2].removesuffix(".rs").removesuffix("/mod")
    is_root = modules in ("lib", "main") or modules.startswith("bin/")
    return is_root or name.startswith(f"{modules.replace('/', '::')}::")
