"""A predict folder under review. Several servers and a `predict` may work on it at once: all they share is on disk."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.review import mask_files
from trustseg.review.cases import PredictedCase, Worklist
from trustseg.review.decisions import ACCEPT, Decision, Decisions, Key, Said
from trustseg.review.editor import Editor
from trustseg.review.history import SAVE, History, Step, history_of
from trustseg.review.images import image_places, missing_image
from trustseg.review.journal import Journal, now
from trustseg.review.manifest import MANIFEST, SavedMask, encode_manifest
from trustseg.review.outside_edits import OutsideEdits
from trustseg.review.places import Places, stamp
from trustseg.review.scan import Scan
from trustseg.review.tables import Tables
from trustseg.study.cases import ACCEPTED, CORRECTED

log = logging.getLogger(__name__)

_OPEN_CASES = 2
_RETRY = 10.0  # seconds before something that failed is tried again


class ReviewFolder:
    """`reviewer` also gets the work that names nobody: a mask that was saved over, or a row without a reviewer."""

    def __init__(self, places: Places, worklist: Callable[[], Worklist], reviewer: str, quiet: bool = False) -> None:
        self._quiet = quiet
        self.places, self.worklist, self.reviewer = places, worklist, reviewer
        self.decisions = Decisions(places)
        self._tables, self._outside = Tables(places, self.decisions), OutsideEdits(places)
        self._journals: dict[Key, Journal[Step]] = {}
        self._editors: OrderedDict[Key, Editor] = OrderedDict()
        self._images: dict[str, ImageRef] = {}
        self._problems: dict[object, tuple[str, float]] = {}
        self._tried: dict[object, object] = {}
        self._opening, self._keeping_up = threading.Lock(), threading.Lock()

    @property
    def problems(self) -> list[str]:
        """What could not be read or written, and has not been mended since."""
        return list(dict.fromkeys(text for text, _ in list(self._problems.values())))

    def steps(self, reviewer: str, case: str) -> tuple[Step, ...]:
        return self._journal(reviewer, case).entries()

    def histories(self, reviewer: str, case: PredictedCase) -> list[History]:
        steps = self.steps(reviewer, case.name)
        return [history_of(steps, case, index) for index in range(len(case.structures))]

    def worked_on(self) -> list[Key]:
        """Each reviewer and case with a decision, a journal or a folder of corrections."""
        journals = ((path.parent.name, path.stem) for path in self.places.state("reviewers").glob("*/*.jsonl"))
        folders = ((path.parent.name, path.name) for path in self.places.corrections.glob("[!.]*/*/"))
        return list(dict.fromkeys([*self.decisions.latest(), *journals, *folders]))

    def editor(self, reviewer: str, case: PredictedCase, keep: bool = True) -> Editor:
        """With `keep`, it stays in memory for the next request."""
        key = (reviewer, case.name)
        if (editor := self._editors.get(key)) and _is_same(editor.scan.case, case):
            return editor
        if not keep:
            return self._opened(reviewer, case)
        with self._opening:
            if not (editor := self._editors.get(key)) or not _is_same(editor.scan.case, case):
                self._editors.pop(key, None)
                while len(self._editors) >= _OPEN_CASES:
                    self._editors.popitem(last=False)
                editor = self._editors[key] = self._opened(reviewer, case)
            return editor

    def decide(self, case: PredictedCase, decision: str | None, note: str | None) -> None:
        with self._deciding():
            self.decisions.decide(self.reviewer, case, decision, note)

    def take_in(self, rows: Iterable[tuple[str, PredictedCase, Said]]) -> int:
        with self._deciding():
            return self.decisions.take_in(rows)

    def standing(self, cases: dict[str, PredictedCase]) -> dict[Key, tuple[Decision, bool, bool]]:
        """Each decision, whether it has lapsed, and whether a mask of its case was corrected."""
        latest, found = self.decisions.latest(), {}
        for key in self.worked_on():
            entry, case = latest.get(key, Decision(reviewer=key[0], case=key[1])), cases.get(key[1])
            corrected = [history.corrected for history in self.histories(key[0], case)] if case else []
            if key in latest or any(corrected):
                lapsed = bool(case and entry.decision and not entry.holds(case, _all(corrected)))
                found[key] = (entry, lapsed, any(corrected))
        return found

    def origins(self, reviewer: str, case: PredictedCase, decision: Decision | None) -> list[tuple[History, str]]:
        """For each structure, how its mask counts in the manifest. Empty where it has no place there."""
        histories = self.histories(reviewer, case)
        accepted = decision and decision.decision == ACCEPT and decision.digest == case.row.mask_digest
        return [(each, CORRECTED if each.corrected else ACCEPTED if accepted else "") for each in histories]

    def is_saved(self, reviewer: str, case: PredictedCase, decision: Decision | None) -> bool:
        origins = self.origins(reviewer, case, decision)
        with suppress(InputError, OSError):  # which is among the problems
            return all(
                mask_files.is_saved(history, case.structures[index], self._present(reviewer, case, index), bool(origin))
                for index, (history, origin) in enumerate(origins)
            )
        return False

    def keep_up(self, only: Iterable[str] | None = None, *, again: bool = False) -> None:
        """Take up what other programs saved, and write what is due. `only` names the cases to look at.

        Whatever fails becomes one of `problems`, and waits a while unless `again` is set.
        """
        with self._keeping_up:
            if again:
                self._problems = {key: (text, 0.0) for key, (text, _) in self._problems.items()}
            for path in [key for key in list(self._problems) if isinstance(key, Path) and not key.exists()]:
                del self._problems[path]
            cases = self.worklist().cases
            names = list(cases) if only is None else [name for name in only if name in cases]
            if self.places.decisions.exists():
                with self.places.lock("tables"):
                    self._attempt("reading", lambda: self._tables.read_decisions(cases, self.reviewer), wait=False)
            for name in names:
                self._attempt(("outside", name), partial(self._take_up_outside, cases[name]))
            if work := self.worked_on():
                latest, chosen = self.decisions.latest(), set(names)
                for key in (key for key in work if key[1] in chosen):
                    self._attempt(key, partial(self._settle, key[0], cases[key[1]], latest.get(key)))
                with self._deciding():
                    self._attempt("manifest", partial(self._write_manifest, cases), wait=False)

    def _opened(self, reviewer: str, case: PredictedCase) -> Editor:
        if not case.structures:
            raise InputError(f"The files of {case.name} are incomplete.", "Run predict again.")
        scan = Scan(self.places, case)
        if scan.image.source:
            self._images[case.name] = scan.image.source
        return Editor(scan, reviewer, self._journal(reviewer, case.name))

    def _journal(self, reviewer: str, case: str) -> Journal[Step]:
        if (reviewer, case) not in self._journals:
            self._journals.setdefault((reviewer, case), Journal(self.places.edits(reviewer, case), Step))
        return self._journals[reviewer, case]

    def _present(self, reviewer: str, case: PredictedCase, index: int) -> dict[str, str]:
        return mask_files.masks_in(self.places, self.places.correction(reviewer, case, case.structures[index]))

    @contextmanager
    def _deciding(self) -> Iterator[None]:
        """A decision is safe in the journal even while the table can't be read or written."""
        cases = self.worklist().cases
        with self.places.lock("tables"):
            readable = self._attempt("reading", lambda: self._tables.read_decisions(cases, self.reviewer), wait=False)
            yield
            if readable:
                write = self._tables.write_decisions
                self._attempt("writing", lambda: write(self.standing(cases), cases, self.reviewer), wait=False)

    def _take_up_outside(self, case: PredictedCase) -> None:
        for path, index in self._outside.changed(case) if case.structures else ():
            if (current := self.worklist().cases.get(case.name)) and _is_same(current, case):
                editor_of = partial(self.editor, case=case, keep=False)
                self._attempt(path, partial(self._outside.take_up, path, index, self.reviewer, editor_of))

    def _settle(self, reviewer: str, case: PredictedCase, decision: Decision | None) -> None:
        """Bring one reviewer's files of one case in step with the journal."""
        editor = cache(lambda: self.editor(reviewer, case, keep=False))

        def take_up(index: int, path: Path) -> None:
            mask_files.take_up(editor(), index, path)

        for index, structure in enumerate(case.structures):
            folder, present = self.places.correction(reviewer, case, structure), self._present(reviewer, case, index)
            for name in self.histories(reviewer, case)[index].unread(present):
                self._attempt(folder / name, partial(take_up, index, folder / name))
            history, origin = self.origins(reviewer, case, decision)[index]
            if mask_files.is_saved(history, structure, present, bool(origin)):
                continue
            if origin:  # a file that can't be read yet is left to its author, unless there is more to save
                if history.unsaved or not history.unread(present):
                    mask_files.save(editor(), index, lambda error: log.warning("%s", error))
            else:
                with self.places.lock("edits", reviewer, case.name):
                    history, origin = self.origins(reviewer, case, decision)[index]
                    if not origin:
                        mask_files.withdraw(self.places, folder, history)
                        self._journal(reviewer, case.name).append(Step(op=SAVE, structure=structure.name, time=now()))

    def _write_manifest(self, cases: dict[str, PredictedCase]) -> None:
        masks, latest = [], self.decisions.latest()
        for reviewer, name in self.worked_on():
            if case := cases.get(name):
                origins = self.origins(reviewer, case, latest.get((reviewer, name)))
                for structure, (history, origin) in zip(case.structures, origins, strict=True):
                    folder = self.places.correction(reviewer, case, structure)
                    saved = history.save.files if history.save and history.start else {}
                    files = (folder / f"mask{ending}" for ending in mask_files.ENDINGS if f"mask{ending}" in saved)
                    if origin and (path := next(files, None)):
                        masks.append(SavedMask(case, self._image(case), reviewer, structure, path, origin))
        content = encode_manifest(self.places, masks) if masks else None
        self._tables.write_manifest(self.places.inside(self.places.corrections, MANIFEST), content)

    def _image(self, case: PredictedCase) -> ImageRef:
        """One that was not found stays in the manifest, where `check` will name it."""
        known = self._images.get(case.name)
        if known and all(path.exists() for path in known.paths):
            return known
        if (image := next(image_places(self.places, case), case.image)) is None:
            raise missing_image(case)
        return image

    def _attempt(self, key: object, work: Callable[[], None], wait: bool = True) -> bool:
        """What failed waits a while before it is tried again, unless `key` is a file that has changed since."""
        before, since = self._problems.get(key, ("", 0.0))
        version = stamp(key) if isinstance(key, Path) else None
        if wait and since and time.monotonic() - since < _RETRY and self._tried.get(key) == version:
            return False
        try:
            work()
        except (InputError, OSError) as error:
            text = explained(error)
            if text != before and not self._quiet:
                log.warning("%s", text)
            self._problems[key] = (text, time.monotonic())
            self._tried[key] = version
            return False
        self._problems.pop(key, None)
        return True


def explained(error: InputError | OSError) -> str:
    if isinstance(error, InputError):
        return f"{error.cause} {error.fix}".strip()
    where = f"{name}: " if (name := error.filename2 or error.filename) else ""
    return f"{where}{error.strerror or error}. Check the free disk space, and that no other program holds the file."


def _is_same(one: PredictedCase, other: PredictedCase) -> bool:
    return (one.structures, one.files, one.image, one.pixels) == (
        other.structures,
        other.files,
        other.image,
        other.pixels,
    )


def _all(flags: list[bool]) -> bool:
    return bool(flags) and all(flags)
