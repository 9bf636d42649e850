"""`shoal memory`, run in this process on a small project with a score."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from shoal.cli import main

FILES = {"value": "1\n", "score.sh": "cat value\n"}
SCORE = ("--score", "sh score.sh")


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Commands:
    def __init__(self, project):
        self.project = project

    def text(self, *arguments):
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2))
        line = ["shoal", "memory", *map(str, arguments), "--repo", str(self.project.root)]
        with patch.object(sys, "argv", line), redirect_stdout(out), redirect_stderr(err):
            try:
                main()
            except SystemExit as ending:
                return Result(ending.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())

    def __call__(self, *arguments, code=0):
        result = self.text(*arguments, "--json")
        assert result.code == code, result
        return json.loads(result.out)

    def refusal(self, *arguments):
        result = self.text(*arguments)
        assert (result.code, result.out) == (2, ""), result
        return result.err

    def result(self, value, *arguments, author="ada"):
        self.project.put({"value": f"{value}\n"})
        return self("publish", "result", f"Try {value}", "--author", author, *arguments)

    def texts(self):
        return sorted(record["text"] for record in self("search")["records"])
