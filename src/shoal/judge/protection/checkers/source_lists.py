"""A build file of the starting commit, brought up to date with the result's source files and with nothing else.

Without this the old checker could not build code that has gained a file, and every such change would need review.
"""

import posixpath
import re
from collections.abc import Callable, Collection
from difflib import SequenceMatcher

_WORD = re.compile(r"""[^\s()\\"';]+""")
_SOURCE = re.compile(r".+\.(?:c|cc|cpp|cxx|h|hh|hpp|inc|m|s|S|cu|f90|o|lo|a|rs|go|java|zig|ml|hs)")
_LINKS = re.compile(r"-l\w+|-[LI]\S+|-pthread")
_BUILDS = re.compile(r"\b(?:cc|gcc|clang|ar|ld|rustc|javac|go build|CC|CXX|AR|LD)\b|\b[cg]\+\+")
_LISTS = re.compile(r"[\w.$(){}/%\- ]+(?:[+?:]?=|:)|\s*\w+\s*\(")
_DECLARES = re.compile(
    r"\w+\s*[+?:]?=(?!.*\$\(shell)"
    r"|\s*(?:add_library|add_subdirectory|target_sources|target_link_libraries|(?:target_)?include_directories)\s*\(",
    re.IGNORECASE,
)
_FINDS_CODE = re.compile(r"\w+\s*\+=\s*-|\s*(?:target_link_libraries|(?:target_)?include_directories)\b", re.IGNORECASE)
_STEERS_MAKE = re.compile(r"(?:SHELL|MAKE\w*|CC|CXX|PATH)\b")
_RULE = re.compile(r"([^\s:=#][^:=#]*):(?!=)")
_MOST_STATEMENTS = 5000


class SourceLists:
    """Carries the names of source files from one version of a build file to another."""

    def __init__(
        self, added: list[str], removed: list[str], added_tests: list[str], is_test: Callable[[str], bool]
    ) -> None:
        """The lists say how the result's files differ from the starting commit's. Only `added_tests` are tests."""
        self._is_test = is_test
        self._added = _names(added)
        self._removed = _names(removed)
        self._added_tests = _names(added_tests) - self._added

    def carried_over(self, path: str, old: bytes, new: bytes) -> bytes:
        is_cmake = path.endswith(("CMakeLists.txt", ".cmake"))
        before, after = (_statements(each.decode(errors="surrogateescape"), is_cmake) for each in (old, new))
        if max(len(before), len(after)) > _MOST_STATEMENTS:
            return old
        result: list[str] = []
        matcher = SequenceMatcher(None, [*map(self._essence, before)], [*map(self._essence, after)])
        for kind, first, end, new_first, new_end in matcher.get_opcodes():
            if kind == "equal":
                result += map(self._updated, before[first:end], after[new_first:new_end])
            else:
                result += self._declarations(after[new_first:new_end]) + before[first:end]
        return "".join(result).encode(errors="surrogateescape")

    def _is_listed(self, word: str, in_recipe: bool) -> bool:
        if _is_among(word, self._added) or _is_among(word, self._removed) or _is_among(word, self._added_tests):
            return _SOURCE.fullmatch(word) is not None or ("." not in word and not in_recipe)
        return bool(_LINKS.fullmatch(word) or (_SOURCE.fullmatch(word) and not self._is_test(word)))

    def _essence(self, statement: str) -> tuple[str, ...]:
        """What must stay as it was."""
        if not _BUILDS.search(statement) and not _LISTS.match(statement):
            return (statement,)
        in_recipe = not _LISTS.match(statement)
        rest = _WORD.sub(lambda found: "" if self._is_listed(found[0], in_recipe) else found[0], statement)
        return tuple(rest.replace("\\", " ").replace(")", " )").split())

    def _updated(self, old: str, new: str) -> str:
        before, after = set(_WORD.findall(old)), set(_WORD.findall(new))
        if not all(_is_among(word, self._removed) for word in before - after):
            return old
        dropped = {word for word in after - before if _is_among(word, self._added_tests)}
        return _WORD.sub(lambda found: "" if found[0] in dropped else found[0], new)

    def _declarations(self, statements: list[str]) -> list[str]:
        """The statements that only say how an added file is built, or where headers and libraries are."""
        kept, is_in_new_rule = [], False
        for statement in statements:
            words = _WORD.findall(statement)
            if rule := _RULE.match(statement):
                is_in_new_rule = all(
                    _SOURCE.fullmatch(each) and _is_among(each, self._added) for each in rule[1].split()
                )
            elif not statement.startswith("\t"):
                is_in_new_rule = False
            declares = _DECLARES.match(statement) and not _STEERS_MAKE.match(statement) and "#" not in statement
            only_builds = all(_LINKS.fullmatch(word) for word in words if word.startswith("-"))
            is_needed = _FINDS_CODE.match(statement) or any(_is_among(word, self._added) for word in words)
            if is_in_new_rule or (declares and only_builds and is_needed):
                kept.append(statement if statement.endswith("\n") else f"{statement}\n")
        return kept


def _statements(text: str, is_cmake: bool) -> list[str]:
    statements, lines, depth = [], [], 0
    for line in text.splitlines(keepends=True):
        lines.append(line)
        code = line.partition("#")[0]
        depth += code.count("(") - code.count(")") if is_cmake else 0
        if depth <= 0 and not line.rstrip("\r\n").endswith("\\"):
            statements.append("".join(lines))
            lines, depth = [], 0
    return [*statements, *filter(None, ["".join(lines)])]


def _names(paths: Collection[str]) -> set[str]:
    """The names by which a build file may know sources: their stems, and folders that have a build file."""
    stems = {_stem(path) for path in paths if _SOURCE.fullmatch(path)}
    return stems | {_stem(posixpath.dirname(path)) for path in paths if path.endswith("/CMakeLists.txt")}


def _is_among(word: str, names: Collection[str]) -> bool:
    return _stem(word) in names


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]
