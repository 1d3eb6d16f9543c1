"""The guard against overwriting: no command replaces or deletes a file that a person made or edited."""

import itertools
import logging
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trustseg.errors import InputError
from trustseg.io.atomic import guarded_by, remove_leftovers
from trustseg.io.names import WRITE_LOG, stem
from trustseg.outputs.write_log import CHANGED, LOCK, UNKNOWN, FileStatus, WriteLog, digest_of

log = logging.getLogger(__name__)

_OLD_RECORD = ".trustseg"  # of folders without a write log: the command, then the sub-folders that it made, one a line
_WORKING = (".", "checkpoint-next.")  # how the names begin of what only trustseg reads, and renames as it goes
_COPYING = 5.0  # seconds
_NAMED = 10  # kept files that get a warning of their own
_ELSEWHERE = "Choose another --out."


class OutputFolder:
    """Replaces and deletes only what its command wrote, nobody has edited since, and the run doesn't read.

    Any other file stays where it is, and what would have replaced it goes beside it, as mask.new.png does.
    Within `output_folder`, every file that io/atomic.py writes in the folder passes through `place`.
    """

    def __init__(self, folder: Path, command: str, files: Iterable[str] = (), log_file: Path | None = None) -> None:
        self.path = folder
        self.command = command
        self.write_log = WriteLog(folder, log_file)
        self.warnings: dict[Path, str] = {}
        self._files = [folder / name for name in files]
        self._inputs: set[tuple[int, int] | None] = set()
        self._placed: dict[Path, Path] = {}
        self._written: set[Path] = set()

    def protect(self, inputs: Iterable[Path]) -> None:
        """Keep these files, under whatever name they lie in the folder. Refuses if one is a main result's place."""
        self._inputs |= {_identity(path) for path in inputs} - {None}
        for path in self._files:
            self._refuse_input(path)

    def inherit(self, paths: Iterable[Path]) -> None:
        """Take over what the command wrote before folders had a write log. A copy is kept of any that has to go."""
        if found := [path for path in paths if path.is_file() and not self.write_log.entry(path)]:
            self.write_log.note(self.command, [(path, CHANGED if _saved_over(path) else UNKNOWN) for path in found])

    def refuse_others(self, paths: Iterable[Path], result: str = "") -> None:
        """Stop before any work if one of these holds nothing that the command wrote. `result` is like "fusion"."""
        for path in paths:
            if path.exists() and not self.wrote(path) and not any(map(self.wrote, path.rglob("*"))):
                self._refuse_input(path)
                why = f"is not from an earlier {result}" if result else f"{self.command} didn't write it"
                raise InputError(f"{path} exists, and {why}.", _ELSEWHERE)

    def refuse_files(self, folders: Iterable[Path]) -> None:
        """Stop before any work if a file lies where one of these folders would go."""
        if blocking := next(filter(Path.is_file, folders), None):
            self._refuse_input(blocking)
            raise InputError(f"{blocking} is a file, where a folder of results would go.", _ELSEWHERE)

    def wrote(self, path: Path) -> bool:
        """Tell whether the command wrote this file. `write_log.status` says whether it has been edited since."""
        return (entry := self.write_log.entry(path)) is not None and entry.command == self.command

    def written_in(self, folder: Path) -> list[Path]:
        """The files there that this run has written."""
        return [path for path in sorted(folder.rglob("*")) if path in self._written]

    def latest(self, path: Path) -> Path:
        """Return the path of the newest result of this name: `path`, or the file beside it if `path` was kept."""
        if path in self._placed:
            return self._placed[path]
        beside = list(itertools.takewhile(self.wrote, filter(Path.exists, _marked(path, "new", _NAMED))))
        return beside[-1] if beside else path

    def place(self, temporary: Path, target: Path) -> None:
        """Put a finished file at `target`, or beside it."""
        target = self._within(target)
        if any(part.startswith(_WORKING) for part in self.write_log.name(target).split("/")):
            temporary.replace(target)
            return
        digest = digest_of(temporary) or UNKNOWN
        for path in itertools.chain([target], _marked(target, "new")):
            if digest_of(path) == digest:
                if self.wrote(path):
                    self.write_log.note(self.command, [(path, digest)])
                break
            if not (why := self._make_room(path)):
                self.write_log.note(self.command, [(path, digest)])
                temporary.replace(path)
                break
            if path == target:
                reason = why
        self._placed[target] = path
        self._written.add(path)
        if path != target:
            self.tell(target, f"Kept {target}, which {reason}. The new result is {path.name}, beside it.")
        for stale in itertools.takewhile(Path.exists, _marked(target, "new")):
            if stale != path:
                self._delete(stale)

    def make_way(self, path: Path, keep: bool = False) -> Path | None:
        """Free a name that a new file must have, by renaming what may not be replaced to mask.earlier.png or the like.

        With `keep`, even the command's own file is renamed. Returns the new name, or None if the file may be replaced.
        """
        if os.path.lexists(path) and (keep or self._make_room(path)):
            return path.rename(_free_earlier_name(path))
        return None

    def remove(self, path: Path) -> None:
        """Delete a result that is out of date, with any that was written beside it."""
        path = self._within(path)
        for each in (path, *itertools.takewhile(Path.exists, _marked(path, "new"))):
            self._delete(each)

    def sweep(self, folder: Path) -> None:
        """Delete the command's earlier results in `folder` that this run has not written again."""
        for path in sorted(folder.rglob("[!.]*"), reverse=True):
            if path not in self._written and self.wrote(path):
                self._delete(path)
                with suppress(OSError):  # unless it holds more
                    path.parent.rmdir()

    def tell(self, path: Path, text: str) -> None:
        """Note a warning about a file, for `warn` to give. Only the first about each file counts."""
        self.warnings.setdefault(path, text)

    def warn(self) -> None:
        for number, text in enumerate(self.warnings.values()):
            log.log(logging.WARNING if number < _NAMED else logging.DEBUG, "%s", text)
        if len(self.warnings) > _NAMED:
            log.warning("Kept %d more files in %s in the same way.", len(self.warnings) - _NAMED, self.path)

    @classmethod
    def for_worker(cls, folder: Path, command: str, inputs: Iterable[tuple[int, int] | None] = ()) -> "OutputFolder":
        """Return a guard of a folder that another process holds. It has a log file of its own."""
        guard = cls(folder, command, log_file=folder / f"{WRITE_LOG}.{uuid.uuid4().hex}")
        guard._inputs = set(inputs)
        return guard

    def __reduce__(self) -> tuple[object, ...]:
        """Arrive in a worker process as that worker's guard of the same folder and inputs."""
        return OutputFolder.for_worker, (self.path, self.command, self._inputs)

    def _delete(self, path: Path) -> None:
        if self.wrote(path):
            if why := self._make_room(path):
                self.tell(path, f"Kept {path}, which {why}. It belongs to an earlier run.")
            else:
                path.unlink(missing_ok=True)

    def _make_room(self, path: Path) -> str:
        """Return why the file at `path` must stay, or "" if it may go. An unverified file is copied aside first."""
        if (status := self.write_log.status(path)) is FileStatus.MISSING:
            return ""
        if status is FileStatus.FOREIGN or not self.wrote(path):
            return f"{self.command} didn't write"
        if status is FileStatus.EDITED:
            return "was edited"
        if self._is_input(path):
            return "is an input"
        if status is FileStatus.UNVERIFIED:
            aside = _free_earlier_name(path)
            shutil.copy2(path, aside)
            self.tell(
                path, f"Kept a copy of {path} as {aside.name}: an older trustseg wrote it, and it may have been edited."
            )
        return ""

    def _refuse_input(self, path: Path) -> None:
        if self._is_input(path):
            raise InputError(f"Writing {path} would replace one of the inputs.", "Give --out another folder.")

    def _within(self, path: Path) -> Path:
        """Return the path so that it begins with the folder's, be that relative or absolute."""
        if path.parts[: len(self.path.parts)] == self.path.parts != ():
            return path
        return self.path / path.absolute().relative_to(self.path.absolute())

    def _is_input(self, path: Path) -> bool:
        return _identity(path) in self._inputs


