import json
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from shoal.git.tree import Tree
from shoal.project.dependencies.changes import Read, content
from shoal.project.invocation import Invocation, path_from

_ALWAYS = re.compile(r"dist|_?build|target|generated|cmake-build-.*|\.(next|nuxt|output|svelte-kit)")
_WHERE_BUILT = ("lib", "out", "bin", "obj", "es", "esm", "cjs", "umd", "gen")
_OUTPUT_OPTIONS = ("-o", "--outDir", "--outdir", "--out-dir", "--outfile", "--output", "--output-path")
_BUNDLES = re.compile(
    r"\b(tsc(?!.* --noEmit)|tsup|webpack|rollup|esbuild|babel|swc"
    r"|(vite|next|nuxt|parcel|turbo|nx|lerna)\b.* build)( |$)"
    r"|\b(p?npm|yarn|bun)\b.* (build|compile)( |$)"
)
_COMPILES = re.compile(
    r"\b(cargo (test|build|run|nextest)|mvnw?|gradlew?|cmake --build|ninja|meson (test|compile)|go build|dotnet|mix"
    r"|dune|sbt|make (-C|--directory) ?\S*build|setup\.py build)( |$)"
)
_NO_SOURCE = re.compile(
    r"(^|/)(tests?|__tests__|specs?|testdata|fixtures|docs?|\.github)/|\.(md|rst)$|[._](test|spec)\.\w+$"
    r"|(^|/)(test_[^/]*|LICENSE[^/]*|\.gitignore)$"
)
_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn"}


@dataclass(frozen=True)
class BuildOutput:
    """An ignored path that a build makes from the project's sources, so the user's copy says nothing of a change."""

    path: str
    command: str = ""
    """What builds it, from the run's folder. Empty if that is not known."""
    steps: Sequence[Invocation] = ()
    """The commands that `command` comes to run, without the command itself."""

    def is_rebuilt_by(self, commands: Sequence[Invocation]) -> bool:
        writing = [step for step in self.steps if _writes(step, self.path)] or self.steps
        ran = {(each.text, each.folders[0]) for each in commands}
        if writing and all((step.text, step.folders[0]) in ran for step in writing):
            return True
        tools = _BUNDLES if " run " in self.command else _COMPILES
        around = [each for each in commands if self.path.startswith(posixpath.join(each.folders[0], ""))]
        return any(tools.search(each.text) or (not self.command and _BUNDLES.search(each.text)) for each in around)

    def is_built_from(self, root: Path, path: str, data: bytes) -> bool:
        """Whether the user has this version of a source, and has built since they got it."""
        with suppress(OSError):
            if (root / path).read_bytes() == data:
                files = (Path(top, name) for top, _, names in os.walk(root / self.path) for name in names)
                changed = (root / path).stat().st_mtime_ns
                return any(each.lstat().st_mtime_ns > changed for each in (root / self.path, *files))
        return False


def may_be_source(path: str) -> bool:
    return not _NO_SOURCE.search(path)


def as_build_output(
    path: str, start: Tree, read: Read, subfolder: str, run_by: Callable[[str, str], list[Invocation]]
) -> BuildOutput | None:
    """`path` as a build's output, if it is one. `run_by` gives what a script comes to run in a folder."""
    parts = PurePosixPath(path).parts
    if {"node_modules", ".venv", "venv", ".tox", ".yarn"} & set(parts) or parts[-1].startswith(".pnp."):
        return None
    is_usual = any(map(_ALWAYS.fullmatch, parts))
    is_compiled = path.endswith(".js") and start.file(f"{path.removesuffix('.js')}.ts")
    for folder in (path_from("", str(each)) for each in PurePosixPath(path).parents):
        if command := _build_command(start, folder, read):
            steps = run_by(command, folder)[1:]
            settings = content(start, posixpath.join(folder, "tsconfig.json"), read).decode(errors="replace")
            named = [path_from(folder, each) for each in re.findall(r'"outDir"\s*:\s*"([^"]+)"', settings)]
            is_written = path in named or any(_writes(step, path) for step in steps)
            if is_usual or is_compiled or is_written or parts[-1] in _WHERE_BUILT:
                way = posixpath.relpath(folder or ".", subfolder or ".")
                return BuildOutput(path, command if way == "." else f"(cd {shlex.quote(way)} && {command})", steps)
    return BuildOutput(path) if is_usual or is_compiled else None


def _build_command(start: Tree, folder: str, read: Read) -> str:
    with suppress(ValueError, LookupError, TypeError):
        scripts = json.loads(content(start, posixpath.join(folder, "package.json"), read))["scripts"]
        places = [path_from("", str(each)) for each in PurePosixPath(folder, "x").parents]
        tools = (tool for each in places for lock, tool in _LOCKS.items() if start.file(posixpath.join(each, lock)))
        for name in (each for each in ("build", "compile") if each in scripts):
            return f"{next(tools, 'npm')} run {name}"
    makefile = b"".join(content(start, posixpath.join(folder, name), read) for name in ("Makefile", "GNUmakefile"))
    return "make build" if re.search(rb"(?m)^build\s*:", makefile) else "make" if makefile else ""


def _writes(step: Invocation, path: str) -> bool:
    words = [*step.values(*_OUTPUT_OPTIONS), *(step.words[-1:] if step.words[0] in ("cp", "mv", "install") else ())]
    return any(f"{step.places(word)[0]}/".startswith(f"{path}/") for word in words)
