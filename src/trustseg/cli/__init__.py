"""Private. The command line: arguments and printing. Commands import their work late, so that --help is quick."""

import time

STARTED = time.monotonic()  # --minutes counts from here


def main() -> None:
    from trustseg.cli.process import set_up_process

    set_up_process()
    from trustseg.cli.commands import app

    app(prog_name="trustseg")
