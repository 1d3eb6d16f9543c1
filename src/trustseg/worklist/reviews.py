"""What reviewers have done in a predict folder. Several servers and a `predict` may work on it at once."""

import getpass
import hashlib
import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from trustseg.errors import InputError
from trustseg.io.atomic import write_bytes
from trustseg.io.names import CORRECTIONS, DECISIONS, folded, safe_name
from trustseg.outputs.write_log import file_version
from trustseg.study.cases import CORRECTED, Structure
from trustseg.study.problems import some
from trustseg.worklist import corrections
from trustseg.worklist.case_review import CaseReview, odd_words, verdicts_script
from trustseg.worklist.corrections import FinalMask
from trustseg.worklist.decision_table import DecisionTable, TableRow
from trustseg.worklist.decisions import ACCEPT, EXCLUDE, NEEDS_CORRECTION, Decisions, Key
from trustseg.worklist.edits import DAMAGED, SAVE, Editor, History, Step, all_histories, current_histories, revision
from trustseg.worklist.folder import Worklist
from trustseg.worklist.journal import Journal
from trustseg.worklist.maps import WrittenMaps
from trustseg.worklist.mask_files import has_usual_name
from trustseg.worklist.outside_edits import OutsideEdits, may_be_mask, saved_at
from trustseg.worklist.records import MANIFEST, RECORDS, CaseRecord, PredictedStructure, is_inside
from trustseg.worklist.scan import Scan, image_places

log = logging.getLogger(__name__)

UNNAMED = "unnamed"  # the reviewer of work that names nobody, in a folder that has several
_OPEN_CASES = 2
_RETRY = 10.0  # seconds before something that failed is tried again

Cases = Mapping[str, CaseRecord]


