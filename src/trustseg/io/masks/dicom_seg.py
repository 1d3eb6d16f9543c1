"""DICOM SEG: binary, fractional and label map. Frames are placed by position, or by the image they refer to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import LPS_TO_RAS, Geometry, align
from trustseg.image import Image
from trustseg.io.formats.dicom_series import Layout
from trustseg.io.limits import check_size
from trustseg.io.masks.mask import name_key
from trustseg.io.masks.placement import elsewhere, grid_shape, image_name, to_voxels, window
from trustseg.io.masks.segments import Segment, described, unlisted

_Place = tuple[tuple[slice, ...], np.ndarray]  # where in the image, and the pixels there


def names(seg: Any) -> dict[int, str]:
    """By segment number. In a label map, number 0 describes the background."""
    items = [item for item in seg.SegmentSequence if item.SegmentNumber != 0 or seg.SegmentationType != "LABELMAP"]
    return described(((int(item.SegmentNumber), item.get("SegmentLabel")) for item in items), "segment")


def referenced_uids(seg: Any) -> set[str]:
    series = seg.get("ReferencedSeriesSequence", ())
    return {item.ReferencedSOPInstanceUID for each in series for item in each.get("ReferencedInstanceSequence", ())}


def segments(seg: Any, path: Path, image: Image) -> list[Segment]:
    count = int(seg.get("NumberOfFrames") or 1)
    check_size(path, (seg.Rows, seg.Columns))
    if len(seg.PerFrameFunctionalGroupsSequence) != count:
        raise ValueError(f"it claims {count:,} frames, but describes {len(seg.PerFrameFunctionalGroupsSequence):,}")
    if not seg.file_meta.TransferSyntaxUID.is_encapsulated:
        check_size(path, (seg.Rows, seg.Columns), count * seg.BitsAllocated / 8, capacity=len(seg.PixelData))
    frames = _Frames(seg, path, image)
    notes: list[str] = []
    if seg.SegmentationType == "LABELMAP":
        labels = frames.assemble(range(count), notes)
        zero = next((item.get("SegmentLabel") for item in seg.SegmentSequence if item.SegmentNumber == 0), None)
        if zero and name_key(zero) != "background":
            notes.append(f"Its segment '{zero}' has the value 0, and was read as the background.")
        drawn = {*names(seg), *np.unique(labels[labels != 0]).tolist()}
        regions = {number: partial(_label_region, labels, number) for number in drawn}
    else:
        by_segment = defaultdict(list)
        for index in range(count):
            by_segment[_group(seg, index, "SegmentIdentificationSequence").get("ReferencedSegmentNumber")].append(index)
        if strays := by_segment.keys() - names(seg).keys():
            raise ValueError(f"a frame belongs to the segment {strays.pop()}, which it does not describe")
        regions = {number: partial(_segment_region, frames, by_segment[number]) for number in names(seg)}
    frames.check_some_lie_on_image(count)
    found = [Segment(name, regions.pop(number), notes) for number, name in names(seg).items()]
    return found + [unlisted(f"segment {number}", regions[number], notes) for number in sorted(regions)]


def own_grid(seg: Any) -> Geometry | None:
    """Return the (row, column, slice) grid that the frames span. None if they lack a position or a thickness."""
    frames = range(len(seg.PerFrameFunctionalGroupsSequence))
    planes = [plane for index in frames if (plane := _affine(seg, index)) is not None]
    if len(planes) < len(frames):
        return None
    normal = np.cross(planes[0][:3, 0], planes[0][:3, 1])
    normal /= np.linalg.norm(normal)
    heights = np.array([normal @ plane[:3, 3] for plane in planes])
    # Empty frames may be left out, so the distance between those that remain can be several slices.
    measures = _group(seg, 0, "PixelMeasuresSequence")
    step = abs(float(measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 0))
    if not step:
        return None
    affine = planes[int(heights.argmin())]
    affine[:3, 2] = step * normal
    return Geometry.placed((seg.Rows, seg.Columns, round(np.ptp(heights) / step) + 1), affine)


@dataclass(frozen=True)
class _Frames:
    seg: Any
    path: Path
    image: Image

    def assemble(self, indices: Iterable[int], notes: list[str]) -> np.ndarray:
        """The stored values of some frames on the image's grid. Slices without a frame are empty."""
        volume = np.zeros(grid_shape(self.image), np.uint8 if self.seg.BitsAllocated <= 8 else np.uint16)
        missed = 0
        for index in indices:
            pixels = self._pixels(index)
            if not pixels.any():
                continue
            if placed := self._place(index, pixels):
                np.maximum(volume[placed[0]], placed[1], out=volume[placed[0]])
            else:
                missed += 1
        if missed:
            notes.append(f"{missed} of its frames lie on slices that the image lacks, and were left out.")
        return volume.reshape(self.image.geometry.shape)

    def check_some_lie_on_image(self, count: int) -> None:
        drawn = (index for index in range(count) if self._pixels(index).any())
        first = next(drawn, None)
        if first is not None and not any(self._place(index, self._pixels(index)) for index in chain([first], drawn)):
            raise elsewhere(self.path, self.image, "none of its frames is on one of the image's slices")

    def _pixels(self, index: int) -> np.ndarray:
        from pydicom.pixels import pixel_array

        seg = self.seg
        if seg.BitsAllocated != 1 or seg.file_meta.TransferSyntaxUID.is_encapsulated:
            return pixel_array(seg, index=index, raw=True)
        length = seg.Rows * seg.Columns  # pydicom fails on some frames that start in the middle of a byte
        byte, bit = divmod(index * length, 8)
        packed = np.frombuffer(seg.PixelData, np.uint8)[byte : byte + length // 8 + 2]
        return np.unpackbits(packed, bitorder="little")[bit : bit + length].reshape(seg.Rows, seg.Columns)

    def _place(self, index: int, pixels: np.ndarray) -> _Place | None:
        """None if the image lacks the frame's slice."""
        affine = _affine(self.seg, index)
        if affine is None or self.image.geometry.affine is None:
            return self._place_by_reference(index, pixels)
        if self._is_beyond(affine):
            return None
        return window(pixels, affine, self.image, self.path)

    def _is_beyond(self, affine: np.ndarray) -> bool:
        """Whether a frame is parallel to the image's slices, and before the first or after the last."""
        to_image = to_voxels(self.image, self.path) @ affine
        axis = int(np.abs(to_image[:3, :2]).sum(axis=1).argmin())
        return not -0.5 < to_image[axis, 3] < grid_shape(self.image)[axis] - 0.5

    def _place_by_reference(self, index: int, pixels: np.ndarray) -> _Place | None:
        geometry, names = self.image.geometry, (str(self.path), image_name(self.image))
        source = (_group(self.seg, index, "DerivationImageSequence").get("SourceImageSequence") or [{}])[0]
        if source and self._slices:
            at = self._slices.get((source.ReferencedSOPInstanceUID, int(source.get("ReferencedFrameNumber") or 1)))
            if at is None:
                return None
            if len(geometry.shape) == 3:
                plane = align(pixels, Geometry(pixels.shape), Geometry(geometry.shape[1:]), *names)
                return (slice(at, at + 1),), plane[None]
        elif len(geometry.shape) == 3 or len(referenced_uids(self.seg)) > 1:
            cause = f"{self.path} can't be placed on {names[1]}: they share neither positions nor DICOM references."
            raise InputError(cause, "Give the DICOM files that it was drawn on as the image.")
        return (slice(None),), align(pixels, Geometry(pixels.shape), geometry, *names)[..., None]

    @cached_property
    def _slices(self) -> dict[tuple[str, int], int]:
        """The image's slice for each of its instance UIDs and frame numbers. Empty unless the image is DICOM."""
        layout = self.image.header
        groups = zip(layout.frames, layout.places, strict=True) if isinstance(layout, Layout) else ()
        return {(frame.uid, frame.index + 1): round(place) for group, place in groups for frame in group}


def _group(seg: Any, index: int, keyword: str) -> Any:
    """A frame's own functional group, or else the one that all frames share."""
    holders = (seg.PerFrameFunctionalGroupsSequence[index], *seg.get("SharedFunctionalGroupsSequence", ()))
    return next((holder.get(keyword)[0] for holder in holders if holder.get(keyword)), {})


def _affine(seg: Any, index: int) -> np.ndarray | None:
    """From a frame's (row, column) to RAS millimetres."""
    groups = ("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence")
    position, orientation, measures = (_group(seg, index, keyword) for keyword in groups)
    origin, cosines = position.get("ImagePositionPatient"), orientation.get("ImageOrientationPatient")
    if not (origin and cosines and measures.get("PixelSpacing")):
        return None
    affine = np.diag([0.0, 0, 0, 1])
    affine[:3, :2] = np.reshape(cosines, (2, 3))[::-1].T * np.array(measures.PixelSpacing, dtype=float)
    affine[:3, 3] = origin
    return LPS_TO_RAS @ affine


def _label_region(labels: np.ndarray, number: int, notes: list[str]) -> np.ndarray:
    return labels == number


def _segment_region(frames: _Frames, indices: list[int], notes: list[str]) -> np.ndarray:
    volume = frames.assemble(indices, notes)
    full = int(frames.seg.get("MaximumFractionalValue") or 255) if frames.seg.SegmentationType == "FRACTIONAL" else 1
    if full == 1 or not ((volume > 0) & (volume < full)).any():
        return volume > 0
    return volume / np.float32(full)
