"""The command line: arguments and printing. Commands import their work late, so that --help is quick."""

import time

STARTED: float | None = None  # --minutes counts from here, so that it covers importing torch


def main() -> None:
    global STARTED
    STARTED = time.monotonic()
    from trustseg.cli.process import set_up_process

    set_up_process()
    from trustseg.cli.commands import app

    app(prog_name="trustseg")
