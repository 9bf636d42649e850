"""`write` and `edit` keep a file's line ends, byte order mark and encoding."""

import pytest

from shoal.agents.tools.file_text import FileText
from shoal.core.errors import ToolError

CP1252 = "café\r\nname\r\n".encode("cp1252")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["", "utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_the_form_of_a_file_is_kept(encoding, end):
    def saved(text):
        return ("\ufeff" * bool(encoding) + text.replace("\n", end)).encode(encoding or "utf-8")

    file = FileText.of("a", saved("é\ntwo\nthree\n"))
    assert file.shown == "é\ntwo\nthree\n"
    assert (
        file.edited("é\ntwo", "É\n\\1\n2", False) == file.rewritten("É\n\\1\n2\nthree\n") == saved("É\n\\1\n2\nthree\n")
    )


@pytest.mark.parametrize(
    ("before", "content", "after"),
    [
        (b"", "a\r\nb\n", b"a\r\nb\n"),
        (b"a\n", "a\r\n", b"a\r\n"),
        (b"a\r\n", "a\r\nb\n", b"a\r\nb\r\n"),
        (b"\xef\xbb\xbfa", "\ufeffb", b"\xef\xbb\xbfb"),
        (b"a\r\nb\nc\r\n", "a\nb\nnew\nc\n", b"a\r\nb\nnew\r\nc\r\n"),
        (CP1252, "plain\n", b"plain\r\n"),
        (b"# coding: latin-1\n", "# coding: latin-1\n'É'", b"# coding: latin-1\n'\xc9'"),
        (b"# coding: latin-1\n'\xe9'", "'É'", "'É'".encode()),
        (b"", '<?xml version="1.0" encoding="windows-1252"?>É', b'<?xml version="1.0" encoding="windows-1252"?>\xc9'),
        (b"", 'open(f, encoding="latin-1")  # É', 'open(f, encoding="latin-1")  # É'.encode()),
        (b"", "# coding: utf-16\nÉ", "# coding: utf-16\nÉ".encode()),
        (b"", "\ud800", b"?"),
    ],
)
def test_writing(before, content, after):
    assert FileText.of("a", before).rewritten(content) == after


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "a\nb\nx\nc\n", b"a\r\nb\nx\r\nc\r\nd\n"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (CP1252, "name", "title\nname", b"caf\xe9\r\ntitle\r\nname\r\n"),
        (b"# coding=cp1252\n'\xe9'", "é", "É", b"# coding=cp1252\n'\xc9'"),
        (b"# coding=cp1252\n'\xe9'", "cp1252", "utf-8", "# coding=utf-8\n'é'".encode()),
    ],
)
def test_editing(before, old, new, after):
    assert FileText.of("a", before).edited(old, new, False) == after


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (CP1252, "not in UTF-8.*'É'"),
        (b"\xef\xbb\xbf" + CP1252, "not in UTF-8.*'É'"),
        (b"# coding: koi8-r\nname", "in koi8-r.*'É'"),
        ("name".encode("utf-16-le"), "UTF-16"),
    ],
)
def test_what_cannot_be_stored_rightly_is_refused(before, cause):
    file = FileText.of("a", before)
    with pytest.raises(ToolError, match=cause):
        file.edited("me", "É", False)
    with pytest.raises(ToolError, match=cause):
        file.rewritten(file.shown.replace("\ufffd", "").replace("me", "É"))
