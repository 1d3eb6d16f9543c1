"""`trustseg predict`: maps for every input, a review list and a page to work through it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trustseg.data.problems import count
from trustseg.data.sources import find_inputs
from trustseg.errors import InputError
from trustseg.inference.memory import reuse_freed_memory
from trustseg.inference.opening import open_predictor
from trustseg.inference.predictor import Request
from trustseg.io.image import ImageRef
from trustseg.io.names import stem
from trustseg.io.tables import write_csv
from trustseg.launch import current_launch
from trustseg.progress import Progress, counting, silent
from trustseg.report.review import ReviewPages
from trustseg.report.views import ReviewRow
from trustseg.workflows.cases import MAPS, RECORDS, CaseWork, Done, Failure
from trustseg.workflows.output import claimed, full_disk_explained, record, recorded, remove_leftovers
from trustseg.workflows.shards import follow, lead

log = logging.getLogger(__name__)

REVIEW = "review.csv"
FAILED = "failed.csv"
_MORE_ROOM = "Free some space, and run the same command again. Finished cases are kept."
_COLUMNS = (
    *("rank", "case", "decision", "reason", "expected_dice", "expected_dice_low", "expected_dice_high"),
    *("novelty", "unfamiliar", "patch_score"),
)


@dataclass(frozen=True)
class PredictResult:
    rows: list[ReviewRow]  # most in need of review first
    failures: list[Failure]
    promises: tuple[str, ...]
    report: Path


def predict(
    model: Path,
    inputs: Sequence[Path],
    out: Path,
    request: Request,
    *,
    split: str | None = None,
    fill_gaps: bool = False,
    device: str | None = None,
    progress: Progress = silent,
) -> PredictResult:
    """A bad file doesn't stop the rest: it is returned, and listed in failed.csv.

    Cases that an earlier run finished are kept. Under torchrun, only the first process returns rows and failures.
    """
    predictor = open_predictor(model, device)
    promises, plan = predictor.terms(request).promises, predictor.engine.plan
    launch, work = current_launch(), CaseWork(model, predictor, request, out)
    reuse_freed_memory()
    if not launch.leads:
        follow(launch, out, work)
        return PredictResult([], [], promises, out / "report.html")
    found = find_inputs(inputs, split, channels=plan.input.channels, fill_gaps=fill_gaps or plan.data.fill_gaps)
    cases = _without_own_maps(found, out)
    if not cases:
        raise InputError(f"There are no images in {', '.join(map(str, inputs))}.", "Give files, folders or a manifest.")
    with full_disk_explained(out, _MORE_ROOM), claimed(out, "predict", (REVIEW, FAILED, "report.html")):
        _claim_cases(out, [name for name, _ in cases])
        for folder in (RECORDS, "report"):
            remove_leftovers(out / folder)
        results = lead(launch, out, cases, work, counting(progress, "Predicting"))
        order = {name: index for index, (name, _) in enumerate(cases)}
        failures = sorted((one for one in results if isinstance(one, Failure)), key=lambda one: order[one.case])
        entries = [one for one in results if isinstance(one, Done)]
        entries.sort(key=lambda entry: (-entry.record.urgency, entry.record.row.case))
        _log_notes(entries)
        _write_tables(out, entries, failures)
        rows = [entry.record.row for entry in entries]
        listed = [(failure.case, _without_folders(failure)) for failure in failures]
        report = ReviewPages(out).finish(rows, promises, listed, model.resolve().name)
        return PredictResult(rows, failures, promises, report)


def _without_own_maps(cases: list[tuple[str, ImageRef]], out: Path) -> list[tuple[str, ImageRef]]:
    """Where the output folder lies inside an input folder, an earlier run's maps are not images to predict."""
    if not (own := set(recorded(out)[1:])):
        return cases
    root = out.resolve()

    def is_map(path: Path) -> bool:
        return stem(path) in MAPS and path.is_relative_to(root) and path.relative_to(root).parts[0] in own

    return [(name, image) for name, image in cases if not is_map(image.paths[0].resolve())]


def _claim_cases(out: Path, names: list[str]) -> None:
    own = set(recorded(out)[1:])
    for name in names:
        folder = out / name
        if folder.is_file():
            raise InputError(f"{folder} is a file, where that case's maps would go.", "Choose another --out.")
        if name not in own and (others := [path for path in folder.rglob("*") if stem(path) in MAPS]):
            raise InputError(f"{others[0]} exists, and is not from an earlier prediction.", "Choose another --out.")
    record(out, names)


def _log_notes(entries: list[Done]) -> None:
    for entry in entries:
        for note in entry.notes:
            log.info("%s: %s", entry.record.row.case, note)
    if kept := sum(entry.earlier for entry in entries):
        log.info("Kept %s from an earlier run.", count(kept, "case"))


def _without_folders(failure: Failure) -> str:
    """The page may be sent on, and folders are often named after patients."""
    text = f"{failure.cause} {failure.fix}"
    for path in failure.image.paths:
        text = text.replace(str(path), path.name)
    return text


def _write_tables(out: Path, entries: list[Done], failures: list[Failure]) -> None:
    rows = [_cells(rank, entry) for rank, entry in enumerate(entries, start=1)]
    write_csv(out / REVIEW, list(rows[0]) if rows else _COLUMNS, rows)
    if failures:
        write_csv(
            out / FAILED, ("case", "image", "cause", "fix"), (vars(f) | {"image": str(f.image)} for f in failures)
        )
    else:
        (out / FAILED).unlink(missing_ok=True)


def _cells(rank: int, entry: Done) -> dict[str, Any]:
    row = entry.record.row
    scores = [round(score, 4) for score in (row.expected_dice, *row.expected_dice_range, row.novelty)]
    values = (rank, row.case, row.decision, row.reason, *scores, row.unfamiliar, round(entry.record.patch_score, 4))
    cells: dict[str, Any] = dict(zip(_COLUMNS, values, strict=True))
    for size in row.sizes:
        prefix = f"{size.label}_size" if len(row.sizes) > 1 else "size"
        for suffix, value in (("", size.value), ("_low", size.low), ("_high", size.high)):
            cells[prefix + suffix] = round(value, 4)
    return cells | {"size_unit": row.sizes[0].unit, "image": str(entry.image)}
