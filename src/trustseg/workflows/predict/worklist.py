"""A predict folder as a review sees it, and what `predict` does so that a review can go on from its run."""

import getpass
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from trustseg.errors import InputError
from trustseg.io.names import safe_name
from trustseg.report.views import ReviewRow
from trustseg.review.cases import PredictedCase, Worklist
from trustseg.review.decisions import ACCEPT
from trustseg.review.folder import ReviewFolder
from trustseg.review.older_cases import told_by_page
from trustseg.review.places import Places, stamp
from trustseg.study.listing.rows import Row
from trustseg.workflows.predict.records import (
    RECORDS,
    REVIEW,
    CaseRecord,
    listed_images,
    load_case_record,
    located,
    read_record,
    with_image,
    with_structures,
    write_record,
)

_LIST = ".list.json"


@dataclass(frozen=True)
class ListRecord:
    """What the last finished run knew beyond its cases' records."""

    order: tuple[str, ...] = ()
    overruled: dict[str, ReviewRow] = field(default_factory=dict)  # rows that the list gives otherwise than the record
    groups: dict[str, str] = field(default_factory=dict)  # by case, as a manifest gave them
    promises: tuple[str, ...] = ()
    failures: tuple[tuple[str, str], ...] = ()
    model: str = "model"
    cautions: tuple[str, ...] = ()
    measure: str = "soft Dice"


_LIST_RECORD = TypeAdapter(ListRecord)


class WorklistReader:
    """Gives the folder's cases as they are now. It reads only the records that have changed, and writes none."""

    def __init__(self, places: Places) -> None:
        self._places, self._lock = places, threading.Lock()
        self._records: dict[str, tuple[object, CaseRecord | None]] = {}
        self._worklist: tuple[object, Worklist] = (None, Worklist({}))

    def __call__(self) -> Worklist:
        with self._lock:
            stamps = {path.name: stamp(path) for path in self._places.inside(RECORDS).glob("*.json")}
            if stamps != self._worklist[0]:
                self._worklist = (stamps, self._read({name: at for name, at in stamps.items() if name[0] != "."}))
            return self._worklist[1]

    def _read(self, stamps: dict[str, object]) -> Worklist:
        out, images = self._places.folder, None
        for name, current in stamps.items():
            if name not in self._records or self._records[name][0] != current:
                record = load_case_record(out, Path(name).stem) if self._places.holds(out / RECORDS / name) else None
                if record and record.image is None:
                    images = listed_images(out / REVIEW) if images is None else images
                    record = with_image(record, images)
                is_sound = record and record.key and f"{record.row.case}.json" == name
                self._records[name] = (current, with_structures(out, record)[0] if record and is_sound else None)
        listed = _list_record(self._places)
        records = [record for name in stamps if (record := self._records[name][1]) and _has_masks(out, record)]
        ranks = {name: rank for rank, name in enumerate(listed.order)}
        is_ranked = all(record.row.case in ranks for record in records)
        records.sort(key=lambda one: (ranks[one.row.case] if is_ranked else -one.urgency, one.row.case))
        cases = {record.row.case: _case(record, listed) for record in records}
        return Worklist(cases, listed.promises, listed.failures, listed.model, listed.cautions, listed.measure)


def login_name() -> str:
    try:
        return safe_name(getpass.getuser())
    except (OSError, KeyError, ImportError):  # a container's user may have no name
        return "reviewer"


def keep_up_review(out: Path, quiet: bool = True) -> set[str]:
    """Take up masks that were edited in other programs, and bring the review's tables in step with the cases.

    Such a mask goes to the folder's reviewer if it has just one, and otherwise to the user. What can't be read is
    said only once a run, at its end. Returns the cases that a reviewer has corrected or accepted.
    """
    places = Places(out)
    with suppress(InputError):  # a link that leads out of the folder; `review` says so
        reviewers = places.reviewers()
        reviewer = reviewers[0] if len(reviewers) == 1 else login_name()
        folder = ReviewFolder(places, WorklistReader(places), reviewer, quiet)
        folder.keep_up()
        return {
            case
            for (_, case), (entry, lapsed, corrected) in folder.standing(folder.worklist().cases).items()
            if corrected or (entry.decision == ACCEPT and not lapsed)
        }
    return set()


def finish_list(
    out: Path,
    records: Sequence[CaseRecord],
    manifest: Iterable[Row],
    promises: Sequence[str],
    failures: Sequence[tuple[str, str]],
    model: str,
    cautions: Sequence[str] = (),
    measure: str = "soft Dice",
) -> None:
    """Record the list, for `review` to show. `records` are in its order, and the texts are the page's."""
    by_image = {located(row.image).paths[0]: row.group for row in manifest if row.image and row.group}
    given = {one.row.case: by_image.get(one.image.paths[0], "") for one in records if one.image}
    groups = _list_record(Places(out)).groups | {case: group for case, group in given.items() if group}
    stored = (load_case_record(out, record.row.case) for record in records)
    overruled = {
        record.row.case: record.row
        for record, own in zip(records, stored, strict=True)
        if own and (own.row.decision, own.row.reason) != (record.row.decision, record.row.reason)
    }
    order = tuple(record.row.case for record in records)
    texts = (tuple(promises), tuple(failures), model, tuple(cautions), measure)
    content = ListRecord(order, overruled, dict(sorted(groups.items())), *texts)
    write_record(out / RECORDS / _LIST, _LIST_RECORD, content)


def _list_record(places: Places) -> ListRecord:
    with suppress(OSError, ValueError):
        return read_record(places.inside(RECORDS, _LIST), _LIST_RECORD)
    told = told_by_page(places)
    return ListRecord(promises=told.promises, failures=told.failures, model=told.model)


def _has_masks(out: Path, record: CaseRecord) -> bool:
    return any((out / name).exists() for name in record.masks)


def _case(record: CaseRecord, listed: ListRecord) -> PredictedCase:
    row, name = record.row, record.row.case
    if (other := listed.overruled.get(name)) and other.mask_digest == row.mask_digest:
        row = replace(row, decision=other.decision, reason=other.reason)
    return PredictedCase(
        row, record.structures, tuple(record.files), record.image, record.pixels, listed.groups.get(name, "")
    )
