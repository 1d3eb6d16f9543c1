"""The thread that writes masks shortly after their last edit, and watches for what other programs save."""

import logging
import threading
import time

from trustseg.review.folder import ReviewFolder

log = logging.getLogger(__name__)

_TICK = 0.1  # seconds
_PAUSE = 0.4  # without an edit, before a case's files are written
_LOOK = 1.5  # between two looks at the whole folder, unless a look takes long


class Upkeep:
    def __init__(self, folder: ReviewFolder) -> None:
        self._folder = folder
        self._due: dict[str, float] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="upkeep", daemon=True)

    def changed(self, case: str) -> None:
        self._due[case] = time.monotonic() + _PAUSE

    def __enter__(self) -> "Upkeep":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._folder.keep_up(again=True)

    def _run(self) -> None:
        next_look = 0.0
        while not self._stop.wait(_TICK):
            began = time.monotonic()
            due = [case for case, moment in list(self._due.items()) if moment <= began]
            try:
                if due:
                    for case in due:
                        del self._due[case]
                    self._folder.keep_up(due)
                elif began >= next_look and not self._due:
                    self._folder.keep_up()
                    next_look = time.monotonic() + max(_LOOK, min(5 * (time.monotonic() - began), 20))
            except Exception as error:  # the journals hold everything, so the next round can make up for this one
                log.warning("The review's files could not be brought up to date: %s", error)
                self._stop.wait(10 * _LOOK)
