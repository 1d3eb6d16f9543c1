"""DICOM headers: which files form a volume, and where its slices lie."""

import itertools
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import InputError, require
from trustseg.geometry import LPS_TO_RAS, Geometry, known_spacing, without_shear
from trustseg.io.formats.dicom_spacing import PixelSize, number, numbers, pixel_size
from trustseg.io.limits import DEFLATE_RATIO, check_size
from trustseg.io.sniff import reading

SAME_PLACE = 0.01  # millimetres within which two slices are repeats of one position
UNEVEN = 0.2  # the share of a step by which a slice may be off its place on an even grid
_NOT_SCANS = ("SEG", "RTDOSE")  # they have pixels, but describe another image
_REPEAT_ORDER = ("EchoNumbers", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber")


@dataclass(frozen=True, slots=True)
class Frame:
    """One plane of pixels. Positions are in DICOM's LPS millimetres."""

    path: Path
    index: int  # within its file
    uid: str
    series: str
    series_number: str
    modality: str
    size: tuple[int, int]  # rows, columns
    pixel: PixelSize
    thickness: float | None
    position: tuple[float, ...] | None
    orientation: tuple[float, ...] | None  # along a row, then down a column
    rescale: tuple[float, float]  # slope, intercept
    order: tuple[float, ...]  # among frames at one position

    @property
    def spacing(self) -> tuple[float, ...] | None:
        return self.pixel.spacing

    @property
    def placed(self) -> bool:
        return bool(self.position and self.orientation and self.spacing)


@dataclass(frozen=True)
class Layout:
    """Where a stack's frames go in the array."""

    geometry: Geometry  # (slices, rows, columns), even for one slice
    frames: list[list[Frame]]  # by position, then by repeat
    places: np.ndarray  # each position's slice index; fractional where gaps are filled
    filled: bool = False

    @property
    def descends(self) -> bool:
        """Whether the files' instance numbers run against the order of the slices."""
        instances = [group[0].order[-2:] for group in self.frames]
        return len(instances) > 1 and all(a > b for a, b in itertools.pairwise(instances))


def read_dataset(path: Path, *, pixels: bool = False) -> Any:
    require("pydicom.pixels", "dicom", f"Reading the DICOM file {path}")  # which pydicom 2 lacks
    from pydicom import dcmread

    dataset: Any = dcmread(path, force=True, stop_before_pixels=not pixels)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = "1.2.840.10008.1.2" if implicit else "1.2.840.10008.1.2.1"
    return dataset


def read_frames(path: Path) -> list[Frame]:
    """A file's frames, from its header alone. None for what is no scan, such as a SEG, RTSTRUCT or DICOMDIR."""
    with reading(path, "DICOM"), warnings.catch_warnings(action="ignore"):
        dataset = read_dataset(path)
        kind = getattr(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID"), "name", "")
        if dataset.get("Modality") in _NOT_SCANS or "Segmentation" in kind:
            return []
        if not (dataset.get("Rows") and dataset.get("Columns")):
            if not kind or "Image" in kind:
                raise ValueError("it ends before its pixels")
            return []
        return [_frame(path, dataset, index) for index in range(_frame_count(path, dataset))]


def group_stacks(files: Iterable[list[Frame]]) -> list[tuple[str, list[Frame]]]:
    """Sort one folder's files into images, each with its key for `ImageRef.series`.

    Parallel slices of one series and size form a volume. Radiographs and multi-frame files stand alone.
    """
    by_series: dict[str, list[list[Frame]]] = {}
    open_stacks: dict[tuple[Any, ...], list[list[Frame]]] = {}
    for frames in files:
        first = frames[0]
        stackable = len(frames) == 1 and first.placed
        candidates = open_stacks.setdefault((first.series, first.size), []) if stackable else []
        stack = next((stack for stack in candidates if _parallel(stack[0], first)), None)
        if stack is None:
            candidates.append(stack := [])
            by_series.setdefault(first.series, []).append(stack)
        stack += frames
    return [
        (f"{series}#{rank}" if rank > 1 else series, stack)
        for series, stacks in by_series.items()
        for rank, stack in enumerate(sorted(stacks, key=len, reverse=True), 1)
    ]


def lay_out(name: Path, frames: Sequence[Frame], fill_gaps: bool) -> Layout:
    """Sort frames by position along their normal, and find the even grid that they lie on."""
    first = frames[0]
    if not all(frame.placed for frame in frames):
        depth = first.thickness if len(frames) > 1 else 1.0
        spacing = known_spacing([depth or math.nan, *(first.spacing or [math.nan])])
        return Layout(Geometry((len(frames), *first.size), spacing), [[f] for f in frames], np.arange(len(frames)))
    if not all(_parallel(first, frame) for frame in frames):
        raise InputError(f"The frames of {name} lie in different planes.", "Export each plane as its own series.")
    along, down = np.reshape(np.array(first.orientation), (2, 3))
    normal = np.cross(along, down)
    normal /= np.linalg.norm(normal)
    groups = _by_position(name, frames, normal)
    positions = np.array([group[0].position for group in groups])
    places = np.zeros(1)
    step = normal * (first.thickness or 1.0)
    filled = False
    if len(groups) > 1:
        places, filled = _places(name, groups, positions @ normal, fill_gaps)
        step = (positions[-1] - positions[0]) / places[-1]
    spacing_down, spacing_along = np.array(first.spacing)
    affine = np.eye(4)
    affine[:3] = np.column_stack([step, down * spacing_down, along * spacing_along, positions[0]])
    shape = (round(places[-1]) + 1, *first.size)
    geometry = Geometry.placed(shape, LPS_TO_RAS @ affine)
    _check_in_line(name, groups, positions, affine)
    untilted = Geometry.placed(shape, LPS_TO_RAS @ without_shear(affine, 0))
    geometry = geometry.or_at(untilted, "by leaving out the tilt of the gantry, as ITK does", itk=True)
    return Layout(geometry, groups, places, filled)


def _frame_count(path: Path, dataset: Any) -> int:
    count = int(number(dataset.get("NumberOfFrames")) or 1)
    syntax, size = dataset.file_meta.TransferSyntaxUID, path.stat().st_size
    shape = (count, dataset.Rows, dataset.Columns) if count != 1 else (dataset.Rows, dataset.Columns)
    if syntax.is_transfer_syntax and not syntax.is_encapsulated:
        capacity = size * (DEFLATE_RATIO if syntax.is_deflated else 1)
        check_size(path, shape, (dataset.get("BitsAllocated") or 8) / 8, capacity)
    else:  # however well it is compressed, each frame takes an item of 8 bytes or more
        check_size(path, shape, 8 / (dataset.Rows * dataset.Columns), size)
    return count


def _frame(path: Path, dataset: Any, index: int) -> Frame:
    groups = [
        *(dataset.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1],
        *(dataset.get("SharedFunctionalGroupsSequence") or []),
    ]

    def value(sequence: str, keyword: str) -> Any:
        holders = [*(item for group in groups for item in group.get(sequence) or []), dataset]
        return next((holder.get(keyword) for holder in holders if holder.get(keyword) not in (None, "")), None)

    at_detector = value("FramePixelDataPropertiesSequence", "ImagerPixelSpacing")
    thickness = number(
        value("PixelMeasuresSequence", "SpacingBetweenSlices") or value("PixelMeasuresSequence", "SliceThickness")
    )
    orientation = numbers(value("PlaneOrientationSequence", "ImageOrientationPatient"), 6)
    position = numbers(value("PlanePositionSequence", "ImagePositionPatient"), 3)
    return Frame(
        path,
        index,
        uid=str(dataset.get("SOPInstanceUID") or ""),
        series=str(dataset.get("SeriesInstanceUID") or ""),
        series_number=str(dataset.get("SeriesNumber") or ""),
        modality=str(dataset.get("Modality") or ""),
        size=(dataset.Rows, dataset.Columns),
        pixel=pixel_size(dataset, value("PixelMeasuresSequence", "PixelSpacing"), at_detector),
        thickness=abs(thickness) if thickness else None,
        position=position if groups or index == 0 else None,  # a plain multi-frame header places only its first
        orientation=orientation if orientation and np.cross(orientation[:3], orientation[3:]).any() else None,
        rescale=(
            number(value("PixelValueTransformationSequence", "RescaleSlope")) or 1.0,
            number(value("PixelValueTransformationSequence", "RescaleIntercept")) or 0.0,
        ),
        order=(*(number(dataset.get(keyword)) or 0.0 for keyword in _REPEAT_ORDER), index),
    )


def _parallel(first: Frame, second: Frame) -> bool:
    """Whether two placed frames share their orientation and pixel spacing."""
    return math.dist(first.orientation or (), second.orientation or ()) < 1e-3 and all(
        math.isclose(a, b, rel_tol=1e-3) for a, b in zip(first.spacing or (), second.spacing or (), strict=True)
    )


def _by_position(name: Path, frames: Sequence[Frame], normal: np.ndarray) -> list[list[Frame]]:
    distinct = {(frame.uid or frame.path, frame.position, frame.order): frame for frame in frames}  # drops copies
    heights = sorted(((float(normal @ np.array(f.position)), f) for f in distinct.values()), key=lambda pair: pair[0])
    groups: list[list[Frame]] = []
    for index, (height, frame) in enumerate(heights):
        if index == 0 or height - heights[index - 1][0] > SAME_PLACE:
            groups.append([])
        groups[-1].append(frame)
    most, fewest = max(groups, key=len), min(groups, key=len)
    if len(most) != len(fewest):
        raise InputError(
            f"{name} has {len(most)} slices at the position of {_label(most[0])} and {_label(most[1])}, "
            f"but {len(fewest)} at that of {_label(fewest[0])}.",
            "Remove the repeated slices, or add the missing ones.",
        )
    return [sorted(group, key=lambda frame: (frame.order, os.fspath(frame.path))) for group in groups]


def _places(name: Path, groups: list[list[Frame]], heights: np.ndarray, fill_gaps: bool) -> tuple[np.ndarray, bool]:
    """Each position's slice index, and whether the slices have to be resampled."""
    gaps, span = np.diff(heights), heights[-1] - heights[0]
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    even = np.linspace(heights[0], heights[-1], len(heights))
    if np.abs(heights - even).max() <= UNEVEN * usual:
        return np.arange(len(heights)), False
    if fill_gaps:
        return (heights - heights[0]) / span * round(span / usual), True
    worst = int(np.abs(gaps - usual).argmax())
    raise InputError(
        f"{name} has uneven slice gaps: {gaps[worst]:.4g} mm between {_label(groups[worst][0])} "
        f"(at {heights[worst]:.5g} mm) and {_label(groups[worst + 1][0])} (at {heights[worst + 1]:.5g} mm), "
        f"where the usual gap is {usual:.4g} mm.",
        "Add the missing slices, or pass --fill-gaps to resample the series to even spacing.",
    )


def _check_in_line(name: Path, groups: list[list[Frame]], positions: np.ndarray, affine: np.ndarray) -> None:
    """Refuse slices that lie off to one side, unless each moves by the same step, as with a tilted gantry."""
    sideways = np.abs(np.linalg.solve(affine[:3, :3], (positions - positions[0]).T)[1:]).max(axis=0)
    if sideways.max() > 0.5:
        raise InputError(
            f"The slices of {name} are not in line: {_label(groups[sideways.argmax()][0])} lies "
            f"{sideways.max():.3g} pixels to one side.",
            "Export each acquisition as its own series.",
        )


def _label(frame: Frame) -> str:
    return f"frame {frame.index + 1}" if frame.index else frame.path.name
