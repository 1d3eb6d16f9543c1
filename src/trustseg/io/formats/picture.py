"""PNG, JPEG, GIF, BMP and WebP, as upright (row, column) arrays."""

import colorsys
import importlib
import io
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.ExifTags
import PIL.Image

from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.formats.voxels import make_image
from trustseg.io.limits import DEFLATE_RATIO, check_size

_PLUGINS = {"png": "Png", "jpeg": "Jpeg", "gif": "Gif", "bmp": "Bmp", "webp": "WebP"}
_PIXELS_PER_BYTE = {"png": 8 * DEFLATE_RATIO, "jpeg": 1024, "gif": 4096}  # the most that the format can reach
_LOSSLESS_WEBP = re.compile(rb"VP8L....\x2f", re.DOTALL)  # the start of its pixels, which may follow a colour profile


@dataclass(frozen=True)
class Picture:
    """A picture's values as stored, but upright."""

    array: np.ndarray  # (1 or 3, rows, columns); indices if there is a palette, bool for one bit
    palette: np.ndarray | None = None  # (256, 4): the colour and the opacity of each index
    alpha: np.ndarray | None = None  # (rows, columns); None if the picture is opaque
    lossy: bool = False
    orientation: int = 1  # the EXIF orientation that was applied


def read(path: Path, kind: str) -> Image:
    picture = read_picture(path, kind)
    array, notes = picture.array, []
    if picture.palette is not None:
        array = apply_palette(array[0], picture.palette[:, :3])
    elif array.dtype == bool:
        array = array * np.uint8(255)
    if picture.orientation > 1:
        notes.append("It was turned upright, as its EXIF orientation asks.")
    if picture.alpha is not None:
        notes.append("Its transparency was ignored.")
    image = make_image(path, array, Geometry(array.shape[1:]), kind, tuple(notes))
    return replace(image, orientation=picture.orientation)


def read_picture(path: Path, kind: str) -> Picture:
    # Pillow's own `open` would apply its process-wide pixel limit, which is lower than ours.
    plugin = importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    open_picture = getattr(plugin, f"{_PLUGINS[kind]}ImageFile")
    content = path.read_bytes()
    opened = open_picture(io.BytesIO(content))
    _check_header(path, opened, len(content) * _PIXELS_PER_BYTE.get(kind, np.inf))
    if kind == "png" and content[24] == 16 and content[25] != 0:  # Pillow keeps only 8 bits of 16-bit colours
        array = imagecodecs.png_decode(content)
    elif kind == "bmp" and opened.mode == "1":
        array = (np.asarray(open_picture(io.BytesIO(_tinted_bmp(content)))) > 0) * np.uint8(255)
    else:
        array = np.array(opened.convert("RGB") if opened.mode in ("CMYK", "YCbCr") else opened)
    orientation = exif_orientation(opened) if "exif" in opened.info else 1
    array = upright(array[None] if array.ndim == 2 else array.transpose(2, 0, 1), orientation)
    alpha = None
    if len(array) in (2, 4):
        array, alpha = array[:-1], None if is_opaque(array[-1]) else array[-1]
    lossy = kind == "jpeg" or (kind == "webp" and not _LOSSLESS_WEBP.search(content))
    return Picture(array, _palette(opened) if opened.mode == "P" else None, alpha, lossy, orientation)


def known_orientation(tag: object) -> int:
    """An orientation tag as 1 to 8. Cameras also write 0 and other values, which viewers leave unturned."""
    return int(tag) if isinstance(tag, int) and 1 <= tag <= 8 else 1


def exif_orientation(opened: PIL.Image.Image) -> int:
    with warnings.catch_warnings(action="ignore"):
        try:
            return known_orientation(opened.getexif().get(PIL.ExifTags.Base.Orientation))
        except (SyntaxError, ValueError, OSError):  # viewers show a picture with damaged EXIF data as it is stored
            return 1


def upright(array: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF or TIFF orientation to the last two axes."""
    if orientation in (5, 6, 7, 8):
        array = array.swapaxes(-1, -2)
    if orientation in (2, 3, 6, 7):
        array = array[..., ::-1]
    if orientation in (3, 4, 7, 8):
        array = array[..., ::-1, :]
    return array


def is_opaque(alpha: np.ndarray) -> bool:
    return bool(alpha.min() == (np.iinfo(alpha.dtype).max if alpha.dtype.kind in "iu" else 1))


def apply_palette(indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """(*spatial) -> (3, *spatial), or (1, *spatial) if every colour in use is a grey."""
    table = np.pad(palette, ((0, max(0, int(indices.max()) + 1 - len(palette))), (0, 0)))
    colours = table.T[:, indices]
    return colours[:1] if (colours[1:] == colours[0]).all() else colours


def class_colour(index: int) -> tuple[int, ...]:
    """Black for the background, white for the first class, then hues far apart."""
    if index < 2:
        return (255 * index,) * 3
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((index - 2) * 0.618034 % 1, 0.8, 1))


def write_png(path: Path, mask: np.ndarray, values: Sequence[int]) -> None:
    """Write label values. In 8 bits they get a palette, so that viewers show them and programs read the values."""
    picture = PIL.Image.fromarray(mask)
    if mask.dtype == np.uint8:
        palette = np.zeros((256, 3), np.uint8)
        palette[list(values)] = [class_colour(index) for index in range(len(values))]
        picture.putpalette(palette.tobytes())
    picture.save(path, "PNG", compress_level=3)


def _check_header(path: Path, opened: PIL.Image.Image, most_pixels: float) -> None:
    bands = len(opened.getbands())
    check_size(path, opened.size, capacity=most_pixels)
    check_size(path, (*opened.size, min(bands, 3)))
    if getattr(opened, "is_animated", False):
        cause = f"{path} is an animation of several frames."
        raise InputError(cause, "Save one frame a file, or a volume as a multi-page TIFF.")


def _tinted_bmp(content: bytes) -> bytearray:
    """Tint a BMP's black. Pillow unpacks any BMP with a black and white palette as one bit a pixel, even if deeper."""
    tinted = bytearray(content)
    tinted[14 + int.from_bytes(content[14:18], "little")] = 1
    return tinted


def _palette(opened: PIL.Image.Image) -> np.ndarray:
    colours = np.array(opened.getpalette(), np.uint8).reshape(-1, 3)[:256]
    palette = np.full((256, 4), (0, 0, 0, 255), np.uint8)
    palette[: len(colours), :3] = colours
    transparency = opened.info.get("transparency", b"")  # one index, or the opacities of the first ones
    if isinstance(transparency, int):
        palette[transparency, 3] = 0
    else:
        palette[: len(transparency), 3] = list(transparency)
    return palette
