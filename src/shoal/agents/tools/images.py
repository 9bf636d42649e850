"""The tool `view`, which makes an image file into a picture that every provider accepts."""

import asyncio
import io

from pydantic import BaseModel

from shoal.agents.tools.base import Call, Result, Tool
from shoal.core.conversation import Image
from shoal.core.errors import ToolError
from shoal.core.text import one_line

_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_MOST_PIXELS = 50_000_000
_LONGEST_SIDE = 1568
_SHORTEST_SIDE = 32
"""The least width and height: some models refuse an image that is smaller than one of their patches."""
_MOST_BYTES = 500_000
"""The size of a picture, of which twenty in base64 stay below the 20 MB that some providers allow a request."""


class _ViewArguments(BaseModel):
    path: str


async def _view(call: Call, arguments: _ViewArguments) -> Result:
    data = await call.working_copy.workspace.read(arguments.path)
    try:
        image, sizes = await asyncio.to_thread(picture_of, data)
    except ValueError as error:
        raise ToolError(f"Cannot show {arguments.path}: {error}.") from error
    return Result(f"{arguments.path}: {sizes}.", images=(image,))


def picture_of(data: bytes) -> tuple[Image, str]:
    """A picture and its size in words. It is encoded anew, since a broken one would fail every later request."""
    # Pillow is slow to import, and most runs show no image.
    from PIL import Image as Pillow
    from PIL import ImageOps, UnidentifiedImageError

    try:
        with Pillow.open(io.BytesIO(data), formats=_FORMATS) as opened:
            if opened.width * opened.height > _MOST_PIXELS:
                raise Pillow.DecompressionBombError
            picture = ImageOps.exif_transpose(opened)
            if picture.mode == "I;16":  # Converting would clip it, and not scale it.
                picture = picture.point(lambda value: value / 256)
            picture = picture.convert("RGBA")
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, GIF or WebP image. Convert it, or read it with bash") from None
    except Pillow.DecompressionBombError:
        raise ValueError(f"it has more than {_MOST_PIXELS:,} pixels. Crop or shrink it first") from None
    except Exception as error:  # Decoders raise errors of many kinds.
        raise ValueError(f"the image is damaged ({one_line(str(error))})") from error
    whole, side = picture.size, _LONGEST_SIDE
    while True:
        picture.thumbnail((side, side))
        page = Pillow.new("RGB", (max(picture.width, _SHORTEST_SIDE), max(picture.height, _SHORTEST_SIDE)), "white")
        page.paste(picture, mask=picture)
        for kind in ("png", "jpeg"):
            page.save(encoded := io.BytesIO(), kind, quality=85)
            if encoded.tell() <= _MOST_BYTES:
                scaled = f", shown at {picture.width}x{picture.height}" if picture.size != whole else ""
                return Image(f"image/{kind}", encoded.getvalue()), f"{whole[0]}x{whole[1]} pixels{scaled}"
        side = max(picture.size) * 3 // 4


VIEW = Tool("view", "Look at a PNG, JPEG, GIF or WebP file.", _ViewArguments, _view)
