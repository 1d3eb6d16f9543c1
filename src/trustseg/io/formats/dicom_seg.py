"""Writing a mask as a DICOM SEG that refers to the scan's own slices."""

import importlib.metadata
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trustseg.errors import require
from trustseg.io.formats.dicom_series import Frame, Layout, read_dataset
from trustseg.io.formats.picture import class_colour
from trustseg.io.write import Provenance

highdicom = require("highdicom", "dicom", "Writing a DICOM SEG")
pydicom = require("pydicom", "dicom", "Writing a DICOM SEG")

_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex",
    "AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName",
)  # fmt: skip
_PARSED: dict[str, Callable[[Any], Any]] = {
    "PatientBirthDate": pydicom.valuerep.DA,
    "StudyDate": pydicom.valuerep.DA,
    "StudyTime": pydicom.valuerep.TM,
    "PatientSex": highdicom.PatientSexValues,
}
_ALWAYS_PLACED = ("CT", "MR", "PT")
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_LABEL_BYTES = 64
_AI = ("123110", "DCM", "Artificial Intelligence")
# By provenance: the first of its series numbers, which sort after the scanner's own; the words for it; and its
# algorithm's type and family (PS3.3 C.8.20.4).
_KINDS = {
    "model": (9_100_000, "by a model", "AUTOMATIC", _AI),
    "accepted": (9_200_000, "by a model, accepted by {}", "AUTOMATIC", _AI),
    "corrected": (9_300_000, "corrected by {}", "SEMIAUTOMATIC", _AI),
    "fused": (9_400_000, "fused from raters ({})", "SEMIAUTOMATIC", ("123109", "DCM", "Manual Processing")),
}


def write(
    path: Path, labels: np.ndarray, layout: Layout, classes: Sequence[str], stem: str, provenance: Provenance
) -> None:
    """Write class indices as a BINARY SEG, a segment for each class but the background. Empty slices are left out."""
    frames = [group[0] for group in layout.frames]
    labels = labels.reshape(layout.geometry.shape)[np.rint(layout.places).astype(int)].astype(np.uint8, copy=False)
    version = importlib.metadata.version("trustseg")
    first_number, how, algorithm_type, family = _KINDS[provenance.kind]
    description = f"{provenance.structure} {stem} {how.format(provenance.by or 'a reviewer')}"
    algorithm = highdicom.AlgorithmIdentificationSequence("trustseg", highdicom.sr.CodedConcept(*family), version)
    with warnings.catch_warnings(action="ignore"):
        sources = [_source(frame) for frame in {frame.path: frame for frame in frames}.values()]
        _share_identity(sources)
        if not frames[0].placed:
            _without_position(sources[0], frames)
        labels, positions = _in_source_order(labels, frames, sources)
        found = bool(labels.any())
        segmentation = highdicom.seg.Segmentation(
            source_images=sources,
            pixel_array=labels,
            plane_positions=positions,
            segmentation_type="BINARY",
            segment_descriptions=_descriptions(classes, algorithm_type, algorithm),
            series_instance_uid=highdicom.UID(),
            series_number=first_number + zlib.crc32(description.encode(errors="replace")) % 100_000,
            sop_instance_uid=highdicom.UID(),
            instance_number=1,
            manufacturer="trustseg",
            manufacturer_model_name="trustseg",
            software_versions=version,
            device_serial_number="none",
            series_description=_label(description),
            content_label=provenance.kind.upper(),
            content_description=_label(description),
            omit_empty_frames=found,  # a SEG needs at least one frame
        )
        if "FrameOfReferenceUID" not in sources[0]:  # required of an image without a position, though it may be empty
            segmentation.PatientOrientation = sources[0].get("PatientOrientation")
        segmentation.save_as(path)