@contextmanager
def output_folder(
    folder: Path, command: str, files: Iterable[str] = (), *, inputs: Iterable[Path] = (), recognised: bool = False
) -> Iterator[OutputFolder]:
    """Make and lock a folder. `files` are the command's main results: it stops if others have taken their names.

    `recognised` says that the command wrote those files, though the folder has no record of it.
    """
    files = tuple(files)
    with _locked(folder):
        output = OutputFolder(folder, command, files)
        output.protect(inputs)
        is_new = all(entry.command != command for entry in output.write_log.entries.values())
        if is_new and (recognised or old_record(folder)[:1] == [command]):
            output.inherit(path for name in files for path in (folder / name, *(folder / name).rglob("[!.]*")))
        output.refuse_others(folder / name for name in files)
        remove_leftovers(folder)
        try:
            with guarded_by(folder, output):
                yield output
        finally:
            output.warn()
            with suppress(OSError):  # on a full disk, the log's files stay and say the same
                output.write_log.compact()


def old_record(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return (folder / _OLD_RECORD).read_text(encoding="utf-8").split("\n")
    return []


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if blocking := next(filter(os.path.isfile, (folder, *folder.parents)), None):
        raise InputError(f"{blocking} is a file, so {folder} can't be written to.", "Give --out a folder.")
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}.", "Wait for it, or choose another --out.") from error
    except OSError as error:
        raise InputError(f"{folder} can't be written to: {error.strerror}.", _ELSEWHERE) from error
    try:
        yield
    finally:
        lock.release()


def _marked(path: Path, mark: str, most: int | None = None) -> Iterator[Path]:
    """Yield mask.new.nii.gz, mask.new-2.nii.gz and so on."""
    base = stem(path) if stem(path) != path.name else path.stem
    for number in itertools.islice(itertools.count(1), most):
        yield path.with_name(f"{base}.{mark}{f'-{number}' if number > 1 else ''}{path.name[len(base) :]}")


def _free_earlier_name(path: Path) -> Path:
    return next(name for name in _marked(path, "earlier") if not os.path.lexists(name))


def _saved_over(path: Path) -> bool:
    """Tell whether a file was edited, by its being clearly newer than its folder, which placing a file also dates."""
    return path.stat().st_mtime > path.parent.stat().st_mtime + _COPYING


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
