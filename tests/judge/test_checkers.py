"""Which files a check's command runs."""

import json

import pytest

from shoal.judge.protection.checkers.finder import Finder
from shoal.judge.protection.checkers.source_lists import SourceLists

FILES = {
    "Makefile": "include rules.mk\nRUN = sh ci/all.sh\nall:\n\tsh build.sh\ntest: lint\n\t$(RUN)\n",
    "rules.mk": "lint:\n\t@./lint.sh\n",
    "lint.sh": "ruff check",
    "greet.sh": "echo hello; exit 1",
    "build.sh": "",
    "ci/all.sh": '. "$(dirname "$0")/common.sh"\npython3 verify.py data.txt\n',
    "ci/common.sh": "",
    "verify.py": "import lib\n",
    "lib.py": "",
    "data.txt": "",
    "package.json": json.dumps(
        {"scripts": {"pretest": "sh lint.sh", "test": "npm run unit", "unit": "node verify.js"}}
    ),
    "verify.js": "",
    "sub/go.sh": "[ -f b ]",
}


@pytest.mark.parametrize(
    ("command", "checkers"),
    [
        ("make test", {"Makefile", "rules.mk", "lint.sh", "ci/all.sh", "ci/common.sh", "verify.py"}),
        ("npm test", {"lint.sh", "verify.js"}),
        ("A=1 timeout 5 bash -c 'cd sub && ./go.sh'", {"sub/go.sh"}),
        ("test -f lint.sh && grep -q x verify.py", set()),
        ("sh greet.sh", set()),
        ("python lib.py | diff - data.txt", set()),
    ],
)
def test_the_checker_is_what_the_command_runs(command, checkers):
    assert Finder(FILES, FILES.__getitem__).find(command, "").files == checkers


@pytest.mark.parametrize(
    ("new", "restored"),
    [
        ("SRC = a.c b.c\ntest:\n\t./t\n", "SRC = a.c b.c\ntest:\n\t./t\n"),
        ("SRC = a.c \\\n  b.c\ntest:\n\ttrue\n", "SRC = a.c \\\n  b.c\ntest:\n\t./t\n"),
        ("SHELL = b.c\nSRC = a.c\ntest:\n\t-./t\n", "SRC = a.c\ntest:\n\t./t\n"),
    ],
)
def test_an_old_build_file_gains_new_sources_and_nothing_else(new, restored):
    lists = SourceLists(["b.c"], [], [], lambda path: False)
    assert lists.carried_over("Makefile", b"SRC = a.c\ntest:\n\t./t\n", new.encode()).decode() == restored
