"""Writing a mask as a DICOM SEG that refers to the scan's own slices."""

import importlib.metadata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import require
from trustseg.io.formats.dicom_series import Frame, Layout, read_dataset

_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_LABEL_BYTES = 64
_SERIES_NUMBER = 9001  # sorts after the scanner's own


def write(path: Path, labels: np.ndarray, layout: Layout, classes: Sequence[str]) -> None:
    """Write class indices as a BINARY SEG, a segment for each class but the background. Empty slices are left out."""
    highdicom = require("highdicom", "dicom", "Writing a DICOM SEG")
    frames = [group[0] for group in layout.frames]
    labels = labels.reshape(layout.geometry.shape)[np.rint(layout.places).astype(int)].astype(np.uint8, copy=False)
    version = importlib.metadata.version("trustseg")
    with warnings.catch_warnings(action="ignore"):
        sources = [_source(frame) for frame in {frame.path: frame for frame in frames}.values()]
        _share_identity(sources, frames[0], highdicom)
        labels, positions = _in_source_order(labels, frames, sources, highdicom)
        found = bool(labels.any())
        segmentation = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=labels,
            plane_positions=positions,
            segmentation_type="BINARY",
            segment_descriptions=_descriptions(classes, version, highdicom),
            series_instance_uid=highdicom.UID(),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="trustseg",
            manufacturer_model_name="trustseg",
            software_versions=version,
            device_serial_number="none",
            series_description="trustseg segmentation",
            omit_empty_frames=found,  # a SEG needs at least one frame
        )
        segmentation.SpecificCharacterSet = "ISO_IR 192"
        segmentation.save_as(path)


def _source(frame: Frame) -> Any:
    """A slice's header, with what anonymisers tend to strip put back as blanks."""
    dataset = read_dataset(frame.path)
    dataset.decode()
    for keyword in _MAY_BE_EMPTY:
        dataset.setdefault(keyword, "")
    if dataset.PatientSex not in ("M", "F", "O"):
        dataset.PatientSex = ""
    dataset.SOPClassUID = dataset.get("SOPClassUID") or _SECONDARY_CAPTURE
    if frame.placed and "SharedFunctionalGroupsSequence" not in dataset:
        dataset.PixelSpacing = dataset.get("PixelSpacing") or dataset.ImagerPixelSpacing
        dataset.SliceThickness = dataset.get("SliceThickness") or frame.thickness or 1
    return dataset


def _share_identity(sources: list[Any], frame: Frame, highdicom: Any) -> None:
    """Give the slices one study, series and frame of reference: the first slice's, or new ones where it has none."""
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        uid = sources[0].get(keyword) or highdicom.UID()
        for source in sources:
            setattr(source, keyword, uid)
    for source in sources:
        source.SOPInstanceUID = source.get("SOPInstanceUID") or highdicom.UID()
        source.file_meta = sources[0].file_meta
        if not frame.placed:
            del source.FrameOfReferenceUID


def _in_source_order(
    labels: np.ndarray, frames: list[Frame], sources: list[Any], highdicom: Any
) -> tuple[np.ndarray, list[Any] | None]:
    """The planes in the order of a multi-frame file; with their positions, if they are only some of its frames."""
    if len(sources) > 1:
        return labels, None
    if len(frames) == int(sources[0].get("NumberOfFrames") or 1):
        return labels[np.argsort([frame.index for frame in frames])], None
    return labels, [highdicom.PlanePositionSequence("PATIENT", frame.position) for frame in frames]


def _descriptions(classes: Sequence[str], version: str, highdicom: Any) -> list[Any]:
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    family = highdicom.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
    return [
        highdicom.seg.SegmentDescription(
            segment_number=number,
            segment_label=_label(name) or f"class {number}",
            segmented_property_category=tissue,
            segmented_property_type=tissue,
            algorithm_type="AUTOMATIC",
            algorithm_identification=highdicom.AlgorithmIdentificationSequence("trustseg", family, version),
        )
        for number, name in enumerate(classes[1:], 1)
    ]


def _label(name: str) -> str:
    """DICOM allows neither backslashes nor line breaks here."""
    return " ".join(name.replace("\\", "/").split()).encode()[:_LABEL_BYTES].decode(errors="ignore")
