"""What the tools make of long output, a failed edit and an image."""

import io
import os
import re
import subprocess
import time

import pytest
from PIL import Image as Pillow

from shoal.agents.context.transcript import Transcript
from shoal.agents.context.window import Window
from shoal.agents.tools.file_text import FileText
from shoal.agents.tools.images import picture_of
from shoal.core.conversation import Image, Reply, ToolCall, Usage
from shoal.core.errors import ToolError
from shoal.core.text import excerpt
from shoal.journal import events
from shoal.workspace.output import read_output


def cut(tmp_path, data, limit=2000):
    """The head, the note, what its command prints, and the tail."""
    (log := tmp_path / "a log").write_bytes(data)
    shown = read_output(log, limit, str(log))
    assert len(shown.encode()) <= limit
    head, note, tail = re.split(r"\n\[\.\.\. (.*) \.\.\.\]\n", shown)
    more = subprocess.check_output(re.search(r"go on with: (.*)\)$", note)[1], shell=True, text=True)
    assert 0 < len(more.encode()) <= limit
    return head, note, more, tail


@pytest.mark.parametrize("lines", [300, 200_000])
def test_long_output_is_cut_at_line_ends_and_its_command_goes_on_from_there(tmp_path, lines):
    text = "".join(f"é line {number}\n" for number in range(1, lines + 1))
    head, note, more, tail = cut(tmp_path, text.encode())
    first, last = map(int, re.search(r"lines (\d+)-(\d+)", note).groups())
    assert head.endswith(f"é line {first - 1}") and tail.startswith(f"é line {last + 1}\n")
    assert text.startswith(f"{head}\n{more}") and text.endswith(tail)


@pytest.mark.parametrize("start", ["", "short\n" * 100])
def test_one_huge_line_is_continued_by_bytes(tmp_path, start):
    text = start + " ".join(map(str, range(9999)))
    head, _, more, tail = cut(tmp_path, text.encode())
    assert text.startswith((head + more, f"{head}\n{more}")) and len(tail) > 500


def test_other_long_texts_are_cut_at_line_ends_too():
    assert {line for line in excerpt("whole\n" * 999, 100).splitlines() if "left out" not in line} == {"whole"}


def refusal(text, old):
    with pytest.raises(ToolError) as caught:
        FileText.of("a.py", text.encode()).edited(old, "new", False)
    return str(caught.value)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("old", "is_spacing"),
    [
        ("def area(side):\n\treturn side * side", True),
        ("def area(side):\n    return side ** 2", False),
        ("retrun side * side", False),
    ],
)
def test_a_failed_edit_shows_the_nearest_lines(old, is_spacing, end):
    text = "def edge(side):\n    return side * 4\n" + "\n" * 8 + "def area(side):\n    return side * side\n"
    told = refusal(text.replace("\n", end), old)
    assert "11\tdef area(side):\n12\t    return side * side" in told and "edge" not in told
    assert ("only in spacing" in told) == is_spacing


@pytest.mark.parametrize(("text", "old"), [("x = 1\n", "nothing like it"), ("", "x"), ("x\n", "\n\n")])
def test_nothing_is_shown_if_nothing_is_near(text, old):
    assert "Read the file" in refusal(text, old)


def test_the_search_is_quick_and_its_answer_short_in_a_large_file_of_like_lines():
    began = time.process_time()
    told = refusal("x = f(x)\n" * 50_000, "y\n" + "x = f(x)\n" * 5000)
    assert "nearest" in told and len(told) < 3200 and time.process_time() - began < 5


def saved(picture, kind="png", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("picture", "kind", "size", "colour"),
    [
        (Pillow.new("RGB", (3136, 200), "red"), "png", (1568, 100), (255, 0, 0)),
        (Pillow.new("RGBA", (1, 1)), "png", (32, 32), (255, 255, 255)),
        (Pillow.new("I;16", (40, 40), 32768), "png", (40, 40), (128, 128, 128)),
        (Pillow.new("CMYK", (40, 40)), "jpeg", (40, 40), (255, 255, 255)),
        (Pillow.new("L", (40, 40), 9), "gif", (40, 40), (9, 9, 9)),
        (Pillow.new("RGB", (40, 40)), "webp", (40, 40), (0, 0, 0)),
    ],
)
def test_an_image_is_shown_in_a_plain_form(picture, kind, size, colour):
    shown = Pillow.open(io.BytesIO(picture_of(saved(picture, kind))[0].data))
    assert (shown.format, shown.size, shown.getpixel((0, 0))) == ("PNG", size, colour)


def test_an_image_that_does_not_compress_is_made_smaller():
    image, sizes = picture_of(saved(Pillow.frombytes("RGB", (1000, 1000), os.urandom(3_000_000)), compress_level=0))
    assert (image.media_type, sizes) == ("image/jpeg", "1000x1000 pixels, shown at 750x750")
    assert len(image.data) <= 500_000


def test_what_is_no_sound_image_is_refused():
    whole, huge = saved(Pillow.effect_noise((99, 99), 50)), saved(Pillow.new("1", (8000, 8000)))
    for data, why in [(b"<svg/>", "not a PNG"), (b"", "not a PNG"), (whole[:999], "damaged"), (huge, "pixels")]:
        with pytest.raises(ValueError, match=why):
            picture_of(data)


def test_images_count_in_the_reservation_and_bring_on_compaction():
    transcript, window = Transcript(), Window(10**6, 0, 10**6, 1000)
    for step in range(1, 18):
        assert not window.is_crowded(transcript)
        transcript.apply(events.Replied(reply=Reply(calls=(ToolCall("id", "view", "{}"),), usage=Usage(10, 1))))
        before, images = window.bound(transcript, "", True), (Image("image/png", bytes(step)),)
        transcript.apply(events.CallReturned(key=f"/{step}.0", call_id="id", name="view", text="", images=images))
        assert 4784 < window.bound(transcript, "", True) - before < 10_000
    assert window.bound(transcript, "another", True) > 17 * 4784
    assert window.is_crowded(transcript) and transcript.task.repetitions() == 1
