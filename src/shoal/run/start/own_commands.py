import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

import yaml

from shoal.config.schema.run import Config
from shoal.git.tree import Tree
from shoal.judge.protection.checkers.finder import Finder
from shoal.judge.protection.checkers.make import Makefile
from shoal.project.dependencies.changes import Read, content
from shoal.project.invocation import Invocation

_MOST_SCRIPT_BYTES = 2**20
_ONLY_NAME = ("echo", "printf", "which", "type", "test", "[", "grep", "cat", "rm", "mkdir")


def checks_of(config: Config) -> str:
    return "\n".join(filter(None, (config.check.command, config.check.score, config.cases.build)))


class OwnCommands:
    """The commands that the user's `setup` and check come to run, through scripts, make targets and the like."""

    def __init__(self, start: Tree, read: Read) -> None:
        self._start, self._read = start, read

    def of(self, config: Config, folder: str) -> list[Invocation]:
        scripts = (config.setup, config.check.command, config.check.score, config.cases.build)
        return [each for script in scripts if script for each in self.run_by(script, folder)]

    def run_by(self, script: str, folder: str) -> list[Invocation]:
        finder = Finder({path for path, _ in self._start.walk()}, self._text)
        found, done = finder.find(script, folder).commands, []
        for words, folders in found:  # It grows as the finder reads more.
            if words[0] not in _ONLY_NAME and words[:2] != ["command", "-v"]:
                done.append(Invocation(words, folders))
                for recipe in self._recipes(words, folders[0]):
                    finder.find(recipe, folders[0])
        return done

    def _recipes(self, words: list[str], folder: str) -> Iterator[str]:
        """The recipes of just and Task, which the finder does not follow."""
        targets = [word for word in words[1:] if not word.startswith("-")]
        if words[0] == "just":
            text = "".join(self._text(posixpath.join(folder, name)) for name in ("justfile", "Justfile", ".justfile"))
            yield from Makefile("", lambda _: re.sub(r"(?m)^ +", "\t", text)).recipes(targets)
        elif words[0] == "task":
            text = "".join(self._text(posixpath.join(folder, f"Taskfile.{ending}")) for ending in ("yml", "yaml"))
            with suppress(yaml.YAMLError, LookupError, TypeError, AttributeError):
                for task in (yaml.safe_load(text)["tasks"][name] for name in targets or ["default"]):
                    if isinstance(task, dict):
                        yield from (f"task {name}" for name in task.get("deps", []) if isinstance(name, str))
                        task = task.get("cmds") or task.get("cmd", [])
                    for step in task if isinstance(task, list) else [task]:
                        yield step if isinstance(step, str) else str(step.get("cmd") or f"task {step['task']}")

    def _text(self, path: str) -> str:
        return content(self._start, path, self._read)[:_MOST_SCRIPT_BYTES].decode(errors="replace")
