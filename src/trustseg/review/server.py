"""Serving a review on the loopback interface."""

import threading
from contextlib import ExitStack

import uvicorn

from trustseg.review.address import HOST, listen
from trustseg.review.app import make_app
from trustseg.review.folder import ReviewFolder
from trustseg.review.upkeep import Upkeep


class ReviewServer:
    """Serves in the background until it is closed. Closing writes every file that is still due."""

    def __init__(self, folder: ReviewFolder, port: int | None) -> None:
        self.folder, self._stack = folder, ExitStack()
        listener, token = listen(folder.places, folder.reviewer, port)
        self._stack.enter_context(listener)
        self.address = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        app = make_app(folder, token, self._stack.enter_context(Upkeep(folder)).changed)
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
        self._thread.start()

    def wait(self) -> None:
        """Until the process is interrupted."""
        while self._thread.is_alive():
            self._thread.join(0.2)

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join()
        self._stack.close()

    def __enter__(self) -> "ReviewServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
