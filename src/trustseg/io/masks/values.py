"""Stored pixels to label values: palettes, colours, transparency and floating point."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trustseg.arrays import chunks, memory_order, slabs
from trustseg.errors import InputError
from trustseg.io.limits import MAX_CLASSES
from trustseg.io.masks.mask import RawMask

_WHITE = 0xFFFFFF
_CHROMA_NOISE = 8  # levels by which lossy compression pulls a grey's channels apart
_WHOLE = 0.01  # floating point brings whole numbers back this far off
_SCALED_SHARE, _SCALED_MOST = 0.02, 0.4  # and NIfTI's scaling this share of the highest label, up to a limit


def from_numbers(array: np.ndarray, path: Path) -> RawMask:
    """Make a mask of (*spatial) numbers. Floats that stand for whole numbers become integers."""
    if array.dtype.kind != "f":
        return RawMask(array.astype(np.uint8) if array.dtype == bool else array)
    if not np.isnan(array.max()):
        return _rounded(array, path)
    missing = np.isnan(array)
    mask, count = _rounded(np.where(missing, 0, array), path), np.count_nonzero(missing)
    if np.count_nonzero(mask.array) + count == array.size:
        return replace(mask, notes=(*mask.notes, "It holds NaN but no 0, so NaN was read as the background."))
    note = f"It holds NaN in {count:,} pixels, which are ignored."
    return replace(mask, ignored=missing, notes=(*mask.notes, note))


def _rounded(array: np.ndarray, path: Path) -> RawMask:
    """Round floats that are whole, or that are labels stored with a scale factor, as 0.9882, 1.9765 and so on.

    Such labels are near whole numbers too, and unlike the shades of a blurred mask, no two are near the same one.
    """
    low, high = float(array.min()), float(array.max())
    if max(-low, high) >= 2**31:
        raise InputError(f"{path} holds infinite or huge values, so it is no mask.", "Save it with whole labels.")
    labels = np.empty_like(array, np.uint8 if low > -0.5 and high < 255.5 else np.int32)
    furthest = 0.0  # from a whole number
    stored: set[float] = set()  # the values that are not whole
    axes = memory_order(array)
    for slab in slabs(array.transpose(axes).shape):
        values = array.transpose(axes)[slab]
        labels.transpose(axes)[slab] = whole = np.rint(values)
        errors = np.abs(values - whole)
        furthest = max(furthest, float(errors.max()))
        if furthest > max(_WHOLE, min(_SCALED_MOST, _SCALED_SHARE * high)):
            return RawMask(array)
        stored.update(np.unique(values[errors > 0]).tolist() if len(stored) <= MAX_CLASSES else ())
    if furthest <= _WHOLE:
        return RawMask(labels)
    if len({round(value) for value in stored}) < len(stored):
        return RawMask(array)
    example = max(stored, key=lambda value: abs(value - round(value)))
    return RawMask(labels, notes=(f"Its labels are stored scaled, so {example:.5g} was read as {round(example)}.",))


def runs(array: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the values and lengths of the runs of equal numbers, a slab at a time, in the order of the memory.

    A label map has far fewer runs than voxels, so work on runs costs the same for any number of classes.
    """
    flat = array.ravel("K")
    for part in chunks(flat.size):
        slab = flat[part]
        starts = np.concatenate([[0], np.flatnonzero(slab[1:] != slab[:-1]) + 1])
        yield slab[starts], np.diff(starts, append=slab.size)


def value_sizes(array: np.ndarray) -> dict[int, int]:
    """How many pixels hold each whole number, in order of value."""
    top, marked = int(array.max(initial=0)), int(np.count_nonzero(array))
    if not marked or (top and np.count_nonzero(array == top) == marked):  # as in most masks, and far quicker
        return {value: size for value, size in [(0, array.size - marked), (top, marked)] if size}
    found: Counter[int] = Counter()
    for run_values, lengths in runs(array):
        values = np.unique(run_values)
        sizes = np.bincount(values.searchsorted(run_values), lengths).astype(int)
        found.update(dict(zip(values.tolist(), sizes.tolist(), strict=True)))
    return dict(sorted(found.items()))


def colour_key(packed: int) -> str:
    """Spell a colour 0xRRGGBB as a label map does: a grey by its level, and any other by its hexadecimal code."""
    return str(packed & 255) if packed == (packed & 255) * 0x010101 else f"#{packed:06x}"


