import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

_ASSIGNMENT = re.compile(r"\s*(?:export\s+|override\s+)?([\w.-]+)\s*(\+|\?|:{0,3})=\s*(.*)")
_INCLUDE = re.compile(r"\s*[-s]?include\s+(.+)")
_RULE = re.compile(r"([^\s#:=][^#:=]*)::?([^;#]*)(?:;(.*))?")
_REFERENCE = re.compile(r"\$\$|\$[({]([\w.-]+)[)}]|\$\(wildcard ([^()]*)\)")
_BUILT_IN = {"MAKE": "make", "CC": "cc", "CXX": "c++", "SHELL": "sh", "CURDIR": "."}
_DEEPEST_REFERENCE = 8
_LONGEST_LINE = 100_000
_MOST_TARGETS = 5000


class Makefile:
    """A makefile with those that it includes. Both sides of a condition count."""

    def __init__(self, name: str, read: Callable[[str], str]) -> None:
        """`read` gives the text of a makefile by its name, or nothing."""
        self._read = read
        self._values = dict(_BUILT_IN)
        self._needs: defaultdict[str, list[str]] = defaultdict(list)
        self._recipes: defaultdict[str, list[str]] = defaultdict(list)
        self._included: set[str] = set()
        self._include(name)
        self._patterns = [target for target in self._recipes if "%" in target]

    def recipes(self, targets: Sequence[str]) -> Iterator[str]:
        """The recipes that `targets` run, as shell scripts. With no target, those of the default one."""
        first = [target for target in self._needs if not target.startswith(".") and "%" not in target][:1]
        waiting = list(targets) or self._values.get(".DEFAULT_GOAL", "").split() or first
        seen = set(waiting)
        while waiting and len(seen) < _MOST_TARGETS:
            target = waiting.pop()
            needs, recipe, stem = self._rule(target)
            for line in recipe:
                line = self._expand(line).replace("$*", stem).replace("$<", " ".join(needs[:1]))
                yield line.replace("$^", " ".join(needs)).replace("$@", target).replace("$$", "$").lstrip("@+- \t")
            waiting += [need for need in needs if need not in seen]
            seen.update(needs)

    def _rule(self, target: str) -> tuple[list[str], list[str], str]:
        """What `target` needs, its recipe, and the part of it that `%` stands for in a pattern rule."""
        needs = self._needs.get(target, [])
        for pattern in () if self._recipes.get(target) else self._patterns:
            head, _, tail = pattern.partition("%")
            if (head or tail) and target.startswith(head) and target.endswith(tail):
                stem = target[len(head) : len(target) - len(tail)]
                implied = [need.replace("%", stem) for need in self._needs[pattern]]
                return [*implied, *needs], self._recipes[pattern], stem
        return needs, self._recipes.get(target, []), ""

    def _include(self, name: str) -> None:
        if name in self._included:
            return
        self._included.add(name)
        targets: list[str] = []
        for line in re.sub(r"\\\r?\n", " ", self._read(name)).splitlines():
            if line.startswith("\t") and targets:
                for target in targets:
                    self._recipes[target].append(line)
            elif found := _ASSIGNMENT.fullmatch(line):
                before = self._values.get(found[1], "") if found[2] == "+" else ""
                self._values[found[1]] = f"{before} {found[3].partition('#')[0]}".strip()
            elif found := _INCLUDE.fullmatch(line):
                for included in self._expand(found[1]).split():
                    self._include(included)
            elif found := _RULE.match(self._expand(line)):
                targets = found[1].split()
                for target in targets:
                    self._needs[target] += found[2].split()
                    self._recipes[target] += filter(None, [found[3]])

    def _expand(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            return self._values.get(found[1], "") if found[1] else found[2] or found[0]

        for _ in range(_DEEPEST_REFERENCE):
            if "$" not in text or len(text) > _LONGEST_LINE:
                break
            text = _REFERENCE.sub(value, text)
        return text