class Reviews:
    """Records decisions and edits in the folder's journals. `sync` brings the tables and masks in step with those."""

    def __init__(self, worklist: Worklist, quiet: bool = False) -> None:
        """Unless `quiet`, what can't be read or written is logged, and not only kept in `problems`."""
        self.worklist = worklist
        self._quiet = quiet
        self._decisions = Decisions(worklist.state("decisions.jsonl"))
        self._outside = OutsideEdits(worklist)
        self._table = DecisionTable()
        self._table_read: tuple[object, set[str]] = (None, set())  # the file's version, and the cases known then
        self._journals: dict[Key, Journal[Step]] = {}
        self._editors: OrderedDict[Key, Editor] = OrderedDict()
        self._not_renamed: set[tuple[str, str, PredictedStructure]] = set()
        self._problems: dict[object, str] = {}
        self._failed: dict[object, tuple[float, object]] = {}  # when, and for a file its version
        self._opening = threading.Lock()
        self._syncing = threading.Lock()

    @property
    def problems(self) -> list[str]:
        """What could not be read or written, and has not been mended since."""
        return list(dict.fromkeys(list(self._problems.values())))

    def reviewers(self) -> list[str]:
        started = {path.name for path in self.worklist.state("reviewers").glob("*/")}
        return sorted(started | {reviewer for reviewer, _ in self._decisions.keys()})  # noqa: SIM118

    def register(self, name: str | None) -> str:
        """Make a reviewer known, by default under the login name, and return the name as the folder spells it."""
        name = login_name() if name is None else " ".join(name.split())
        if name != safe_name(name) or folded(name) == MANIFEST:
            raise InputError(
                f"The reviewer can't be called '{name}', since that is no name for a folder.",
                "Give --reviewer a name of letters, digits and spaces.",
            )
        name = self._spelling(name)
        try:
            self.worklist.state("reviewers", name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            fix = "Copy it to a place where you may write, or open its report.html, which needs no server."
            raise InputError(f"{self.worklist.path} can't be written to: {error.strerror}.", fix) from error
        return name

    def worked_on(self) -> list[Key]:
        """Each reviewer and case with a decision, a journal or a folder of corrections."""
        journals = ((path.parent.name, path.stem) for path in self.worklist.state("reviewers").glob("*/*.jsonl"))
        spelt = cache(self._spelling)
        folders = ((spelt(path.parent.name), path.name) for path in self.worklist.corrections.glob("[!.]*/*/"))
        return list(dict.fromkeys([*self._decisions.keys(), *journals, *folders]))

    def _spelling(self, name: str) -> str:
        """Ann and ann are one person, whose name is spelt as in the journals, or else as in corrections/."""
        known = self.reviewers()
        folders = sorted(path.name for path in self.worklist.corrections.glob("[!.]*/"))
        return name if name in known else next((one for one in known + folders if folded(one) == folded(name)), name)

    def review(self, reviewer: str, case: CaseRecord) -> CaseReview:
        steps = self._journal(reviewer, case).entries()
        decision = self._decisions.latest(reviewer, case.name)
        return CaseReview(case, decision, current_histories(steps, case), revision(steps))

    def all_reviews(self, cases: Cases) -> list[CaseReview]:
        """Every reviewer's work on any of these cases."""
        return [self.review(reviewer, cases[name]) for reviewer, name in self.worked_on() if name in cases]

    def warn_of_unfinished(self) -> None:
        if names := sorted({one.case.name for one in self.all_reviews(self.worklist.cases()) if one.unfinished}):
            log.warning("Edited but not accepted, and so left out of the finished masks: %s.", some(names))

    def warn_of_unread_rows(self) -> None:
        """Name the rows of decisions.csv that decide nothing, as their word or their case is not known."""
        table = self.worklist.decisions.name
        if text := odd_words(table, self.all_reviews(self.worklist.cases())):
            log.warning("%s", text)
        if unknown := self._table.unknown_cases(self.worklist.records()):
            log.warning("%s has rows of unknown cases: %s. Spell them as in review.csv.", table, some(unknown))

    def final_masks(self, case: CaseRecord, reviewers: Sequence[str] | None = None) -> tuple[str, list[FinalMask]]:
        """Return a case's status and its masks as of the last `sync`: every reviewer's finished ones, or the model's.

        A case that any reviewer has excluded has none. Among many cases, pass `reviewers`, which takes time to list.
        """
        reviewers = self.reviewers() if reviewers is None else reviewers
        reviews = [self.review(reviewer, case) for reviewer in reviewers]
        if any(one.decision.decision == EXCLUDE for one in reviews):
            return corrections.EXCLUDED, []
        predicted = {(one.name, one.classes) for one in case.structures}
        made = [mask for reviewer in reviewers for mask in self._finished_masks(reviewer, case)]
        masks = [mask for mask in made if (mask.structure.name, mask.structure.classes) in predicted]
        if masks:
            status = CORRECTED if any(mask.origin == CORRECTED for mask in masks) else corrections.ACCEPTED_BY_REVIEWER
        elif case.row.decision == "accept" and not (made or any(one.awaits_correction for one in reviews)):
            status = corrections.ACCEPTED_AUTOMATICALLY
        else:
            status = corrections.NOT_REVIEWED
        finished = {mask.structure.name for mask in masks}
        for one in case.structures:
            if one.name not in finished and (path := WrittenMaps(self.worklist.path, case, one.folder).path("mask")):
                masks.append(FinalMask("", Structure(one.name, one.classes, one.values), path, ""))
        return status, masks

    def is_saved(self, review: CaseReview) -> bool:
        """Whether the reviewer's mask files of the case hold all that the journals do."""
        with suppress(InputError, OSError):  # which is among the problems
            return all(self._is_mask_saved(review, index) for index in range(len(review.histories)))
        return False

    def editor(self, reviewer: str, case: CaseRecord, keep: bool = True) -> Editor:
        """Open a case for editing. With `keep`, it stays in memory for the next request."""
        key = (reviewer, case.name)
        if (editor := self._editors.get(key)) and editor.scan.shows(case):
            return editor
        if not keep:
            scans = (other.scan for other in list(self._editors.values()) if other.scan.shows(case))  # a colleague's
            return Editor(next(scans, None) or Scan(self.worklist, case), reviewer, self._journal(reviewer, case))
        with self._opening:
            if not (editor := self._editors.get(key)) or not editor.scan.shows(case):
                self._editors.pop(key, None)
                while len(self._editors) >= _OPEN_CASES:
                    self._editors.popitem(last=False)
                editor = self._editors[key] = self.editor(reviewer, case, keep=False)
            return editor

    def decide(self, reviewer: str, case: CaseRecord, decision: str | None, note: str | None = None) -> None:
        """Set a decision, a note or both. None leaves that part as it is."""
        with self._changing_decisions():
            self._decisions.decide(reviewer, case, decision, note)

    def reopen(self, reviewer: str, case: CaseRecord) -> None:
        """Clear an acceptance. Call it before an edit in the page, which would otherwise pass for accepted."""
        if self._decisions.latest(reviewer, case.name).decision == ACCEPT:
            self.decide(reviewer, case, "")

    def import_table(self, text: str, importer: str, unnamed: str = "") -> tuple[int, int, list[str]]:
        """Merge an exported table. Returns how many rows were new, how many were not, and the unknown cases.

        A row is its own reviewer's, or else `unnamed`'s. Failing that it is the importer's, if they have none.
        """
        with self.worklist.scratch() as scratch:
            (scratch / DECISIONS).write_bytes(text.encode("utf-8-sig", errors="replace"))
            table = DecisionTable.read(scratch / DECISIONS)
        cases = self.worklist.records()
        with self._changing_decisions():
            rows = [row for row in table.decisions(cases) if row[2].decision or row[2].note]
            allowed = [
                row for row in rows if row[0] or unnamed or not self._decisions.latest(importer, row[1].name).time
            ]
            imported = self._merge(allowed, unnamed or importer, is_import=True)
        return imported, len(rows) - imported, table.unknown_cases(cases)

    def sync(self, only: Iterable[str] | None = None, *, retry: bool = False) -> None:
        """Import what other programs saved, and write the masks and tables that are due. `only` names the cases.

        Whatever fails becomes one of `problems`, and is left alone for a while unless `retry` is set.
        """
        with self._syncing:
            if retry:
                self._failed.clear()
            for path in [key for key in list(self._problems) if isinstance(key, Path) and not key.exists()]:
                del self._problems[path]
            cases = self.worklist.records()
            chosen = cases if only is None else {name: cases[name] for name in only if name in cases}
            if self.worklist.decisions.exists():
                with self.worklist.lock("tables"), self._noting("reading"):
                    self._read_table(cases)
            for case in chosen.values():
                with self._noting(("outside", case.name)):
                    self._import_outside_edits(case)
            if only is None:
                self._note_strays(cases)
            if not (work := self.worked_on()):
                return
            for reviewer, name in work:
                if name in chosen and self._is_due((reviewer, name)):
                    with self._noting((reviewer, name)):
                        self._sync_masks(reviewer, chosen[name])
            with self._changing_decisions(), self._noting("manifest"):
                reviews = self.all_reviews(cases)
                self._write_manifest(reviews)
                self.worklist.save_verdicts(verdicts_script(reviews))

    def _unnamed_reviewer(self) -> str:
        """Whose work a file or a row is that names nobody. Among several reviewers that can't be known."""
        cases = self.worklist.records()
        known = list({*self.reviewers(), *(who for who, name in self.worked_on() if name in cases)} - {UNNAMED})
        if len(known) > 1:
            return UNNAMED
        return known[0] if known else login_name()

    def _journal(self, reviewer: str, case: CaseRecord) -> Journal[Step]:
        if (reviewer, case.name) not in self._journals:
            path = self.worklist.state("reviewers", reviewer, f"{case.name}.jsonl")
            self._journals.setdefault((reviewer, case.name), Journal(path, Step, DAMAGED))
        return self._journals[reviewer, case.name]

    @contextmanager
    def _changing_decisions(self) -> Iterator[None]:
        """Read decisions.csv before, and write it after. A decision is safe in the journal even if both fail."""
        cases = self.worklist.records()
        with self.worklist.lock("tables"):
            with self._noting("reading"):
                self._read_table(cases)
            yield
            if "reading" not in self._problems:
                with self._noting("writing"):
                    self._write_table(cases)

    def _read_table(self, cases: Cases) -> None:
        """Merge what people have changed in decisions.csv."""
        path = self.worklist.decisions
        if (version := (file_version(path), set(cases))) == self._table_read:
            return
        guesses: list[str] = []
        self._table = DecisionTable.read(path, guesses) if path.exists() else DecisionTable()
        if (copy := self.worklist.state(DECISIONS)).exists() and self.worklist.is_edited(path):
            self._table.restore_text(DecisionTable.read(copy))
        self._merge(self._table.decisions(cases), self._unnamed_reviewer())
        for guess in guesses:
            log.warning("%s", guess)
        self._table_read = version

    def _merge(self, rows: Iterable[TableRow], unnamed: str, is_import: bool = False) -> int:
        """An acceptance counts only for the mask that it is about.

        A row about a correction that is not here doesn't accept the model's mask. Nor does an imported row about the
        model's mask, as report.html shows it, finish a correction.
        """
        spelt, spellings = cache(self._spelling), dict[str, str]()
        named = []
        for name, case, row, says_corrected in rows:
            name = safe_name(name or unnamed)
            reviewer = spellings.setdefault(folded(name), spelt(name))
            if row.decision == ACCEPT and (says_corrected or is_import):
                review = self.review(reviewer, case)
                is_here = review.corrected if is_import else review.revision
                if (says_corrected and not is_here) or (review.unfinished and not says_corrected):
                    row = row._replace(decision=NEEDS_CORRECTION)
            named.append((reviewer, case, row))
        return self._decisions.merge(named)

    def _write_table(self, cases: Cases) -> None:
        """Write decisions.csv. If it has changed since it was read, that is left for the next sync."""
        path = self.worklist.decisions
        self._table.update(self.all_reviews(cases), cases, self._unnamed_reviewer())
        content = self._table.encode()
        before = path.read_bytes() if path.exists() else b""
        if not self._table.rows or content == before or file_version(path) != self._table_read[0]:
            return
        if self.worklist.is_edited(path):  # it is merged, so the person's version need not lie in their way
            earlier = self.worklist.state("earlier", f"decisions-{hashlib.sha256(before).hexdigest()[:12]}.csv")
            earlier.parent.mkdir(exist_ok=True)
            path.replace(earlier)
        write_bytes(self.worklist.state(DECISIONS), content)
        self.worklist.write(path, content)
        self._table_read = (None, set())

    def _import_outside_edits(self, case: CaseRecord) -> None:
        for path, index in self._outside.changed_files(case) if case.structures else ():
            if self._is_due(path) and self.worklist.is_current(case):  # predict may be replacing it
                reviewer = self._unnamed_reviewer()
                is_guess = reviewer == UNNAMED or reviewer not in self.reviewers()
                editor = cache(partial(self.editor, reviewer, case, keep=False))
                with self._noting(path):
                    for number in range(len(case.structures)):  # so that the newest file has the last word
                        self._import_files(reviewer, case, number, editor, before=saved_at(path))
                    is_correction = self._outside.import_file(path, index, editor())
                    if is_correction and is_guess:
                        log.warning(
                            "%s is filed under the reviewer '%s', as it could be anyone's. Change it under that name, "
                            "since another counts as a second reviewer. Save other cases' masks in %s.",
                            path,
                            reviewer,
                            self.worklist.corrections / "YOUR-NAME" / "CASE",
                        )

    def _note_strays(self, cases: Cases) -> None:
        """Name the masks under corrections/ that lie in no reviewer's folder of a case."""
        root, spelt = self.worklist.corrections, cache(self._spelling)
        for path in (*filter(may_be_mask, root.glob("*")), *root.glob("[!.]*/[!.]*")):
            reviewer = spelt(path.parent.name)
            place = root / reviewer / path.name
            if path.parent == root or path.name not in cases:
                why = "it is no case's folder"
                fix = f"Save each mask in {root / 'YOUR-NAME' / 'CASE'}, spelt as in review.csv."
            elif reviewer != path.parent.name and not (place.exists() and place.samefile(path)):
                why, fix = f"this reviewer's name is spelt '{reviewer}'", f"Move what it holds to {place}."
            else:
                self._problems.pop(path, None)
                continue
            with self._noting(path):
                if is_inside(self.worklist.path, path) and any(map(may_be_mask, (path, *path.rglob("*")))):
                    raise InputError(f"{path} is not read, as {why}.", fix)

    def _is_mask_saved(self, review: CaseReview, index: int) -> bool:
        if not review.needs_files(index):
            return not review.must_withdraw(index)
        save = corrections.current_save(self.worklist, review, index)
        return save is not None and save.origin == review.origin(index)

    def _sync_masks(self, reviewer: str, case: CaseRecord) -> None:
        """Bring one reviewer's files of one case in step with the journal. The image is opened only if it is needed."""
        editor = cache(lambda: self.editor(reviewer, case, keep=False))
        for path in corrections.misplaced_masks(self.worklist, reviewer, case, self._journal(reviewer, case).entries()):
            with self._noting(path):
                fix = f"Move it to {corrections.mask_folder(self.worklist, reviewer, case, '')}."
                if folders := [one.folder for one in case.structures if one.folder]:
                    fix = f"Save a file for each structure in its folder: {some(folders)}."
                raise InputError(f"{path} is not read there.", fix)
        for index, structure in enumerate(case.structures):
            self._carry_over(reviewer, case, index, editor)
            is_all_read = self._import_files(reviewer, case, index, editor)
            with self.worklist.lock("edits", reviewer, case.name):
                review = self.review(reviewer, case)
                history = review.histories[index]
                origin = review.origin(index)
                if review.must_withdraw(index):
                    corrections.withdraw_mask(self.worklist, review, index)
                    self._journal(reviewer, case).append(Step(op=SAVE, structure=structure.name))
                if not review.needs_files(index):
                    continue
                if save := corrections.current_save(self.worklist, review, index):
                    if save.origin != origin:  # it has been finished, or opened again
                        assert history.start
                        step = corrections.save_step(structure, history.start.pixels, save.files, origin)
                        self._journal(reviewer, case).append(step)
                    continue
            if is_all_read or history.unsaved:  # a file that can't be read may be one that its author is still saving
                with editor().locked():
                    editor().ensure_started(index)
                    labels = editor().snapshot(index)
                    review = self.review(reviewer, case)
                corrections.save_mask(editor(), index, labels, review.revision, review.origin(index))

    def _carry_over(self, reviewer: str, case: CaseRecord, index: int, editor: Callable[[], Editor]) -> None:
        """If the reviewer has a mask of this structure under other names, save it under the present ones."""
        attempt = (reviewer, case.name, case.structures[index])
        others = self._masks_of_other_classes(reviewer, case)
        if not others or attempt in self._not_renamed or self.review(reviewer, case).histories[index].start:
            return
        if not any(corrections.carry_over(editor(), index, other) for other in others):
            self._not_renamed.add(attempt)

    def _import_files(
        self, reviewer: str, case: CaseRecord, index: int, editor: Callable[[], Editor], before: float = math.inf
    ) -> bool:
        """Import the files in a reviewer's folder that the journal doesn't hold. Returns whether all could be read."""
        folder = corrections.mask_folder(self.worklist, reviewer, case, case.structures[index].folder)
        present = corrections.masks_in(self.worklist, folder)
        if self.review(reviewer, case).histories[index].damaged:
            saved = (folder / name for name in corrections.MASK_NAMES if name in present)
            corrections.import_mask(editor(), index, next(saved, None))
            log.warning("%s is damaged, so the mask goes on from its saved file.", self._journal(reviewer, case).path)
        histories = [self.review(reviewer, case).histories[index], *self._masks_of_other_classes(reviewer, case)]
        is_known = partial(corrections.is_known, self.worklist, histories)
        unread = [folder / name for name in present if not is_known(folder / name, present[name])]
        for path in (path for path in unread if self._is_due(path) and saved_at(path) < before):
            with self._noting(path):
                corrections.import_mask(editor(), index, path)
        return not any(path in self._problems for path in filter(has_usual_name, unread))

    def _masks_of_other_classes(self, reviewer: str, case: CaseRecord) -> list[History]:
        """The saved masks of this image whose structure or classes the case's model doesn't have."""
        return [
            history
            for history in all_histories(self._journal(reviewer, case).entries()).values()
            if history.start and case.may_have_pixels(history.start.pixels) and history.save and history.save.files
            if not history.damaged and not any(map(history.has_classes_of, case.structures))
        ]

    def _finished_masks(self, reviewer: str, case: CaseRecord) -> Iterator[FinalMask]:
        return corrections.finished_masks(self.worklist, reviewer, case, self._journal(reviewer, case).entries())

    def _write_manifest(self, reviews: Iterable[CaseReview]) -> None:
        """An image that is not found stays in the manifest, where `check` will name it."""
        listed = []
        for review in reviews:
            if (case := review.case).image and case.has_folder(self.worklist.path):
                image = next(image_places(self.worklist, case), case.image)
                listed += [(case, image, mask) for mask in self._finished_masks(review.reviewer, case)]
        corrections.write_manifest(self.worklist, listed)

    def _is_due(self, key: object) -> bool:
        """What failed waits a while before it is tried again, unless it is a file that has changed since."""
        if key not in self._failed:
            return True
        when, version = self._failed[key]
        return time.monotonic() - when > _RETRY or (isinstance(key, Path) and file_version(key) != version)

    @contextmanager
    def _noting(self, key: object) -> Iterator[None]:
        """Keep an error in the block as a problem under `key`, until such a block succeeds."""
        version = file_version(key) if isinstance(key, Path) else None
        try:
            yield
        except (InputError, OSError) as error:
            text = explained(error)
            if text != self._problems.get(key) and not self._quiet:
                log.warning("%s", text)
            self._problems[key] = text
            self._failed[key] = (time.monotonic(), version)
        else:
            self._problems.pop(key, None)
            self._failed.pop(key, None)


def sync_corrections(data: object) -> None:
    """If a study is a review's corrections/ or a manifest there, bring it up to date before it is read."""
    if not isinstance(data, str | Path):
        return
    path = Path(data).absolute()
    folder = path if path.name.lstrip("_") == CORRECTIONS else path.parent
    if folder.name.lstrip("_") != CORRECTIONS or not (folder.parent / RECORDS).is_dir():
        return
    try:
        reviews = Reviews(Worklist(folder.parent))
        reviews.sync()
    except (InputError, OSError) as error:  # as in a folder that is read-only
        log.warning("%s is read as it was last written: %s", data, explained(error))
        return
    if path in (folder, folder / MANIFEST) and not (folder / MANIFEST).exists():
        fix = f'Accept the cases whose masks are finished. Run: trustseg review "{folder.parent}"'
        raise InputError(f"{folder} holds no finished mask.", fix)
    reviews.warn_of_unfinished()


def login_name() -> str:
    try:
        return safe_name(getpass.getuser())
    except (OSError, KeyError, ImportError):  # a container's user may have no name
        return "reviewer"


def explained(error: InputError | OSError) -> str:
    if isinstance(error, InputError):
        return f"{error.cause} {error.fix}".strip()
    where = f"{name}: " if (name := error.filename2 or error.filename) else ""
    return f"{where}{error.strerror or error}. Check the free disk space, and that no other program holds the file."
