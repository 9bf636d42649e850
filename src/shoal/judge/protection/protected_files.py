import posixpath
import re
from fnmatch import fnmatchcase

from pathspec import GitIgnoreSpec

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.judge.protection.locator import Locator
from shoal.judge.verdicts import artifact

TEST_FILES = (
    *("test_*.py", "*_test.py", "tests.py", "*_test.go", "*.test.*", "*.spec.*", "*Test.java"),
    *(f"{name}.{ending}" for name in ("*[-_]test", "test-*", "/test") for ending in ("js", "cjs", "mjs")),
)
# A `test` folder inside a package is often part of the product.
TEST_FOLDERS = ("tests/", "/test/", "**/src/test/", "__tests__/", "testdata/", "conftest.py")
_SCRIPTS_RUN = (
    re.compile(r"(?:^|[;&|(])\s*(?:\w+=\S*\s+)*([\w./-]+)"),
    re.compile(r"\b(?:python[\d.]*|bash|sh|node|ruby|perl)(?:\s+-\w+)*\s+([\w./-]+)"),
)
_CHECKER_NAME = re.compile(
    r"(?<![a-z])(scor(e|er|ing)|check(er)?|(run)?test|eval(uate|uator)?"
    r"|bench(mark)?|grader?|verify|judge|measure)s?(?![a-z])",
    re.IGNORECASE,
)
_MAY_HOLD_TESTS = re.compile(rb"\bdef test|^\s*class |import \*|import .*\b[Tt]est|>>>", re.MULTILINE)
_USES_RUNNER = re.compile(rb"""(?:import |from |["'])_?(?:pytest|unittest)\b|SkipTest""")
_IN_SCRIPTS = (rb"(?<![\w.])(?:test|it)(?:\.\w+)*\(", rb"\.(?:skip|todo)\(|\b(?:skip|todo): ")
# By a file's ending: what declares a test, and what keeps one from running.
_MARKS = (
    ((".rs",), rb"#\[(?:\w+::)*test\b", rb"#\[ignore\b"),
    (("_test.go",), rb"\bfunc Test", rb"\.Skip(?:f|Now)?\("),
    ((".js", ".cjs", ".mjs", ".jsx", ".ts", ".tsx"), *_IN_SCRIPTS),
)


