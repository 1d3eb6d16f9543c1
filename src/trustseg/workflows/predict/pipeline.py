"""The way of each case through `predict`: read its image, get its maps, assess them, and write its files."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.inference.model import Model
from trustseg.inference.source import MORE_MEMORY, for_each_case, with_maps_or_errors
from trustseg.io.read import read_image
from trustseg.outputs.folder import OutputFolder
from trustseg.runtime.memory import memory_explained
from trustseg.study.cases import as_identity
from trustseg.study.checks.case_facts import fingerprint as pixel_fingerprint
from trustseg.trust.maps import CaseMaps
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.predict.earlier_runs import RunFingerprint
from trustseg.workflows.predict.workers import finish_in_workers, worker_count
from trustseg.worklist.records import CaseRecord, Failure, absolute, load_case, save_case
from trustseg.worklist.writing import is_intact, write_case


@dataclass(frozen=True)
class PendingCase:
    """A case whose image is read, and whose files are yet to be written."""

    name: str
    ref: ImageRef
    image: Image
    key: str  # a digest of the image, the model and the options
    content: str  # a digest of the image alone


Mapped = tuple[PendingCase, CaseMaps | InputError]


@dataclass(frozen=True)
class Pipeline:
    """Predicts cases into a folder. While the next ones are read and predicted, threads assess and write the last."""

    model: Model
    options: PredictOptions
    fingerprint: RunFingerprint
    output: OutputFolder

    def run(self, cases: Sequence[tuple[str, ImageRef]]) -> Generator[CaseRecord | Failure, None, None]:
        """Yield each case's record or failure, in any order. A case that is up to date is only read."""
        short_of_memory = []
        with closing(self._results(cases)) as results:  # so that no thread writes after an interruption
            for result in results:
                if isinstance(result, Failure) and result.fix == MORE_MEMORY:
                    short_of_memory.append((result.case, result.image))
                else:
                    yield result
        for case in short_of_memory:  # the cases beside it may have held the memory that it needs
            yield from self._results([case])

    def _results(self, cases: Sequence[tuple[str, ImageRef]]) -> Generator[CaseRecord | Failure, None, None]:
        source = self.model.calibrating_source(self.options)
        skipped: list[CaseRecord | Failure] = []  # up to date, or unreadable

        def pending() -> Iterator[PendingCase]:
            for name, ref in cases:
                if isinstance(case := self._read(name, ref), PendingCase):
                    yield case
                else:
                    skipped.append(case)
                del case  # free a large scan before the next is read

        mapped = with_maps_or_errors(source, pending(), lambda case: case.image)
        if (workers := worker_count(self.model, len(cases))) > 1:
            finished = finish_in_workers(self, mapped, workers)
        else:
            finished = for_each_case(source, self.finish, mapped, lambda pair: pair[0].image)
        # Warning filters are global: set by two threads at once, they would undo each other.
        with warnings.catch_warnings(action="ignore"), closing(finished):
            for result in finished:
                yield result
                while skipped:
                    yield skipped.pop()
        yield from skipped

    def _read(self, name: str, ref: ImageRef) -> PendingCase | CaseRecord | Failure:
        """Read a case's image. If an earlier run's files for it are up to date, return that run's record."""
        try:
            with memory_explained(str(ref), MORE_MEMORY):
                image = read_image(ref)
                key, content = self.fingerprint.case_digests(ref, image)
        except InputError as error:
            return Failure(name, ref, error.cause, error.fix)
        case = PendingCase(name, ref, image, key, content)
        record = load_case(self.output.path, name)
        same_inputs = record and record.key == key and record.fingerprint == self.fingerprint.digest
        if record and same_inputs and is_intact(self.output, record):
            if (current := self._with_digests(record, case)) != record:
                save_case(self.output.path, current)
            return replace(current, reused=True)
        if record and record.content not in ("", case.content):
            warning = f"{ref} has changed since case {name} was predicted: its maps are replaced."
            self.output.tell(self.output.path / name, warning)
        return case

    def finish(self, mapped: Mapped) -> CaseRecord | Failure:
        """Calibrate and score a case's maps, decide on it, and write its files."""
        case, maps = mapped
        if isinstance(maps, InputError):
            return Failure(case.name, case.ref, maps.cause, maps.fix)
        try:
            with memory_explained(str(case.ref), MORE_MEMORY):
                image = replace(case.image, notes=case.image.notes + maps.notes)
                prediction = self.model.assess(image, maps, self.options, in_place=True)
                record = write_case(self.output, case.name, prediction, case.content)
        except InputError as error:
            return Failure(case.name, case.ref, error.cause, error.fix)
        digest = pixel_fingerprint(case.image) if self.model.seen else None
        record = replace(record, is_seen=bool(digest and as_identity(digest) in self.model.seen))
        return save_case(self.output.path, self._with_digests(record, case))

    def _with_digests(self, record: CaseRecord, case: PendingCase) -> CaseRecord:
        """Add what a later run needs to tell whether the case is up to date."""
        return replace(
            record,
            key=case.key,
            content=case.content,
            fingerprint=self.fingerprint.digest,
            image=absolute(case.ref),
            input_path=str(case.ref),
        )