def _source(frame: Frame) -> Any:
    """A slice's header, with blanks for what anonymisers tend to strip or garble."""
    dataset = read_dataset(frame.path)
    dataset.decode()
    dataset.SpecificCharacterSet = "ISO_IR 192"  # UTF-8, which the SEG inherits, so that any class name fits
    for keyword in _MAY_BE_EMPTY:
        dataset.setdefault(keyword, "")
    for keyword, parse in _PARSED.items():
        try:
            parse(dataset.get(keyword))
        except (ValueError, TypeError):
            setattr(dataset, keyword, "")
    dataset.Modality = dataset.get("Modality") or "OT"
    dataset.SOPClassUID = dataset.get("SOPClassUID") or _SECONDARY_CAPTURE
    if frame.placed and "SharedFunctionalGroupsSequence" not in dataset:
        dataset.PixelSpacing = dataset.get("PixelSpacing") or list(frame.spacing or ())
        dataset.SliceThickness = dataset.get("SliceThickness") or frame.thickness or 1
    return dataset


def _share_identity(sources: list[Any]) -> None:
    """Give the slices one study, series and frame of reference: the first slice's, or new ones where it has none."""
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        uid = sources[0].get(keyword) or highdicom.UID()
        for source in sources:
            setattr(source, keyword, uid)
    for source in sources:
        source.SOPInstanceUID = source.get("SOPInstanceUID") or highdicom.UID()
        source.file_meta = sources[0].file_meta


def _without_position(source: Any, frames: list[Frame]) -> None:
    """A radiograph's SEG needs no position. Any other gets a nominal one, in a frame of reference of its own."""
    if len(frames) == 1 and source.Modality not in _ALWAYS_PLACED:
        del source.FrameOfReferenceUID
        return
    source.FrameOfReferenceUID = highdicom.UID()
    spacing = list(frames[0].spacing or (1, 1))
    step = frames[0].thickness or 1
    axial = [1, 0, 0, 0, 1, 0]
    source.update({"PixelSpacing": spacing, "SliceThickness": step})
    if len(frames) == 1:
        source.update({"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": axial})
        return
    shared, *each = (pydicom.Dataset() for _ in range(len(frames) + 1))
    shared.PixelMeasuresSequence = highdicom.PixelMeasuresSequence(spacing, step)
    shared.PlaneOrientationSequence = highdicom.PlaneOrientationSequence("PATIENT", axial)
    for index, group in enumerate(each):
        group.PlanePositionSequence = highdicom.PlanePositionSequence("PATIENT", (0, 0, index * step))
    source.SharedFunctionalGroupsSequence, source.PerFrameFunctionalGroupsSequence = [shared], each


def _in_source_order(
    labels: np.ndarray, frames: list[Frame], sources: list[Any]
) -> tuple[np.ndarray, list[Any] | None]:
    """The planes in the order of a multi-frame file; with their positions, if they are only some of its frames."""
    if len(sources) > 1:
        return labels, None
    if len(frames) == int(sources[0].get("NumberOfFrames") or 1):
        return labels[np.argsort([frame.index for frame in frames])], None
    return labels, [highdicom.PlanePositionSequence("PATIENT", frame.position) for frame in frames]


def _descriptions(classes: Sequence[str], algorithm_type: str, algorithm: Any) -> list[Any]:
    tissue = highdicom.sr.CodedConcept("85756007", "SCT", "Tissue")
    return [
        highdicom.seg.SegmentDescription(
            segment_number=number,
            segment_label=_label(name) or f"class {number}",
            segmented_property_category=tissue,
            segmented_property_type=tissue,
            algorithm_type=algorithm_type,
            algorithm_identification=algorithm,
            # White, which a PNG gives the first class, would not show on a scan.
            display_color=highdicom.color.CIELabColor.from_rgb(*class_colour(number + 1)),
        )
        for number, name in enumerate(classes[1:], 1)
    ]


def _label(name: str) -> str:
    """DICOM allows neither backslashes nor line breaks here."""
    return " ".join(name.replace("\\", "/").split()).encode(errors="replace")[:_LABEL_BYTES].decode(errors="ignore")
