"""DICOM files, multi-frame files and series, as (slice, row, column) with slices sorted by position."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.io.formats.dicom_series import Frame, Layout, group_stacks, lay_out, read_dataset, read_frames
from trustseg.io.formats.voxels import make_image
from trustseg.io.limits import check_size
from trustseg.io.sniff import identify, reading, sniff, walk


def read(path: Path, ref: ImageRef) -> Image:
    """Read a DICOM file or series. The image's `header` is its `Layout`, with the file of each slice."""
    with warnings.catch_warnings(action="ignore"):  # pydicom remarks on every field that bends the standard
        layout = lay_out(path, _choose_frames(path, ref), ref.fill_gaps)
        repeats = len(layout.frames[0])
        check_size(path, (repeats, *layout.geometry.shape) if repeats > 1 else layout.geometry.shape)
        array, notes = _read_slices(layout)
    if layout.filled:
        array = _resampled(array, layout.places)
        notes.append(f"Its {len(layout.frames)} unevenly spaced slices were resampled to {array.shape[1]} even ones.")
    if repeats > 1:
        notes.append(f"Its {repeats} images at each position (times or echoes) were read as channels.")
    grid, pixel = layout.geometry, layout.frames[0][0].pixel
    if grid.alternatives:
        notes.append(
            "Its gantry is tilted. Sizes, the SEG and the sform of NIfTI results allow for that. "
            "ITK programs show the scan and the NIfTI results without the tilt."
        )
    if grid.spacing:
        grid = replace(grid, spacing=(grid.spacing[0], *(step / pixel.magnification for step in grid.spacing[1:])))
    image = make_image(path, array, grid, "dicom", tuple(filter(None, [*notes, pixel.note])), header=layout)
    return replace(image, modality=layout.frames[0][0].modality or None)


def _choose_frames(path: Path, ref: ImageRef) -> list[Frame]:
    if not path.is_dir():
        if frames := read_frames(path):
            return frames
        kind = read_dataset(path).get("Modality") or "non-image"
        raise InputError(f"{path} is a DICOM {kind} file, not a scan.", "Give the images that it refers to.")
    stacks = group_stacks(frames for file in ref.slices or _dicom_files(path) if (frames := read_frames(file)))
    if not stacks:
        raise InputError(f"{path} is a folder without DICOM images.", "Give an image file, or a DICOM series' folder.")
    chosen = [stack for key, stack in stacks if ref.slices or ref.series in (None, key, stack[0].series_number)]
    volumes = [stack for stack in chosen if len(stack) > 1]
    if len(volumes) == 1 and len({stack[0].series for stack in chosen}) == 1:
        return volumes[0]  # the others are its localisers
    if len(chosen) == 1:
        return chosen[0]
    listing = "; ".join(f"{key} ({stack[0].modality}, {len(stack)} slices)" for key, stack in stacks[:5])
    cause = f"holds {len(chosen)} separate DICOM images" if chosen else f"has no series {ref.series}. It holds"
    fix = "Put each series in a folder of its own, or give a single file."
    raise InputError(f"{path} {cause}: {listing}{' and more' if len(stacks) > 5 else ''}.", fix)


def _dicom_files(folder: Path) -> list[Path]:
    """List a folder's DICOM files. A damaged slice is an error, or the series would come out short in silence."""
    return [
        file
        for _, files in walk(folder)
        for file in files
        if (identify(file) if file.suffix.lower() == ".dcm" else sniff(file)) == "dicom"
    ]


def _read_slices(layout: Layout) -> tuple[np.ndarray, list[str]]:
    """(channels, positions, rows, columns). Each file is decoded once, straight into its place."""
    by_file: dict[Path, list[tuple[int, int, Frame]]] = {}
    for place, group in enumerate(layout.frames):
        for repeat, frame in enumerate(group):
            by_file.setdefault(frame.path, []).append((repeat, place, frame))
    rescaled = any(frame.rescale != (1, 0) for group in layout.frames for frame in group)
    volume, inverted = np.empty(0), False
    for path, entries in by_file.items():
        with reading(path, "DICOM"):
            dataset = read_dataset(path, pixels=True)
            pixels = _values(path, dataset)
            inverted |= dataset.PhotometricInterpretation == "MONOCHROME1"
            dtype = np.dtype(np.float32) if rescaled else np.promote_types(pixels.dtype, np.uint8)
            if not volume.size:
                shape = (len(layout.frames[0]), pixels.shape[1], len(layout.frames), *pixels.shape[2:])
                volume = np.empty(shape, dtype)
            volume = volume.astype(np.promote_types(volume.dtype, dtype), copy=False)
            for repeat, place, frame in entries:
                slope, intercept = frame.rescale
                volume[repeat, :, place] = pixels[frame.index] * slope + intercept if rescaled else pixels[frame.index]
    notes = ["It is MONOCHROME1, and was inverted so that higher values are brighter."] if inverted else []
    return volume.reshape(-1, *volume.shape[2:]), notes


def _values(path: Path, dataset: Any) -> np.ndarray:
    """(frames, samples, rows, columns), where higher is brighter and colours are RGB. Not yet rescaled."""
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    count = int(dataset.get("NumberOfFrames") or 1)
    if not any(keyword in dataset for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise ValueError("it has no pixel data")
    pixels = _decode(path, dataset, count)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)[..., :3]
    elif dataset.get("ModalityLUTSequence"):
        pixels = apply_modality_lut(pixels, dataset)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        table = dataset.get("ModalityLUTSequence")
        bits = table[0].LUTDescriptor[2] if table else dataset.BitsStored
        pixels = (2**bits - 1 if pixels.dtype.kind == "u" else -1) - pixels
    return np.moveaxis(pixels.reshape(count, dataset.Rows, dataset.Columns, -1), -1, 1)


def _decode(path: Path, dataset: Any, count: int) -> np.ndarray:
    from pydicom.encaps import generate_frames
    from pydicom.pixels import pixel_array

    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return pixel_array(dataset, allow_excess_frames=False)
    except NotImplementedError as error:
        cause = f"{path} is compressed as {syntax.name}, which can't be decoded."
        raise InputError(cause, "Export it uncompressed.") from error
    except RuntimeError:
        if "JPEG" not in syntax.name or "LS" in syntax.name or "YBR" in dataset.PhotometricInterpretation:
            raise
    # pydicom has no decoder of its own for lossless and 12-bit JPEG, which many archives use.
    frames = generate_frames(dataset.PixelData, number_of_frames=count)
    decode = imagecodecs.jpeg2k_decode if "2000" in syntax.name else imagecodecs.jpeg_decode
    pixels = np.stack([decode(frame) for frame in frames])
    pixels = pixels.astype(f"{'i' if dataset.PixelRepresentation else 'u'}{dataset.BitsAllocated // 8}")
    unused = dataset.BitsAllocated - dataset.BitsStored
    return pixels << unused >> unused  # carries the sign into the unused bits


def _resampled(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Interpolate linearly between the slices at `places`, at every whole index."""
    even = np.empty((len(array), round(places[-1]) + 1, *array.shape[2:]), np.float32)
    for index, source in enumerate(np.interp(np.arange(even.shape[1]), places, np.arange(len(places)))):
        below = min(int(source), len(places) - 2)
        even[:, index] = array[:, below] * (below + 1 - source) + array[:, below + 1] * (source - below)
    return even
