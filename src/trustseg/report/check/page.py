"""The page of `check`: problems in the data, and an audit of the raters."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from trustseg.raters.findings import Audit
from trustseg.report.display import Display, fullest_slice
from trustseg.report.palette import class_colour, rater_colour
from trustseg.report.pictures import PICTURE_SIDE, Scene, Stroke, differing
from trustseg.report.rendering import write_page
from trustseg.study.cases import LoadedCase
from trustseg.study.problems import SEVERITIES, Problem, by_kind, count

DISPUTED_PICTURED = 8  # for each structure
SUSPECTS_PICTURED = 12
SUSPECT, OTHERS = "#ffb000", class_colour(0)


def write_audit(
    out: Path,
    audit: Audit | None,
    problems: Sequence[Problem],
    load: Callable[[str], LoadedCase],
    raters: Sequence[str],
) -> Path:
    """Write out/report.html. `audit` is None with a single rater, or where errors leave nothing to compare.

    `load` reads a case by name; only the few that are pictured are read. `raters` names the rows of its masks.
    """
    structures = audit.structures if audit else ()
    counts: dict[str, int] = {level: sum(problem.severity == level for problem in problems) for level in SEVERITIES}
    counts["suspect"] = sum(len(structure.annotation_errors) for structure in structures)
    outliers = list(dict.fromkeys(rater.name for structure in structures for rater in structure.outliers))

    def picture(case: str, structure: str, suspect: str | None = None) -> tuple[Scene, list[Stroke]]:
        return _picture(load(case), structure, None if suspect is None else raters.index(suspect))

    return write_page(
        out,
        "audit.html",
        audit=audit,
        structures=structures,
        headline=_headline(counts, len(outliers)),
        counts=counts,
        outliers=outliers,
        kinds=by_kind(problems),
        picture=picture,
        disputed_pictured=DISPUTED_PICTURED,
        suspects_pictured=SUSPECTS_PICTURED,
        rater_key=[(name, rater_colour(index)) for index, name in enumerate(raters)],
        suspect_key=[("The suspect mask", SUSPECT), ("The other raters", OTHERS)],
    )


def _headline(counts: dict[str, int], outliers: int) -> str:
    if counts["error"]:
        return f"{count(counts['error'], 'error')} must be fixed before training"
    found = ((counts["warning"], "warning"), (outliers, "unusual rater"), (counts["suspect"], "suspect mask"))
    doubts = [count(many, noun) for many, noun in found if many]
    if not doubts:
        return "The data are ready for training"
    listed = f"{', '.join(doubts[:-1])} and {doubts[-1]}" if len(doubts) > 1 else doubts[0]
    return f"You can train, but first look at {listed}"


def _picture(case: LoadedCase, structure: str, suspect: int | None) -> tuple[Scene, list[Stroke]]:
    """Picture the raters' outlines on the slice where they differ most. A `suspect` rater's is highlighted."""
    display = Display(case.image, PICTURE_SIDE)
    rows = np.flatnonzero(case.rated[structure]).tolist()
    masks = {row: display(mask) for row, mask in zip(rows, case.drawn[structure], strict=True)}
    first = masks[next(iter(masks)) if suspect is None else suspect]
    index = fullest_slice(differing(first, masks.values()))
    scene = Scene(display, index, [mask[index] for mask in masks.values()])
    strokes = []
    for row in sorted(masks, key=lambda row: row == suspect):
        colour = rater_colour(row) if suspect is None else SUSPECT if row == suspect else OTHERS
        strokes += scene.strokes(masks[row][index], colour, bold=row == suspect)
    return scene, strokes
