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

_READ_AHEAD = (2**18, 2**26)  # bytes of an image: a smaller one is read at once, and a larger one needs the room


@dataclass
class PendingCase:
    """A case whose image is read, and whose files are yet to be written."""

    name: str
    source: ImageRef
    image: Image
    key: str  # as in its record
    content: str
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
            # Readers and writers each silence their library, and in two threads they would undo each other's filters.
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
                yield from self._written()
                if isinstance(prediction, Failure):
                    yield prediction
                else:
                    self._writing.append(threads.submit(self.write, case, prediction))
                del case, prediction  # or a large scan would be held while the next is predicted
            yield from self._written()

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

    def _read(self, name: str, source: ImageRef) -> PendingCase | CaseResult:
        try:
            with memory_explained(str(source), MORE_MEMORY):
                image = read_image(source)
                case = PendingCase(name, source, image, *self.fingerprint.case_digests(source, image))
        except InputError as error:
            return Failure(name, source, error.cause, error.fix)
        record = load_case(self.output.path, name)
        up_to_date = (case.key, self.fingerprint.digest)
        if record and (record.key, record.fingerprint) == up_to_date and is_intact(self.output, record):
            if (current := self._completed(record, case)) != record:
                save_case(self.output.path, current)
            return replace(current, reused=True)
        if record and record.content not in ("", case.content):
            warning = f"{source} has changed since case {name} was predicted: its maps are replaced."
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
        """Calibrate and score a case's maps, and decide on it."""
        maps = case.maps
        case.maps = None
        try:
            if not isinstance(maps, CaseMaps):
                raise cast(InputError, maps)
            with memory_explained(str(case.source), MORE_MEMORY):
                image = replace(case.image, notes=case.image.notes + maps.notes)
                return self.model.assess(image, maps, self.options, in_place=True)
        except InputError as error:
            failure = Failure(case.name, case.source, error.cause, error.fix)
        if is_retry or not self._writing:
            return failure
        del maps
        wait(self._writing)  # the case before it may have held the memory that it needs
        list(self._with_maps([case]))
        return self.assess(case, is_retry=True)

    def write(self, case: PendingCase, prediction: Prediction) -> CaseResult:
        try:
            with memory_explained(str(case.source), MORE_MEMORY):
                record = write_case(self.output, case.name, prediction, case.content)
        except InputError as error:
            return Failure(case.name, case.source, error.cause, error.fix)
        digest = pixel_fingerprint(case.image) if self.model.seen else None
        record = replace(record, is_seen=bool(digest and as_identity(digest) in self.model.seen))
        return save_case(self.output.path, self._completed(record, case))

    def _written(self) -> Iterator[CaseResult]:
        while self._writing:
            yield self._writing.pop().result()

    def _completed(self, record: CaseRecord, case: PendingCase) -> CaseRecord:
        """Add what a later run needs to tell whether the case is up to date."""
        return replace(
            record,
            key=case.key,
            content=case.content,
            fingerprint=self.fingerprint.digest,
            image=absolute(case.source),
            input_path=str(case.source),
        )
