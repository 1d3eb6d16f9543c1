"""Predicting case after case into a folder. Each leaves a record, by which a later run knows that it is done."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import cast

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.inference.model import Model
from trustseg.inference.source import MORE_MEMORY, with_maps_or_errors
from trustseg.io.read import read_image
from trustseg.outputs.folder import OutputFolder
from trustseg.outputs.write_log import FileStatus
from trustseg.runtime.memory import memory_explained
from trustseg.trust.maps import CaseMaps
from trustseg.workflows.predict.failures import Failure
from trustseg.workflows.predict.finishing import Assessed, Begun, Done, Finisher, Result
from trustseg.workflows.predict.records import (
    load_case_record,
    save_case_record,
)
from trustseg.workflows.predict.setting import Setting
from trustseg.workflows.predict.workers import Workers

_READ_AHEAD = (2**18, 2**26)  # bytes of an image: a smaller one is read at once, and a larger one needs the room


class CaseWork:
    """While the network runs, the next image is read and the last case is written, or `Workers` finish many."""

    def __init__(self, model: Model, setting: Setting, output: OutputFolder) -> None:
        self._model, self._setting, self._output, self._out = model, setting, output, output.path
        self._source, self._finisher = model.calibrating_source(setting.request), Finisher(model, setting, output)
        self._writing: list[Future[Result]] = []

    def __call__(self, cases: Sequence[tuple[str, ImageRef]]) -> Iterator[Result]:
        """The results, in no order."""
        # Readers and writers each silence their library, and in two threads they would undo each other's filters.
        with (
            warnings.catch_warnings(action="ignore"),
            ThreadPoolExecutor(2) as threads,
            closing(Workers(self._model, self._setting, self._output, len(cases))) as workers,
        ):
            for is_new, run in itertools.groupby(self._read_all(cases, threads), lambda one: isinstance(one, Begun)):
                if not is_new:
                    yield from cast(Iterator[Result], run)
                    continue
                for case, maps in with_maps_or_errors(self._source, cast(Iterator[Begun], run), lambda one: one.image):
                    if isinstance(maps, CaseMaps) and workers.suit(case, maps):
                        yield from workers.add(case, maps)
                        continue
                    assessed = self._assess(case, maps)
                    del maps
                    yield from self._written()
                    if isinstance(assessed, Failure):
                        yield assessed
                    else:
                        self._writing.append(threads.submit(self._finisher.write, *assessed))
                    del assessed
            yield from self._written()
            yield from workers.rest()

    def _written(self) -> Iterator[Result]:
        while self._writing:
            yield self._writing.pop().result()

    def _assess(self, case: Begun, maps: CaseMaps | InputError) -> Assessed | Failure:
        assessed = case.failed(maps) if isinstance(maps, InputError) else self._finisher.assess(case, maps)
        if isinstance(assessed, Failure) and self._writing:  # the case before it may have held the memory it needs
            wait(self._writing)
            ((_, maps),) = with_maps_or_errors(self._source, [case], lambda one: one.image)
            return case.failed(maps) if isinstance(maps, InputError) else self._finisher.assess(case, maps)
        return assessed

    def _read_all(self, cases: Sequence[tuple[str, ImageRef]], threads: Executor) -> Iterator[Begun | Result]:
        ahead: Future[Begun | Result] | None = None
        for case, following in itertools.zip_longest(cases, cases[1:]):
            read = ahead.result() if ahead else self._read(*case)
            if isinstance(read, Failure) and self._writing:
                wait(self._writing)
                read = self._read(*case)
            size = read.image.array.nbytes if isinstance(read, Begun) else 0
            ahead = (
                threads.submit(self._read, *following) if following and _READ_AHEAD[0] < size < _READ_AHEAD[1] else None
            )
            yield read

    def _read(self, name: str, source: ImageRef) -> Begun | Result:
        record = load_case_record(self._out, name)
        try:
            with memory_explained(str(source), MORE_MEMORY):
                image = read_image(source)
                key, content = self._setting.digests(source, image)
        except InputError as error:
            return Failure(name, source, error.cause, error.fix)
        if record and record.key == key and all(map(self._is_intact, record.files)):
            if (current := self._finisher.described(record, source, content)) != record:
                save_case_record(self._out, current)
            return Done(current, image.notes, earlier=True)
        if record and record.content not in ("", content):
            self._output.tell(
                self._out / name, f"{source} has changed since case {name} was predicted: its maps are replaced."
            )
        return Begun(name, source, image, key, content)

    def _is_intact(self, name: str) -> bool:
        return self._output.write_log.status(self._out / name) in (FileStatus.WRITTEN, FileStatus.UNVERIFIED)
