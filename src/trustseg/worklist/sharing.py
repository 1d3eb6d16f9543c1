"""Sharing predict's cases among the processes of one launch, by notes in the output folder. It needs no torch.

Each other process leaves a note under a new name. The first answers it with cases, and gets their results back.
"""

import hashlib
import json
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from pydantic import TypeAdapter

from trustseg.errors import InputError
from trustseg.image import ImageRef
from trustseg.io.atomic import guarded_by
from trustseg.outputs.folder import OutputFolder
from trustseg.runtime.launch import Launch, absent_processes
from trustseg.worklist.records import CaseRecord, Failure, read_record, write_record

CaseResult = CaseRecord | Failure
Predict = Callable[[OutputFolder, Sequence[tuple[str, ImageRef]]], Generator[CaseResult, None, None]]

_NOTES = ".trustseg-shards"
_PATIENCE = 1800.0  # seconds for the processes to find each other
_PAUSE = 0.1
_CASES: TypeAdapter[Sequence[tuple[str, ImageRef]]] = TypeAdapter(Sequence[tuple[str, ImageRef]])
_ANSWER: TypeAdapter[list[CaseResult] | str] = TypeAdapter(list[CaseResult] | str)


def lead(
    launch: Launch, output: OutputFolder, cases: Sequence[tuple[str, ImageRef]], predict: Predict
) -> Generator[CaseResult, None, None]:
    """Give each process a shard of the cases, predict the first, and yield all results. The folder must be locked."""
    notes = output.path / _NOTES
    _clear(notes)
    try:
        notes.mkdir(exist_ok=True)
        for _ in _polling(output.path):
            waiting = sorted(notes.glob(f"{_name(launch)}-*.ready"))
            if len(waiting) == launch.size - 1:
                break
        for rank, note in enumerate(waiting, start=1):
            write_record(note.with_suffix(".cases"), _CASES, cases[rank :: launch.size])
        for result in predict(output, cases[:: launch.size]):
            yield result
            yield from _collect(waiting)
        while waiting:
            time.sleep(_PAUSE)
            yield from _collect(waiting)
    finally:
        _clear(notes)


def follow(launch: Launch, out: Path, inputs: Iterable[Path], predict: Predict) -> None:
    """Predict what the first process hands over, and stay until it has all results or has given up.

    None of the `inputs` will be replaced.
    """
    note = out / _NOTES / f"{_name(launch)}-{uuid.uuid4().hex}.ready"
    job = note.with_suffix(".cases")
    answer = note.with_suffix(".results")
    for _ in _polling(out):
        if job.exists():
            break
        with suppress(FileNotFoundError):  # until the first process has made the folder
            note.touch()
    try:
        output = OutputFolder.for_worker(out, "predict")
        output.protect(inputs)
        results = []
        with guarded_by(out, output), closing(predict(output, read_record(job, _CASES))) as finished:
            for result in finished:
                if not job.exists():
                    return
                results.append(result)
        output.warn()
    except BaseException as error:
        with suppress(OSError):
            write_record(answer, _ANSWER, f"Process {launch.rank} stopped: {str(error) or type(error).__name__}")
        raise
    write_record(answer, _ANSWER, results)
    while job.exists():
        time.sleep(_PAUSE)


def _name(launch: Launch) -> str:
    return hashlib.sha256(json.dumps([launch.address, launch.size]).encode()).hexdigest()[:16]


def _polling(out: Path) -> Iterator[None]:
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        yield
        time.sleep(_PAUSE)
    raise absent_processes(f"The processes didn't find each other in {out}, which must be one folder for all.")


def _collect(waiting: list[Path]) -> list[CaseResult]:
    """Return the results that have come in. Their senders leave `waiting`."""
    results: list[CaseResult] = []
    for note in [note for note in waiting if note.with_suffix(".results").exists()]:
        answer = read_record(note.with_suffix(".results"), _ANSWER)
        if isinstance(answer, str):
            raise InputError(answer, "Finished cases are kept. Run the same command to go on.")
        waiting.remove(note)
        results += answer
    return results


def _clear(notes: Path) -> None:
    for path in list(notes.glob("*")):
        path.unlink(missing_ok=True)
    with suppress(OSError):  # there is none, or a process has just left its note
        notes.rmdir()
