"""The size of a DICOM pixel in the patient, which ultrasound and X-ray images each state in a way of their own.

An X-ray detector's spacing is divided by the stated magnification, or by the ratio of the source's distances. NIfTI
results keep the detector's spacing, so that they lie on the image in a viewer. Ultrasound regions that differ give no
spacing, and nor does a clip, whose third axis is time.
"""

import math
from dataclasses import dataclass
from typing import Any

from trustseg.geometry import known_spacing

_PLANE, _CENTIMETRES = 1, 3  # the codes of an ultrasound region that shows space, and of its unit


@dataclass(frozen=True, slots=True)
class PixelSize:
    spacing: tuple[float, ...] | None  # millimetres between rows and between columns, as stored
    magnification: float = 1.0  # by which the patient is smaller than that
    note: str = ""


def pixel_size(dataset: Any, stated: Any, at_detector: Any) -> PixelSize:
    """From a frame's PixelSpacing and ImagerPixelSpacing, or else from the file's ultrasound regions."""
    spacing, detector = (known_spacing(numbers(each, 2) or [0]) for each in (stated, at_detector))
    uncalibrated = spacing == detector and not dataset.get("PixelSpacingCalibrationType")
    if detector and (spacing is None or uncalibrated):
        return _at_detector(dataset, detector)
    return PixelSize(spacing) if spacing else _of_regions(dataset.get("SequenceOfUltrasoundRegions") or [])


def number(value: Any) -> float | None:
    found = numbers([value], 1)
    return found[0] if found else None


def numbers(values: Any, count: int) -> tuple[float, ...] | None:
    """None unless a field holds `count` finite numbers."""
    try:
        found = tuple(float(value) for value in values)
    except (TypeError, ValueError):
        return None
    return found if len(found) == count and all(map(math.isfinite, found)) else None


def _at_detector(dataset: Any, spacing: tuple[float, ...]) -> PixelSize:
    to_detector, to_patient = (number(dataset.get(f"DistanceSourceTo{end}")) for end in ("Detector", "Patient"))
    factor = number(dataset.get("EstimatedRadiographicMagnificationFactor"))
    factor = factor or (to_detector / to_patient if to_detector and to_patient else 0)
    measured = "Its pixel spacing was measured at the detector (ImagerPixelSpacing)"
    if factor < 1:
        return PixelSize(spacing, 1, f"{measured}. It states no magnification, so sizes in the patient are smaller.")
    return PixelSize(spacing, factor, f"{measured}. Sizes allow for its estimated magnification of {factor:.3g}.")


def _of_regions(regions: Any) -> PixelSize:
    spacings = [
        known_spacing([10 * abs(number(region.get(f"PhysicalDelta{axis}")) or 0) for axis in "YX"])
        for region in regions
        if region.get("RegionSpatialFormat", _PLANE) == _PLANE
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    known = [spacing for spacing in spacings if spacing]
    if not known:
        return PixelSize(None)
    if any(math.dist(spacing, known[0]) > 1e-3 * min(spacing) for spacing in known):
        return PixelSize(None, note="Its ultrasound regions differ in their pixel spacing, so sizes are in pixels.")
    note = "Its pixel spacing is that of its 2D ultrasound region, and doesn't hold in its other regions."
    return PixelSize(known[0], note=note if len(known) < len(regions) else "")
