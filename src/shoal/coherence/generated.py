"""Files that a program wrote, and that nobody should split, review or count."""

import re
from functools import cache

from pathspec import GitIgnoreSpec

_NAMES = (
    *("*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*-lock.yaml", "*.lock.*", "npm-shrinkwrap.json", "go.sum"),
    *("*.min.js", "*.min.css", "*.map", "*.snap", "*.generated.*", "*_generated.*", "*.g.dart", "*.designer.cs"),
    *("*_pb2.py", "*_pb2.pyi", "*_pb2_grpc.py", "*.pb.go", "*.pb.cc", "*.pb.h"),
    *("generated/", "__generated__/", "vendor/", "third_party/", "node_modules/"),
    *("*.json", "*.jsonl", "*.csv", "*.tsv", "*.svg", "*.ipynb", "*.po"),
)
_NOTICE = re.compile(r"@generated|do not edit|(auto(matically)?[- ]?|code )generated|generated (by|from|with) ", re.I)
_NOTICE_LINES = 8


def is_generated(path: str, text: str) -> bool:
    opening = "\n".join(text[:2000].splitlines()[:_NOTICE_LINES])
    return _names().match_file(path.lower()) or bool(_NOTICE.search(opening))


@cache
def _names() -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(_NAMES)
