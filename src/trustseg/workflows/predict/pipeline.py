"""The way of each case through `predict`: read its image, get its maps, assess them, and write its files."""

import itertools
import warnings
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import cast

from trustseg.errors import InputError
from trustseg.image import Image, ImageRef
from trustseg.inference.model import Model
from trustseg.inference.prediction import Prediction
from trustseg.inference.source import MORE_MEMORY, with_maps_or_errors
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

_READ_AHEAD = (2**18, 2**26)  # after an image of this many bytes, the next is read in a thread


@dataclass
class PendingCase:
    """A case whose image is read, and whose files are yet to be written."""

    name: str
    ref: ImageRef
    image: Image
    key: str  # a digest of the image, the model and the options
    content: str  # a digest of the image alone
    maps: CaseMaps | InputError | None = None  # from when the source gives them until they are assessed


CaseResult = CaseRecord | Failure


@dataclass
class Pipeline:
    """Predicts cases into a folder. While the network runs, the next image is read and the last case is written."""

    model: Model
    options: PredictOptions
    fingerprint: RunFingerprint
    output: OutputFolder
    _writing: list[Future[CaseResult]] = field(default_factory=list, init=False)  # at most one case

    def run(self, cases: Sequence[tuple[str, ImageRef]]) -> Generator[CaseResult, None, None]:
        """Yield each case's record or failure, in any order. A case that is up to date is only read."""
        with ExitStack() as stack:
            # Warning filters are global: set by a reading and a writing thread at once, they would undo each other.
            stack.enter_context(warnings.catch_warnings(action="ignore"))
            threads = stack.enter_context(ThreadPoolExecutor(2))
            stream = self._with_maps(self._read_all(cases, threads))
            if workers := worker_count(self.model, len(cases)):
                stream = stack.enter_context(closing(finish_in_workers(self, stream, workers)))
            for case in stream:
                if not isinstance(case, PendingCase):
                    yield case
                    continue
                prediction = self.assess(case)
                yield from self._finish_writing()
                if isinstance(prediction, Failure):
                    yield prediction
                else:
                    self._writing.append(threads.submit(self.write, case, prediction))
                del case, prediction  # free a large scan before the next is predicted
            yield from self._finish_writing()

    def _read_all(self, cases: Sequence[tuple[str, ImageRef]], threads: Executor) -> Iterator[PendingCase | CaseResult]:
        ahead: Future[PendingCase | CaseResult] | None = None
        for case, following in itertools.zip_longest(cases, cases[1:]):
            read = ahead.result() if ahead else self._read(*case)
            if isinstance(read, Failure) and self._writing:  # the case before it may have held the memory it needs
                wait(self._writing)
                read = self._read(*case)
            size = read.image.array.nbytes if isinstance(read, PendingCase) else 0
            reads_ahead = following and _READ_AHEAD[0] < size < _READ_AHEAD[1]
            ahead = threads.submit(self._read, *following) if reads_ahead else None
            yield read

    def _read(self, name: str, ref: ImageRef) -> PendingCase | CaseResult:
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

    def _with_maps(self, stream: Iterable[PendingCase | CaseResult]) -> Iterator[PendingCase | CaseResult]:
        """Give each pending case its maps. The source takes consecutive ones together, to fill its batches."""
        source = self.model.calibrating_source(self.options)
        for is_pending, group in itertools.groupby(stream, lambda case: isinstance(case, PendingCase)):
            if not is_pending:
                yield from group
                continue
            for case, maps in with_maps_or_errors(source, cast(Iterator[PendingCase], group), lambda case: case.image):
                case.maps = maps
                del maps
                yield case

    def assess(self, case: PendingCase, is_retry: bool = False) -> Prediction | Failure:
        """Calibrate and score a case's maps, and decide on it. A failure while another is written gets one retry."""
        maps = case.maps
        case.maps = None
        try:
            if not isinstance(maps, CaseMaps):
                raise cast(InputError, maps)
            with memory_explained(str(case.ref), MORE_MEMORY):
                image = replace(case.image, notes=case.image.notes + maps.notes)
                return self.model.assess(image, maps, self.options, in_place=True)
        except InputError as error:
            failure = Failure(case.name, case.ref, error.cause, error.fix)
        if is_retry or not self._writing:
            return failure
        del maps
        wait(self._writing)  # the case before it may have held the memory that it needs
        list(self._with_maps([case]))
        return self.assess(case, is_retry=True)

    def write(self, case: PendingCase, prediction: Prediction) -> CaseResult:
        try:
            with memory_explained(str(case.ref), MORE_MEMORY):
                record = write_case(self.output, case.name, prediction, case.content)
        except InputError as error:
            return Failure(case.name, case.ref, error.cause, error.fix)
        digest = pixel_fingerprint(case.image) if self.model.seen else None
        record = replace(record, is_seen=bool(digest and as_identity(digest) in self.model.seen))
        return save_case(self.output.path, self._with_digests(record, case))

    def _finish_writing(self) -> Iterator[CaseResult]:
        while self._writing:
            yield self._writing.pop().result()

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
