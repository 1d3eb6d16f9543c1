"""TIFF, with ImageJ's and OME's axes and spacing. Where a file names no axes, its masks or the model may tell them."""

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import tifffile
from defusedxml import ElementTree

from trustseg.errors import InputError
from trustseg.geometry import Geometry, known_spacing
from trustseg.image import Image
from trustseg.io.formats.arrays import FEW_CHANNELS, VOLUME, Form, channels_last, choose, forms_of
from trustseg.io.formats.picture import apply_palette, is_opaque, known_orientation, upright
from trustseg.io.formats.voxels import MILLIMETRES, as_stored, make_image, millimetres
from trustseg.io.limits import DEFLATE_RATIO, check_size

_RATIOS = {"NONE": 1, "PACKBITS": 128, "ADOBE_DEFLATE": DEFLATE_RATIO, "DEFLATE": DEFLATE_RATIO, "LZW": 4096}
_COLOUR_SPACES = {"YCBCR": "YCbCr", "CIELAB": "LAB"}  # with their names in Pillow
_CLASSIC_BYTES = 2**32 - 2**25  # above this it takes a BigTIFF
_SMALL_BYTES = 2**18  # a map up to this size is not compressed, which would save about a tenth

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what it would print, the checks below raise


def read(path: Path, *, indices: bool = False, form: Form | None = None) -> Image:
    """Read a TIFF. With `indices`, as masks need, a palette is not applied, but becomes the image's `header`.

    `form` is the number of spatial axes and of channels to look for, where the file leaves that open.
    """
    with tifffile.TiffFile(path) as file:
        series = _main_series(path, file)
        page = series[0].keyframe
        _check_header(path, series, page)
        array = series[0].asarray() if len(series) == 1 else np.stack([each.asarray() for each in series])
        axes, last = _axes(series), channels_last(array.shape)
        notes: tuple[str, ...] = ()
        if _is_open(file, series):
            channels, notes = choose(array.shape, form, axes == "SYX" or (last and array.shape[-1] <= FEW_CHANNELS))
            axes = "ZYX" if not channels else "YXC" if last else "CYX"
        elif indices and form == VOLUME and axes in ("SYX", "YXS"):  # the mask of a volume, stored as colours
            axes = "ZYX"
        if others := sum(4 * each.size <= series[0].size and not _is_preview(each.keyframe) for each in file.series):
            notes += (f"It also holds {others} much smaller image(s), which were left out.",)
        array = _colours(_channels_first(path, array, axes), page, indices)
        palette = _palette(page) if indices and len(array) == array.itemsize == 1 and not file.is_ome else None
        spacing = _spacing(file, page)
        orientation = known_orientation(page.tags.valueof("Orientation"))
    if orientation in (5, 6, 7, 8):
        spacing = (spacing[0], spacing[2], spacing[1])
    array = upright(array, orientation)
    array = array[:, 0] if array.shape[1] == 1 else array
    grid = Geometry(array.shape[1:], known_spacing(spacing[1 - array.ndim :]))
    return replace(make_image(path, array, grid, "tiff", notes, palette), orientation=orientation)


def possible_forms(path: Path) -> list[Form]:
    """The numbers of spatial axes and of channels that a file may have, if it doesn't say. From its header alone."""
    with tifffile.TiffFile(path) as file:
        series = _main_series(path, file)
        return forms_of(_shape(series)) if _is_open(file, series) else []


