"""Reading the replies of models that cannot drive tools: whole files, shell commands and plain lists.

Every function here is pure and takes time in proportion to the length of the reply.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

_SHELLS = frozenset({"bash", "sh", "shell", "zsh"})
_TRANSCRIPTS = frozenset({"console", "shell-session", "output", "pycon", "diff", "patch"})
_DECORATION = " \t#*`'\":=>-"
_LONGEST_LABEL = 400

_FENCE = re.compile(r"(?P<indent> *+)(?P<marks>`{3,}+|~{3,}+)(?P<info>[^`]*+)")
_ITEM = re.compile(
    r" *+(?:#{1,6} ++)?(?P<bold>\*\*)?(?:(?P<number>(?:Task |Step )?\d{1,4}[.):])|[-*+•])(?P<end>\*\*)?"
    r"(?: ++(?P<text>.*))?"
)
_WORD = re.compile(r"[\w./@+-]+")
_FILE_NAME = re.compile(r"[\w./@+-]*\.[A-Za-z]\w*")
_LABEL = re.compile(
    r"^(?:\d+[.)] [*` ]*)?(?:(?:new|updated|final) )?(?:(?:file ?name|file ?path|file|path|title)\**[:= ])?", re.I
)
_COMMENT = re.compile(r"(?:#|//|--|;|/\*|<!--)(.*?)(?:\*/|-->)?")
_EXAMPLE = re.compile(r"\b(?:example|usage|output:|(?:to|you can) (?:use|run|test)\b)", re.I)


class _Block(NamedTuple):
    above: str
    """The last line of prose since the block before."""
    info: str
    lines: list[str]

    @property
    def language(self) -> str:
        return re.split(r"[\s:]", self.info, maxsplit=1)[0].lower()


def whole_files(text: str, expected: Sequence[str]) -> dict[str, str]:
    """The files that a reply gives in full, by path.

    A block that is plainly labelled with another path is returned under that path, as written: the caller
    decides whether it may be written. Of two blocks labelled with one path, the later is a correction and wins.
    """
    known = _spellings(expected)
    only = expected[0] if len(expected) == 1 else None
    labelled: dict[str, str] = {}
    guessed: dict[str, str] = {}
    announced = None
    for block in _blocks(text):
        inside = _first_line_path(block, known)
        path = _info_path(block, known) or _labelled_path(block.above, known) or inside or announced
        announced = None
        if inside and len(block.lines) == 1 and block.lines[0].strip() in known:
            announced = inside  # The path has a block to itself, and the file follows.
        elif path:
            if _could_be(block, path):
                labelled[path] = _content(block.lines[1:] if inside == path else block.lines)
        elif (path := _mentioned_path(block.above, known) or only) and not _is_aside(block, path):
            # Beside the file itself, a model quotes the lines that it changed, and those are shorter.
            guessed[path] = max(guessed.get(path, ""), _content(block.lines), key=len)
    return {path: content for path, content in guessed.items() if content} | labelled


def shell_commands(text: str) -> list[str]:
    """The scripts in a reply's shell blocks and unlabelled blocks, one for each block."""
    scripts = ("\n".join(block.lines).strip() for block in _blocks(text) if block.language in _SHELLS or not block.info)
    return [script for script in scripts if script]


def plain_list(text: str) -> list[str]:
    """The distinct items of a reply's list, each with the lines and sub-items under it.

    Bullets under a numbered item belong to it even when they are not indented.
    """
    lines = [line.expandtabs(4).rstrip() for line in _answer_lines(text)]
    parts = list(_parts(lines))
    if not any(isinstance(part, str) and _ITEM.fullmatch(part) for part in parts):
        # The list itself may be fenced.
        parts = [line for part in parts if isinstance(part, _Block) for line in part.lines]
    items: list[list[str]] = []
    margin, numbered, is_open, after_gap = 0, False, False, False
    for part in parts:
        if isinstance(part, _Block):
            if is_open:
                items[-1] += [f"```{part.info}", *part.lines, "```"]
            continue
        indent = len(part) - len(part.lstrip())
        item = _ITEM.fullmatch(part)
        if item and (not items or (indent < margin + 2 and (item["number"] or not numbered))):
            if item["number"] and not numbered:
                items.clear()  # Bullets before a numbered list are its preamble.
            margin, numbered, is_open = indent, bool(item["number"]), True
            items.append([(item["text"] or "").replace("**", "", 1 if item["bold"] and not item["end"] else 0)])
        elif part and after_gap and indent <= margin and not item and not _is_heading_only(items):
            is_open = False
        elif part and is_open:
            items[-1].append(part.strip())
        after_gap = not part
    distinct: dict[str, str] = {}
    for item_lines in items:
        if task := "\n".join(item_lines).strip():
            distinct.setdefault(" ".join(task.casefold().split()), task)
    return list(distinct.values())