def look_up(array: np.ndarray, values: Sequence[int], results: np.ndarray) -> np.ndarray:
    """Replace each of the sorted `values` in an array by its entry in `results`."""
    if array.dtype == results.dtype and np.array_equal(values, results):
        return array.copy("K")
    output, axes = np.empty_like(array, results.dtype), memory_order(array)
    table = None
    if values[0] >= 0 and values[-1] < 2**16:
        table = np.zeros(values[-1] + 1, results.dtype)
        table[list(values)] = results
    for slab in slabs(array.transpose(axes).shape):  # NumPy widens indices to 8 bytes each
        part = array.transpose(axes)[slab]
        output.transpose(axes)[slab] = results[np.searchsorted(values, part)] if table is None else table.take(part)
    return output


def from_channels(channels: np.ndarray, alpha: np.ndarray | None, path: Path, lossy: bool = False) -> RawMask:
    """Make a mask of (C, *spatial) channels, which must be equal, or else red, green and blue."""
    if len(channels) == 1 or _are_equal(channels):
        mask = from_numbers(channels[0], path)
    elif len(channels) != 3 or channels.dtype not in (np.uint8, np.uint16):
        raise channels_error(path, len(channels))
    elif lossy and np.ptp(channels, axis=0).max() <= _CHROMA_NOISE:
        mask = RawMask(channels[1])
    else:
        mask = RawMask(_packed(channels >> 8 if channels.max() > 255 else channels), colour=True)
    if alpha is not None:
        mask = _on_transparency(mask, alpha)
    return replace(mask, lossy=True) if lossy else mask


def channels_error(path: Path, count: int) -> InputError:
    return InputError(
        f"{path} has {count} channels that differ, but a mask has one label for each pixel.",
        "Save it as one label map, or save each structure or rater in a file of its own.",
    )


def from_palette(indices: np.ndarray, table: np.ndarray, path: Path) -> RawMask:
    """Make a mask of a palette image. Its indices are the labels, unless an optimiser may have reordered them.

    `table` has a row for each index: its colour, and perhaps its opacity.
    """
    indices = indices.astype(np.uint8, copy=False)
    palette, opacity = table[:, :3], table[:, 3] if table.shape[1] == 4 else np.full(len(table), 255)
    used = np.flatnonzero(np.bincount(indices.ravel(), minlength=256))
    colours = np.where(opacity > 0, _packed(palette.T), 0)
    if _are_equal(palette.T):
        if opacity[used].min() < 255:
            return from_channels(palette[indices, 0][None], opacity[indices], path)
        if len(set(colours[used])) == len(used):
            return RawMask(palette[indices, 0])
    elif colours[0] and 0 in colours[used]:  # the background is not where a palette of labels has it
        spare = set(colours) - set(colours[used])
        if set(colours[used]) <= {0, _WHITE}:
            return RawMask((colours & 255).astype(np.uint8)[indices])
        if not spare and len(used) == 2:
            colour = int(colours[used].max())
            return RawMask((colours > 0).astype(np.uint8)[indices], palette={0: 0, 1: colour})
        if not spare:
            note = "Its palette is in no order of labels, so its colours were read instead of its indices."
            return RawMask(colours[indices], colour=True, notes=(note,))
    return RawMask(indices, palette={int(index): int(colours[index]) for index in used})


def _on_transparency(mask: RawMask, alpha: np.ndarray) -> RawMask:
    """Make the transparent pixels background, whatever colour they hold."""
    top = alpha.max()
    if alpha.min() == top:
        blank = top == 0 and np.ptp(mask.array) == 0
        return RawMask(np.zeros(alpha.shape, np.uint8)) if blank else mask
    solid = alpha > top / 2
    inks = np.unique(mask.array[solid])
    if len(inks) > MAX_CLASSES or inks.tolist() in ([0], [_WHITE if mask.colour else 255]):
        levels = np.rint(alpha * (255 / float(top))).astype(np.uint8)
        return RawMask(levels, notes=("It is drawn on a transparent background, so its opacity was read.",))
    note = f"Its {'black and its ' if inks[0] == 0 else ''}transparent pixels were read as the background."
    return replace(mask, array=np.where(solid, mask.array, 0), notes=(*mask.notes, note))


def _are_equal(channels: np.ndarray) -> bool:
    return all(np.array_equal(channels[0], channel, equal_nan=channels.dtype.kind == "f") for channel in channels[1:])


def _packed(channels: np.ndarray) -> np.ndarray:
    red, green, blue = channels.astype(np.int32)
    return red << 16 | green << 8 | blue
