"""corrections/manifest.csv: the corrected and the accepted masks, as a study."""

import csv
import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trustseg.image import ImageRef
from trustseg.io.tables import as_cell
from trustseg.review.cases import PredictedCase, PredictedStructure
from trustseg.review.places import Places

MANIFEST = "manifest.csv"
_COLUMNS = ("case", "group", "image", "series", "rater", "structure", "mask", "origin", "classes")
_OPTIONAL = ("group", "series")


@dataclass(frozen=True)
class SavedMask:
    case: PredictedCase
    image: ImageRef
    reviewer: str
    structure: PredictedStructure
    path: Path
    origin: str  # CORRECTED or ACCEPTED


def encode_manifest(places: Places, masks: Sequence[SavedMask]) -> bytes:
    rows = [_row(places, mask) for mask in sorted(masks, key=lambda mask: (mask.case.name, mask.reviewer))]
    columns = [name for name in _COLUMNS if name not in _OPTIONAL or any(row[name] for row in rows)]
    text = io.StringIO(newline="")
    csv.writer(text).writerows([columns, *([as_cell(row[name]) for name in columns] for row in rows)])
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _row(places: Places, mask: SavedMask) -> dict[str, str]:
    structure = mask.structure
    return {
        "case": mask.case.name,
        "group": mask.case.group,
        "image": "|".join(_spelt(places, path) for path in mask.image.paths),
        "series": mask.image.series or "",
        "rater": mask.reviewer,
        "structure": structure.name,
        "mask": mask.path.relative_to(places.corrections).as_posix(),
        "origin": mask.origin,
        "classes": json.dumps(dict(zip(structure.classes, structure.values, strict=True)), ensure_ascii=False),
    }


def _spelt(places: Places, image: Path) -> str:
    """Relative if it lies beside the predict folder, since then the two are likely to be moved together."""
    near = image.is_relative_to(places.folder.parent)
    return Path(os.path.relpath(image, places.corrections.resolve())).as_posix() if near else str(image)
