"""Measuring each case's final masks, and gathering those in one folder."""

import shutil
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trustseg.arrays import class_sizes
from trustseg.inference.lesion_list import PLACE_COLUMNS, place_cells
from trustseg.io.atomic import replacing
from trustseg.io.names import stem
from trustseg.io.write import Provenance, write_mask
from trustseg.metrics.objects import Objects
from trustseg.outputs.write_log import FileStatus, WriteLog
from trustseg.study.cases import CORRECTED
from trustseg.trust.candidates import extents
from trustseg.worklist.corrections import EXCLUDED
from trustseg.worklist.decisions import EXCLUDE
from trustseg.worklist.final_case import FinalCase
from trustseg.worklist.records import CaseRecord
from trustseg.worklist.reviews import Reviews

MASKS = "masks"
LESION_COLUMNS = ("number", "label", *PLACE_COLUMNS, "size", "size_unit", "diameter", "diameter_unit")


def reported_unit(unit: str) -> tuple[str, float]:
    """Return the unit in which sizes are reported, and the factor that converts them to it."""
    return ("mL", 1e-3) if unit == "mm³" else (unit, 1.0)


@dataclass
class Measurement:
    """One case of the cohort. Its sizes are by class, in `unit`. An excluded case has no final ones."""

    case: CaseRecord
    group: str
    status: str
    unit: str
    model_sizes: dict[str, float]
    reviewers: list[str]  # who finished its masks, or excluded it
    subset: str = ""  # empty if it is in none
    reason: str = ""  # for excluding it
    flagged_by: list[str] = field(default_factory=list)  # who wants a correction, which nobody has finished
    is_disputed: bool = False  # the reviewers' masks differ
    sizes: dict[str, float] = field(default_factory=dict)
    checked_classes: set[str] = field(default_factory=set)  # a reviewer may have finished only some structures
    masks: list[str] = field(default_factory=list)  # within the output folder
    lesions: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_checked(self) -> bool:
        return bool(self.checked_classes)


class Measurer:
    """Measures the cases of a predict folder, and writes their final masks under `out`.

    A mask that is still the model's has its sizes in the case's record, so only the others are read.
    """

    def __init__(self, reviews: Reviews, cases: Collection[CaseRecord], out: Path) -> None:
        self._reviews = reviews
        self._reviewers = reviews.reviewers()
        self._about = reviews.worklist.list_record()
        self._write_log = WriteLog(reviews.worklist.path)
        self._out = out
        self._lesion_classes = set(self._about.lesion_classes)
        self._lesion_classes.update(lesion["label"] for case in cases for lesion in case.lesions or ())

    def measure(self, case: CaseRecord) -> Measurement:
        final = FinalCase(self._reviews, case, self._reviewers)
        unit, factor = reported_unit(case.row.sizes[0].unit)
        model_sizes = {size.label: size.value * factor for size in case.row.sizes}
        found = Measurement(case, self._about.group_of(case.name), final.status, unit, model_sizes, final.reviewers)
        reviews = [self._reviews.review(reviewer, case) for reviewer in self._reviewers]
        if final.status == EXCLUDED:
            exclusions = [review.decision for review in reviews if review.decision.decision == EXCLUDE]
            found.reviewers = [exclusion.reviewer for exclusion in exclusions]
            found.reason = "; ".join(dict.fromkeys(exclusion.note for exclusion in exclusions if exclusion.note))
            return found
        if final.status != CORRECTED:  # another reviewer's acceptance doesn't answer the request
            found.flagged_by = [review.decision.reviewer for review in reviews if review.awaits_correction]
        found.sizes = dict(model_sizes)
        lesions = [lesion for lesion in case.lesions or () if lesion["in_mask"]]
        labels = iter(model_sizes)
        for index, structure in enumerate(case.structures):
            classes = [next(labels) for _ in structure.classes[1:]]
            found.masks += self._write_mask(final, index)
            if not found.flagged_by and any(mask.reviewer for mask in final.masks_of(index)):
                found.checked_classes.update(classes)
            if not final.is_models(index):
                pixels = class_sizes(final.labels(index), len(structure.classes))
                sizes = pixels * (final.grid_image.geometry.voxel_size or 1.0) * factor
                found.sizes |= zip(classes, sizes.tolist(), strict=True)
                found.is_disputed |= final.is_disputed(index)
                lesions = [lesion for lesion in lesions if lesion["label"] not in classes]
                lesions += self._lesions(final, index, classes)
        found.lesions = [lesion | {"size": lesion["size"] * factor, "size_unit": unit} for lesion in lesions]
        return found

    def _lesions(self, final: FinalCase, structure: int, classes: Sequence[str]) -> Iterator[dict[str, Any]]:
        grid = final.grid_image.geometry
        for index, label in enumerate(classes, start=1):
            if label in self._lesion_classes:
                objects = Objects.of(final.labels(structure), index)
                measured = zip(objects.centres().tolist(), extents(objects, grid).tolist(), strict=True)
                for number, (centre, (size, diameter)) in enumerate(measured, start=1):
                    sizes = {"size": size, "diameter": diameter, "diameter_unit": grid.length_unit}
                    yield {"number": number, "label": label} | place_cells(centre, grid) | sizes

    def _write_mask(self, final: FinalCase, index: int) -> list[str]:
        """Copy the final mask's files, or write it if no file holds it. Returns its paths within the output folder."""
        structure, name = final.case.structures[index], final.case.name
        folder = self._out / MASKS / structure.folder
        source = next(iter(final.masks_of(index)), None)
        if source and not final.is_disputed(index) and (source.reviewer or self._is_unedited(source.path)):
            written = []
            for path in filter(Path.is_file, dict.fromkeys([source.path, source.path.with_name("mask.dcm")])):
                if source.reviewer or path == source.path or self._is_unedited(path):
                    written.append(folder / f"{name}{path.name.removeprefix(stem(path))}")
                    with replacing(written[-1]) as temporary:
                        shutil.copyfile(path, temporary)
        else:
            is_fused = final.is_disputed(index)
            image = final.grid_image if is_fused else final.image
            provenance = Provenance("fused" if is_fused else "model", structure.name, "majority" if is_fused else "")
            with warnings.catch_warnings(action="ignore"):
                labels = final.labels(index)
                written = [write_mask(folder, name, labels, image, structure.classes, structure.values, provenance)]
            if written[0].suffix == ".dcm":
                written.insert(0, folder / f"{name}.nii.gz")
        return [path.relative_to(self._out).as_posix() for path in written]

    def _is_unedited(self, path: Path) -> bool:
        return self._write_log.status(path) in (FileStatus.WRITTEN, FileStatus.UNVERIFIED)
