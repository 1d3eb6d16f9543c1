"""Serving a review on the loopback interface, and writing its files in the background."""

import json
import logging
import os
import re
import secrets
import socket
import threading
import time
from contextlib import ExitStack, suppress

import uvicorn
from filelock import Timeout

from trustseg.errors import InputError
from trustseg.review.app import make_app
from trustseg.review.watching import Watch
from trustseg.worklist.promise_check import PromiseChecker
from trustseg.worklist.reviews import Reviews
from trustseg.worklist.writing import enforce_promise

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
_TICK = 0.1  # seconds
_PAUSE = 0.4  # without an edit, before a case's files are written
_LOOK = 1.0  # between two looks for what other programs have changed
_RETRY = 15.0  # before what has failed is tried again, unless a sync takes long


class ReviewServer:
    """Serves one reviewer in the background until it is closed. Closing writes every file that is still due."""

    def __init__(self, reviews: Reviews, reviewer: str, port: int | None) -> None:
        self.reviews = reviews
        self.reviewer = reviewer
        self._checker = PromiseChecker(reviews)
        self._promise_failed = False
        self._due: dict[str, float] = {}  # when each edited case's files are to be written
        self._watch = Watch(reviews)
        self._stopping = threading.Event()
        with ExitStack() as stack:
            listener, token = self._listen(port, stack)
            self._stack = stack.pop_all()
        self.address = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        app = make_app(reviews, reviewer, token, self._schedule, self._watch)
        self._server = uvicorn.Server(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,  # it would hold the token
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=5,
            )
        )
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="review", daemon=True)
        self._sync_thread = threading.Thread(target=self._keep_syncing, name="sync", daemon=True)
        self._thread.start()
        self._sync_thread.start()

    def wait(self) -> None:
        """Block until the process is interrupted."""
        while self._thread.is_alive():
            self._thread.join(0.2)

    def close(self) -> None:
        self._server.should_exit = True
        self._stopping.set()
        self._thread.join()
        self._sync_thread.join()
        with self._stack:
            self.reviews.sync(retry=True)
            self._test_promise()

    def __enter__(self) -> "ReviewServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _listen(self, port: int | None, stack: ExitStack) -> tuple[socket.socket, str]:
        """Return a listening socket and a token: those of last time if possible, so that an open page goes on."""
        worklist = self.reviews.worklist
        last, token = _stored_address(worklist.load_address(self.reviewer))
        try:
            listener = socket.create_server((HOST, last if port is None else port))
        except (OSError, OverflowError) as error:
            if port is not None or not last:
                why = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "it is no port"
                fix = "Give another --port, or leave it out."
                raise InputError(f"Port {port} can't be used: {why}.", fix) from error
            log.warning(
                "Port %d is taken, so a page from last time won't reach this server. Use the new address.", last
            )
            listener = socket.create_server((HOST, 0))
        stack.enter_context(listener)
        with suppress(Timeout):  # the reviewer's first server is still running, and the address stays that one's
            stack.enter_context(worklist.lock("servers", self.reviewer).acquire(timeout=0))
            worklist.save_address(self.reviewer, json.dumps({"port": listener.getsockname()[1], "token": token}))
        return listener, token

    def _schedule(self, case: str) -> None:
        self._due[case] = time.monotonic() + _PAUSE

    def _test_promise(self) -> None:
        check = enforce_promise(self._checker)
        if check and check.has_failed and not self._promise_failed:
            log.warning("%s", check.warning)
        self._promise_failed = bool(check and check.has_failed)

    def _keep_syncing(self) -> None:
        """Write masks shortly after their last edit, and watch for what other programs save."""
        next_look = next_retry = 0.0
        while not self._stopping.wait(_TICK):
            began = time.monotonic()
            due = [case for case, moment in list(self._due.items()) if moment <= began]
            try:
                if due:
                    for case in due:
                        del self._due[case]
                    self._sync(due)
                elif began >= next_look and not self._due:
                    if self._watch.list_has_changed() or (self.reviews.problems and began >= next_retry):
                        self._sync(None)
                        next_retry = time.monotonic() + max(_RETRY, 100 * (time.monotonic() - began))
                    elif changed := self._watch.changed_cases():
                        self._sync(changed)
                    next_look = time.monotonic() + max(_LOOK, min(5 * (time.monotonic() - began), 20))
            except Exception as error:  # the journals hold everything, so the next round can make up for this one
                log.warning("The review's files could not be brought up to date: %s", error)
                self._watch.forget()
                self._stopping.wait(_RETRY)

    def _sync(self, cases: list[str] | None) -> None:
        self._watch.note_change()  # so that the page need not wait for a long sync
        self.reviews.sync(cases)
        self._test_promise()
        self._watch.note_change()


def _stored_address(text: str) -> tuple[int, str]:
    """Parse a port and a token. Failing that, the port is 0 for any, and the token is new."""
    with suppress(ValueError, KeyError, TypeError):
        stored = json.loads(text)
        if re.fullmatch(r"[\w-]{32}", stored["token"], re.ASCII):
            return int(stored["port"]), stored["token"]
    return 0, secrets.token_urlsafe(24)