def _is_heading_only(items: list[list[str]]) -> bool:
    return bool(items) and len(items[-1]) == 1 and (not items[-1][0] or items[-1][0].endswith(":"))


def _answer_lines(text: str) -> list[str]:
    """The lines of a reply. Only a newline ends one: a form feed, say, is part of a file."""
    return text.replace("\r\n", "\n").split("\n")


def _parts(lines: list[str]) -> Iterator[str | _Block]:
    """Lines of prose and closed blocks, in order, without the thoughts. A think tag inside a block is content."""
    remaining = iter(lines)
    above = ""
    for line in remaining:
        if line.lstrip().startswith("<think>"):
            while "</think>" not in line:
                line = next(remaining, "</think>")
            line = line.partition("</think>")[2]
        opening = _FENCE.fullmatch(line)
        if not opening:
            above = line.strip() or above
            yield line
        elif (body := _body(opening, remaining)) is not None:
            yield _Block(above, opening["info"].strip(), body)
            above = ""


def _body(opening: re.Match[str], remaining: Iterator[str]) -> list[str] | None:
    """The lines up to the closing fence, or None if the reply ends first."""
    margin, marks = opening["indent"], opening["marks"]
    body: list[str] = []
    depth = 0
    for line in remaining:
        fence = _FENCE.fullmatch(line)
        # A fence that is indented further, as in a docstring, is content.
        if fence and fence["marks"].startswith(marks) and len(fence["indent"]) < len(margin) + 4:
            if fence["info"].strip():
                depth += 1  # Models nest blocks without making the outer fence longer.
            elif depth:
                depth -= 1
            else:
                return body
        body.append(line.removeprefix(margin))
    return None


def _blocks(text: str) -> Iterator[_Block]:
    return (part for part in _parts(_answer_lines(text)) if isinstance(part, _Block))


def _content(lines: list[str]) -> str:
    text = "\n".join(lines).strip("\n")
    return f"{text}\n" if text else ""


def _spellings(expected: Sequence[str]) -> dict[str, str]:
    """Each expected path under itself, and under its last part where no other shares that."""
    names = Counter(PurePosixPath(path).name for path in expected)
    short = {name: path for path in expected if names[name := PurePosixPath(path).name] == 1}
    return short | {path: path for path in expected}


def _labelled_path(label: str, known: dict[str, str]) -> str | None:
    """The path in a label that holds nothing else but decoration."""
    if len(label) > _LONGEST_LABEL:
        return None
    name = _LABEL.sub("", label.lstrip(_DECORATION), count=1).strip(_DECORATION).removeprefix("./")
    return known.get(name) or (name if _FILE_NAME.fullmatch(name) else None)


def _info_path(block: _Block, known: dict[str, str]) -> str | None:
    after_language = block.info[len(block.language) + 1 :]
    return _labelled_path(after_language, known) or _labelled_path(block.info, known)


def _first_line_path(block: _Block, known: dict[str, str]) -> str | None:
    """Any path in a comment, or an expected path alone."""
    line = block.lines[0].strip() if block.lines else ""
    comment = _COMMENT.fullmatch(line)
    return _labelled_path(comment[1], known) if comment else known.get(line)


def _mentioned_path(sentence: str, known: dict[str, str]) -> str | None:
    """The expected path that a sentence names, if it names just one."""
    words = (word.rstrip(".").removeprefix("./") for word in _WORD.findall(sentence))
    paths = {known[word] for word in words if word in known}
    return paths.pop() if len(paths) == 1 else None


def _could_be(block: _Block, path: str) -> bool:
    """Whether a block could be the file. Commands, a transcript or a diff cannot, unless the file is of that kind."""
    suffix = PurePosixPath(path).suffix.removeprefix(".")
    if block.language in _SHELLS:
        return not suffix or suffix in _SHELLS
    return block.language not in _TRANSCRIPTS or block.language == suffix


def _is_aside(block: _Block, path: str) -> bool:
    """Whether the block only shows how to use or test the file."""
    if not _could_be(block, path) or (block.lines and block.lines[0].startswith((">>> ", "$ "))):
        return True
    return bool(_EXAMPLE.search(block.above.replace(PurePosixPath(path).name, "")))
