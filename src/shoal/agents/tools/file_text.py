import codecs
import re
from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher

from shoal.agents.tools.nearest import nearest_match
from shoal.core.errors import ToolError
from shoal.core.text import encode, listed

_MARK = "\ufeff"
# The mark of UTF-32 starts with that of UTF-16.
_MARKED = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_DECLARED = re.compile(rb"\A(?:.*\n)??[ \t]*(?:#.*?coding[:=][ \t]*|<\?xml .*?encoding=[\"']|@charset \")([-\w.]+)")
_UNKNOWN = "ascii"
_BYTES_KEPT = re.compile("[\udc80-\udcff]")
_MOST_LINES_ALIGNED = 5000


@dataclass(frozen=True)
class FileText:
    """A file's text as models read and write it, and the way back to its encoding, byte order mark and line ends."""

    path: str
    text: str
    """The text with its own line ends and no mark. In an unknown encoding, bytes past ASCII are lone surrogates."""
    encoding: str = "utf-8"
    has_mark: bool = False

    @classmethod
    def of(cls, path: str, data: bytes) -> "FileText":
        for encoding in _MARKED:
            with suppress(UnicodeError):
                if data.startswith(_MARK.encode(encoding)):
                    return cls(path, data.decode(encoding)[1:], encoding, has_mark=True)
        declared = _declared(data)
        # Editors save UTF-8 whatever a file declares, and other encodings are hardly ever valid UTF-8.
        for encoding in (declared,) if data.isascii() else ("utf-8", declared):
            with suppress(UnicodeError):
                if (text := data.decode(encoding)).encode(encoding) == data:
                    return cls(path, text, encoding)
        return cls(path, data.decode(_UNKNOWN, "surrogateescape"), _UNKNOWN)

    @property
    def shown(self) -> str:
        return _BYTES_KEPT.sub("\ufffd", "\n".join(re.split(self._line_end, self.text)))

    def edited(self, old: str, new: str, everywhere: bool) -> bytes:
        self._require_text()
        if self.has_mark:
            old, new = old.removeprefix(_MARK) or old, new.removeprefix(_MARK)
        # Models write bare newlines, whatever the file has.
        pattern = re.compile(self._line_end.join(map(re.escape, re.split(self._line_end, _valid(old)))))
        found = len(pattern.findall(self.text))
        if not found and self.encoding == _UNKNOWN and not old.isascii():
            raise ToolError(f"{self.path} is not in UTF-8, so only text in plain ASCII can be found in it.")
        if not found:
            nearest = nearest_match(self.shown, old.replace("\r\n", "\n"))
            advice = nearest or "Read the file and copy it exactly, with its spacing."
            raise ToolError(f"That text is not in {self.path}. {advice}")
        if found > 1 and not everywhere:
            ends = [end.start() for end in re.finditer(self._line_end, self.text)]
            lines = dict.fromkeys(str(bisect_left(ends, match.start()) + 1) for match in pattern.finditer(self.text))
            where = f"{self.path}, at line{'s' * (len(lines) > 1)} {listed(lines)}"
            raise ToolError(f"That text stands {found} times in {where}. Add surrounding lines, or set `all`.")
        usual = self._usual_end
        return self._encoded(pattern.sub(lambda match: self._ended_like(match[0], _valid(new), usual), self.text))

    def rewritten(self, content: str) -> bytes:
        self._require_text()
        content = _valid(content.removeprefix(_MARK) if self.has_mark else content)
        return self._encoded(self._ended_like(self.text, content, self._usual_end))

    @property
    def _line_end(self) -> str:
        """The pattern of this file's line ends."""
        if "\r\n" in self.text:
            return "\r?\n"
        return r"(?:\r\n?|\n)" if "\r" in self.text and "\n" not in self.text else "\n"

    @property
    def _usual_end(self) -> str:
        return next((end for end, _ in Counter(re.findall(self._line_end, self.text)).most_common(1)), "\n")

    def _ended_like(self, old: str, new: str, usual: str) -> str:
        """`new` with line ends: a line that `old` has too keeps its end, and any other gets the commonest there."""
        old_ends, lines = re.findall(self._line_end, old), re.split(self._line_end, new)
        ends = [next((end for end, _ in Counter(old_ends).most_common(1)), usual)] * (len(lines) - 1)
        if len(set(old_ends)) > 1:
            old_lines = re.split(self._line_end, old)[:-1]
            matcher = SequenceMatcher(None, old_lines, lines[:-1], autojunk=len(lines) > _MOST_LINES_ALIGNED)
            for old_at, at, size in matcher.get_matching_blocks():
                ends[at : at + size] = old_ends[old_at : old_at + size]
        return "".join(line + end for line, end in zip(lines, [*ends, ""], strict=True))

    def _encoded(self, text: str) -> bytes:
        if self.has_mark:
            return (_MARK + text).encode(self.encoding)
        encoding, kept = self.encoding, _BYTES_KEPT.search(text)
        declared, was_declared = (_declared(encode(each[:1000]), "") for each in (text, self.text))
        if declared != was_declared and not kept and (declared or encoding != _UNKNOWN):
            encoding = declared or "utf-8"
        try:
            return text.encode(encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            letter = error.object[error.start]
            what = "not in UTF-8, and does not name its encoding" if encoding == _UNKNOWN else f"in {encoding}"
            raise ToolError(
                f"Nothing was written: {self.path} is {what}, so {letter!r} cannot be stored in it. "
                "Keep to ASCII, or make the change with a command that writes the file's own encoding, such as iconv."
            ) from None

    def _require_text(self) -> None:
        if not self.has_mark and self.text.count("\0") * 4 > len(self.text):
            raise ToolError(
                f"Nothing was written: {self.path} is binary, or in UTF-16 or UTF-32 with no byte order mark. "
                "Change it with a command, or remove it first."
            )


def _declared(data: bytes, default: str = "utf-8") -> str:
    """The encoding that a script, an XML file or a style sheet names at its top, if that extends ASCII."""
    with suppress(LookupError, UnicodeError):
        if (found := _DECLARED.match(data[:1000])) and found[0].decode(name := found[1].decode()).isascii():
            name = codecs.lookup(name).name
            return {"utf-8-sig": "utf-8", "ascii": "us-ascii"}.get(name, name)
    return default


def _valid(text: str) -> str:
    return encode(text).decode()