class Protection:
    """The files of the starting commit that agents may not change, and the tests that the user has let go."""

    def __init__(self, config: Config, store: Store, start: Tree, subfolder: str, compares: bool = False) -> None:
        """`compares` says that candidates are ranked against each other, which takes the same tests for all."""
        check = config.check
        self.compares = compares
        self.start, self.subfolder = start, subfolder
        self._store = store
        self._waive = check.waive
        self._prefix = f"{subfolder}/" if subfolder else ""
        artifact.require_usable(config, start, self._prefix)
        self._test_files = GitIgnoreSpec.from_lines(TEST_FILES)
        self._tests = GitIgnoreSpec.from_lines((*TEST_FILES, *TEST_FOLDERS))
        paths = [path for path, _ in start.walk()]
        among_tests = [path for path in paths if self.is_among_tests(path)]
        self.had_tests = any(self.is_test_file(path) for path in among_tests if path.startswith(self._prefix))
        self.locator = Locator(store, start, self._prefix)
        self.judging: set[str] = set()
        """The tests and the scripts that judge. Agents may change those that are not also in `files`."""
        self.files: set[str] = set()
        """The files to which a change is refused."""
        if config.is_judged and check.protect_tests:
            scorers = f"{check.score or ''};{config.held_out.score or ''}"
            self.judging = {*among_tests, *self._judging_scripts(f"{check.command or ''};{scorers}")}
            if compares or (check.score and not check.command):
                self.files = set(self.judging)
            elif check.score:
                # Nothing would notice that a scorer's data has changed.
                data = (path for path in among_tests if not self.is_test_file(path) or self.local(path) in scorers)
                self.files = set(data)
            self.files |= self._judging_scripts(scorers)
        if config.cases.folder:
            self.files |= {path for path in paths if path.startswith(f"{self._prefix}{config.cases.folder}/")}
        elif config.cases.program and not config.held_out.path:
            raise UsageError("cases.program has no cases to run.", "Name their folder as cases.folder.")
        self.unmatched: list[str] = []
        """The user's patterns that protect nothing."""
        self._freed: set[str] = set()
        self._freeing: list[GitIgnoreSpec] = []
        for pattern in check.protect:
            self._add_pattern(pattern, paths)

    def local(self, path: str) -> str:
        return path.removeprefix(self._prefix)

    def is_test_file(self, path: str) -> bool:
        return self._test_files.match_file(path)

    def is_among_tests(self, path: str) -> bool:
        return self._tests.match_file(self.local(path))

    def is_free(self, path: str) -> bool:
        """Whether the user has said that agents may do as they like with the file."""
        if self.start.file(path):
            return path in self._freed
        return any(spec.match_file(path) or spec.match_file(self.local(path)) for spec in self._freeing)

    def is_waived(self, test: str) -> bool:
        return any(fnmatchcase(test, pattern) for pattern in self._waive)

    def may_vanish(self, test: str) -> bool:
        """Whether the user has let `test` go, or it is the name of a module that only holds helpers."""
        if self.is_waived(test):
            return True
        if self._freed and not self._freed.isdisjoint(self.locator.files_of(test)):
            return True
        path = self.locator.python_module(test)
        return path is not None and not _MAY_HOLD_TESTS.search(self._store.unfiltered(path, self.start.file(path)))

    def doubts_skips(self, tree: Tree) -> bool:
        """Whether the code under test has newly got hold of the test runner, and so could make it skip."""
        read = self._store.unfiltered
        return self.had_tests and any(
            len(_USES_RUNNER.findall(read(path, entry))) > len(_USES_RUNNER.findall(read(path, self.start.file(path))))
            for path, entry in self.start.diff(tree).items()
            if path.endswith(".py") and not self.is_among_tests(path)
        )

    def with_fewer_tests(self, tree: Tree) -> dict[str, str]:
        """Files that have lost tests, by their text, for when the tests could not be run at the start. And why."""
        read, gains = self._store.unfiltered, {}
        for path, entry in self.start.diff(tree).items():
            for endings, test, skip in _MARKS:
                if path.endswith(endings) and (path.endswith(".rs") or self.is_among_tests(path)):
                    then, now = (
                        len(re.findall(test, text)) - len(re.findall(skip, text))
                        for text in (read(path, self.start.file(path)), read(path, entry))
                    )
                    gains[path] = 0 if path in self._freed else now - then
        reason = "it has fewer tests that run than at the start, which does not count as passing"
        # Tests may move from one file to another.
        return {self.local(path): reason for path, gain in gains.items() if gain < 0} if sum(gains.values()) < 0 else {}

    def _add_pattern(self, pattern: str, paths: list[str]) -> None:
        frees = pattern.strip().startswith("!")
        try:
            spec = GitIgnoreSpec.from_lines([pattern.strip().removeprefix("!").removeprefix("./")])
        except ValueError as error:
            raise UsageError(f"The protect pattern {pattern!r} is not a valid glob.") from error
        matched = {path for path in paths if spec.match_file(path) or spec.match_file(self.local(path))}
        self.files = self.files - matched if frees else self.files | matched
        self.judging = self.judging - matched if frees else self.judging
        self._freeing += [spec] * frees
        self._freed = self._freed | matched if frees else self._freed - matched
        if not matched:
            self.unmatched.append(pattern)

    def _judging_scripts(self, commands: str) -> set[str]:
        """The scripts that the commands run, where the name says that they judge."""
        words = [word for pattern in _SCRIPTS_RUN for word in pattern.findall(commands)]
        spellings = (path for word in words for path in (word, word.replace(".", "/") + ".py"))
        named = (posixpath.normpath(self._prefix + path) for path in spellings)
        return {path for path in named if self.start.file(path) and _CHECKER_NAME.search(posixpath.basename(path))}
