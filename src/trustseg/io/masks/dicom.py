"""DICOM files with named segments: telling SEG from RTSTRUCT, and checking that they belong to their image."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from trustseg.errors import InputError
from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.io.formats.dicom_series import Layout, read_dataset
from trustseg.io.masks import dicom_seg, rtstruct
from trustseg.io.masks.placement import elsewhere
from trustseg.io.masks.segments import Segment
from trustseg.io.sniff import sniff


def names(path: Path) -> list[str] | None:
    """List the segments of a SEG or RTSTRUCT. None for DICOM images, which are read as plain values."""
    dataset = read_dataset(file) if (file := _only_file(path)) else {}
    reader = _reader(dataset)
    return list(reader.names(dataset).values()) if reader else None


def segments(path: Path, image: Image) -> list[Segment]:
    dataset = read_dataset(_only_file(path) or path, pixels=True)
    reader, layout = _reader(dataset) or dicom_seg, image.header
    if image.format == "nifti":
        from trustseg.io.formats.nifti import in_scanner_space

        image = in_scanner_space(image)
    _check_same_scan(dataset, reader, image, path)
    found = reader.segments(dataset, path, image)
    if isinstance(layout, Layout) and layout.filled:
        return [replace(each, region=partial(_across_gaps, each, layout)) for each in found]
    return found


def own_grid(path: Path, image: Image) -> Geometry | None:
    """None for an RTSTRUCT, whose contours lie on no grid."""
    dataset = read_dataset(_only_file(path) or path)
    if _reader(dataset) is not dicom_seg:
        return None
    _check_same_scan(dataset, dicom_seg, image, path)
    return dicom_seg.own_grid(dataset)


def _across_gaps(segment: Segment, layout: Layout, notes: list[str]) -> np.ndarray:
    """Give each slice that was interpolated into a series' gaps the outline of the nearest real slice."""
    region = segment.region(notes)
    real = np.rint(layout.places).astype(int)
    for index in np.setdiff1d(np.arange(len(region)), real):
        if not region[index].any():
            region[index] = region[real[np.abs(real - index).argmin()]]
    notes.append("The slices that fill its image's gaps took the outline of the nearest real slice.")
    return region


def _only_file(path: Path) -> Path | None:
    """The file itself, or a folder's only DICOM file, which is how archives deliver a SEG or RTSTRUCT."""
    if not path.is_dir():
        return path
    files = [file for file in path.iterdir() if sniff(file) == "dicom"]
    if not files:
        raise InputError(f"{path} is a folder without DICOM files.", "Give the mask's own file.")
    return files[0] if len(files) == 1 else None


def _reader(dataset: Any) -> ModuleType | None:
    modality = dataset.get("Modality")
    return rtstruct if modality == "RTSTRUCT" else dicom_seg if modality == "SEG" else None


def _check_same_scan(dataset: Any, reader: ModuleType, image: Image, path: Path) -> None:
    """Refuse outlines that refer to another scan. Two patients' scans can have the same coordinates."""
    if not isinstance(image.header, Layout):
        return
    frames = [frame for group in image.header.frames for frame in group]
    holders = (dataset, *dataset.get("ReferencedFrameOfReferenceSequence", ()))
    spaces = {holder.get("FrameOfReferenceUID") for holder in holders} - {None, ""}
    space = read_dataset(frames[0].path).get("FrameOfReferenceUID")
    if space and spaces and space not in spaces and reader.referenced_uids(dataset).isdisjoint(f.uid for f in frames):
        raise elsewhere(path, image, "it refers to other slices, in another frame of reference")