def write(path: Path, array: np.ndarray, like: Image, top: float) -> None:
    """Write (*spatial), or (K, *spatial) with a page for each class of each slice, as ImageJ orders them."""
    geometry = like.geometry
    axes = "YX" if array.ndim == len(geometry.shape) else "CYX"
    if len(geometry.shape) == 3:
        axes = f"Z{axes}"
        array = array.swapaxes(0, 1) if "C" in axes else array
    metadata: dict[str, Any] = {"axes": axes, "min": 0, "max": top}
    resolution = None
    if geometry.spacing:
        unit = "mm" if min(geometry.spacing) >= 0.01 else "um"
        steps = [step / MILLIMETRES[unit] for step in geometry.spacing]
        metadata |= {"unit": unit, "spacing": steps[0]} if "Z" in axes else {"unit": unit}
        resolution = (1 / steps[-1], 1 / steps[-2])
    is_big = array.nbytes > _CLASSIC_BYTES
    is_small_map = array.dtype == np.float32 and array.nbytes <= _SMALL_BYTES
    tifffile.imwrite(
        path,
        (as_stored(array[index], array) for index in np.ndindex(array.shape[:-2])),
        shape=array.shape,
        dtype=array.dtype,
        bigtiff=is_big,
        imagej=not is_big and array.dtype != np.int32,
        photometric="minisblack",
        resolution=resolution,
        metadata=metadata,
        compression=None if is_small_map else "zlib",
        compressionargs={"level": 1},
    )


def _main_series(path: Path, file: tifffile.TiffFile) -> list[Any]:
    """The image without its thumbnails. Pages that were appended one by one come as a series each."""
    if not file.series:
        raise ValueError("it has no pages")
    _check_chain(file)
    images = [series for series in file.series if not _is_preview(series.keyframe)] or file.series
    largest = max(images, key=lambda series: series.size)
    alike = [series for series in images if (series.shape, series.dtype) == (largest.shape, largest.dtype)]
    rest = [series for series in images if (series.shape, series.dtype) != (largest.shape, largest.dtype)]
    if (len(alike) > 1 and file.is_ome) or any(4 * series.size > largest.size for series in rest):
        raise InputError(f"{path} holds {len(file.series)} separate images.", "Save each in a file of its own.")
    if largest.kind in ("generic", "uniform") and len(alike) == 1 < len(largest):
        # tifffile stacks a thumbnail with the pages that have its size.
        pages = [page.aspage() for page in largest if page is not None]
        if 0 < len(kept := [page for page in pages if not _is_preview(page)]) < len(pages):
            return [tifffile.TiffPageSeries([page], page.shape, page.dtype, page.axes) for page in kept]
    return alike


def _is_preview(page: Any) -> bool:
    """Whether a page is flagged as a thumbnail, or as the transparency of another."""
    return page.is_reduced or page.is_mask


def _axes(series: list[Any]) -> str:
    return f"I{series[0].axes}" if len(series) > 1 else series[0].axes


def _shape(series: list[Any]) -> tuple[int, ...]:
    return (len(series), *series[0].shape) if len(series) > 1 else series[0].shape


def _is_open(file: tifffile.TiffFile, series: list[Any]) -> bool:
    """Whether it may hold slices as well as channels. tifffile stores any array as it comes, 3 or 4 planes as RGB."""
    axes, shape = _axes(series), _shape(series)
    described = (file.shaped_metadata or [{}])[0]
    if not forms_of(shape) or "axes" in described or file.is_ome:
        return False
    if axes == "SYX":
        return bool(described) or (series[0].dtype != np.uint8 and not file.is_geotiff and not file.is_imagej)
    return axes in ("QYX", "IYX") and (bool(described) or not channels_last(shape))


