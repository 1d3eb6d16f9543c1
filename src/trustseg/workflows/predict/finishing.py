"""From a case's maps to its scores, its files and its record."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.inference.lesion_list import lesion_cells
from trustseg.inference.model import Model
from trustseg.inference.prediction import Prediction
from trustseg.inference.source import MORE_MEMORY
from trustseg.io.atomic import remove_leftovers
from trustseg.outputs.folder import OutputFolder
from trustseg.report.review.page import ReviewPages
from trustseg.report.views import ReviewRow
from trustseg.review.outlines import keeping_outlines
from trustseg.runtime.memory import memory_explained
from trustseg.study.cases import as_identity
from trustseg.study.checks.case_facts import fingerprint
from trustseg.trust.maps import CaseMaps
from trustseg.trust.selection import embedding
from trustseg.workflows.predict.failures import Failure
from trustseg.workflows.predict.records import (
    FORMAT,
    RECORDS,
    CaseRecord,
    load_case_record,
    located,
    masks_among,
    save_case_record,
    void_case_record,
    with_prediction,
)
from trustseg.workflows.predict.setting import Setting


@dataclass(frozen=True)
class Begun:
    """A case that is read, and has yet to be predicted."""

    name: str
    source: ImageRef
    image: Image
    key: str
    content: str

    def failed(self, error: InputError) -> Failure:
        return Failure(self.name, self.source, error.cause, error.fix)


@dataclass(frozen=True)
class Done:
    record: CaseRecord
    notes: tuple[str, ...]  # the reader's
    earlier: bool = False  # whether an earlier run made it


Result = Done | Failure


Assessed = tuple[Begun, Prediction, tuple[float, ...]]  # with the embedding by which images are told to be alike


class Finisher:
    def __init__(self, model: Model, setting: Setting, output: OutputFolder) -> None:
        self._model, self._setting, self._output, self._out = model, setting, output, output.path

    def __call__(self, cases: Iterable[tuple[Begun, CaseMaps]]) -> list[Result]:
        assessed = [self.assess(*case) for case in cases]
        return [one if isinstance(one, Failure) else self.write(*one) for one in assessed]

    def assess(self, case: Begun, maps: CaseMaps) -> Assessed | Failure:
        image, likeness = (
            replace(case.image, notes=case.image.notes + maps.notes),
            embedding(self._model.assessor.references, maps.summaries),
        )
        try:
            with memory_explained(str(case.source), MORE_MEMORY):
                return case, self._model.assess(image, maps, self._setting.request, in_place=True), likeness
        except InputError as error:
            return case.failed(error)

    def described(self, record: CaseRecord, source: ImageRef, content: str) -> CaseRecord:
        image, setting = located(source), self._setting.digest
        return replace(record, format=FORMAT, image=image, given=str(source), content=content, setting=setting)

    def write(self, case: Begun, prediction: Prediction, likeness: tuple[float, ...]) -> Result:
        """The old record is voided first and the new one comes last, so that none vouches for a mix of two runs."""
        name, source, key, content = case.name, case.source, case.key, case.content
        folder, before = self._out / name, load_case_record(self._out, name)
        if before:
            void_case_record(self._out, name)
        if existed := folder.exists():
            for part in (folder, *folder.glob("*/")):
                remove_leftovers(part)
        try:
            with memory_explained(str(source), MORE_MEMORY):
                prediction.write(folder)
                if existed:
                    self._output.sweep(folder)
                with keeping_outlines(self._out / RECORDS / f"{name}.npz", prediction.view(name)) as view:
                    pictures = map(self._output.latest, ReviewPages(self._out).add(view))
                paths = (*self._output.written_in(folder), *pictures)
                files = {self._output.write_log.name(path): path.stat().st_size for path in paths}
                scores = _row(name, prediction), prediction.urgency, prediction.patch_score
                seen = as_identity(fingerprint(prediction.image) or b"") in self._model.seen
                record = CaseRecord(key, files, *scores, masks=masks_among(files), embedding=likeness, seen=seen)
                record = with_prediction(record, prediction, content, before)
                if prediction.lists_lesions:
                    rows = (lesion_cells(lesion, prediction.image.geometry) for lesion in prediction.lesions)
                    record = replace(record, lesions=tuple(rows))
        except InputError as error:
            return case.failed(error)
        return Done(save_case_record(self._out, self.described(record, source, content)), prediction.image.notes)


def _row(name: str, one: Prediction) -> ReviewRow:
    scores = one.expected_dice, one.expected_dice_range, one.novelty, one.unfamiliar
    return ReviewRow(
        name,
        one.decision,
        one.reason,
        *scores,
        tuple(one.sizes.values()),
        expected_mask_dice=tuple(one.expected_mask_dice.items()),
        structure=one.assessment.decision.structure,
    )