def _check_chain(file: tifffile.TiffFile) -> None:
    """Refuse a stack that breaks off. tifffile only logs that, and returns the pages before the break."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    claimed = (file.imagej_metadata or {}).get("images", 1)
    present = sum(series.size // series.keyframe.size for series in file.series)
    if any(file.filehandle.read(file.tiff.offsetsize)) or (present < claimed and file.series[0].keyframe.ndim == 2):
        raise ValueError("its last pages are missing")


def _check_header(path: Path, series: list[Any], page: Any) -> None:
    ratio = math.inf if series[0].is_multifile else _RATIOS.get(getattr(page.compression, "name", ""), math.inf)
    check_size(path, _shape(series), np.min(page.bitspersample) / 8, capacity=path.stat().st_size * ratio)
    if len(page.dataoffsets) < math.prod(page.chunked):
        raise ValueError("it has fewer strips than its size needs")
    if page.photometric == tifffile.PHOTOMETRIC.CIELAB and _is_jpeg(page):
        raise InputError(f"{path} holds Lab colours as JPEG, whose decoder takes them for others.", "Save it as RGB.")


def _is_jpeg(page: Any) -> bool:
    """Its decoder turns YCbCr into RGB."""
    return "JPEG" in getattr(page.compression, "name", "")


def _channels_first(path: Path, array: np.ndarray, axes: str) -> np.ndarray:
    """Any of tifffile's axes -> (C, slices, rows, columns)."""
    stacks = [index for index, axis in enumerate(axes) if axis not in "YXCS" and array.shape[index] > 1]
    if axes.replace("Q", "") == "YX" and len(stacks) == 2:  # a bare 4D array: the shorter axis is the channels
        stacks = [max(stacks[::-1], key=array.shape.__getitem__)]
    elif len(stacks) > 1:
        if "Z" not in axes:
            raise InputError(f"{path} has the axes {axes}, none of them Z.", "Save one 2D or 3D image a file.")
        stacks = [axes.index("Z")]
    spatial = [*stacks, axes.index("Y"), axes.index("X")]
    array = array.transpose(*(index for index in range(array.ndim) if index not in spatial), *spatial)
    return array.reshape(-1, array.shape[-3] if stacks else 1, *array.shape[-2:])


def _colours(array: np.ndarray, page: Any, indices: bool) -> np.ndarray:
    photometric = getattr(page.photometric, "name", "")
    if len(array) == page.samplesperpixel and page.extrasamples[-1:] in ((1,), (2,)) and is_opaque(array[-1]):
        array = array[:-1]
    if photometric == "SEPARATED" and len(array) == 4 and array.dtype.kind == "u":  # CMYK
        white = np.iinfo(array.dtype).max
        return np.rint((white - array[:3]) * (1 - array[3] / np.float32(white))).astype(array.dtype)
    if photometric in _COLOUR_SPACES and len(array) == 3 and array.dtype == np.uint8 and not _is_jpeg(page):
        pixels = np.moveaxis(array, 0, -1)
        row = PIL.Image.frombytes(_COLOUR_SPACES[photometric], (array[0].size, 1), pixels.tobytes())
        return np.moveaxis(np.array(row.convert("RGB")).reshape(pixels.shape), -1, 0)
    if indices:  # white marks a mask of one bit, except that tifffile stores True as black
        is_inverted = array.dtype == bool and photometric == "MINISWHITE" and page.software != "tifffile.py"
        return ~array if is_inverted else array
    if len(array) == 1 and (palette := _palette(page)) is not None:
        return apply_palette(array[0].view(f"u{array.itemsize}"), palette)
    if photometric == "MINISWHITE" and array.dtype.kind in "ub":
        array = ~array if array.dtype == bool else 2**page.bitspersample - 1 - array
    return array * np.uint8(255) if array.dtype == bool else array


def _palette(page: Any) -> np.ndarray | None:
    """(indices, 3) colours of 8 bits, which a file may store in 16. ImageJ's palette is only for display."""
    if page.photometric != tifffile.PHOTOMETRIC.PALETTE or page.parent.is_imagej:
        return None
    return (page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T).astype(np.uint8)


def _spacing(file: tifffile.TiffFile, page: Any) -> tuple[float, float, float]:
    """(slice, row, column) in millimetres, NaN where unknown. A bare resolution tag is a print size, and ignored."""
    if file.is_ome:
        pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels")
        z, y, x = (
            float(pixels.get(f"PhysicalSize{axis}", "nan")) * millimetres(pixels.get(f"PhysicalSize{axis}Unit", "um"))
            for axis in "ZYX"
        )
        return z, y, x
    metadata = file.imagej_metadata or {}
    unit = str(metadata.get("unit", ""))
    z, y, x = (millimetres(str(metadata.get(key, unit))) for key in ("zunit", "yunit", "unit"))
    across, down = (value or math.nan for value in page.resolution)
    return z * float(metadata.get("spacing", 1)), y / down, x / across
