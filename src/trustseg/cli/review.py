"""The review command."""

import os
import signal
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from trustseg.cli.terminal import say, session
from trustseg.workflows.next_steps import suggest_checking, suggest_measuring


def review(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that predict wrote.")],
    port: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=65535, help="By default the last one, or any that is free.")
    ] = None,
    reviewer: Annotated[str | None, typer.Option(metavar="NAME", help="By default your login name.")] = None,
    browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in a browser.")] = True,
) -> None:
    """Go through predicted cases in a browser: decide on each, and correct its mask."""
    with session("Stopped. Every edit is kept, and the next review writes the masks that are still due."):
        from trustseg.study.problems import count
        from trustseg.workflows.review import serve_review
        from trustseg.worklist.records import MANIFEST

        with serve_review(folder, port=port, reviewer=reviewer) as server:
            cases = count(len(server.reviews.worklist.cases()), "case")
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                say(f"Reviewing {cases} as {server.reviewer} at {server.address}")
                say("Everything is saved as you go. Press Ctrl+C to stop.")
                if browser and _has_screen():
                    webbrowser.open(server.address)
                server.wait()
            signal.signal(signal.SIGTERM, before)
        server.reviews.warn_of_unfinished()
        worklist = server.reviews.worklist
        if worklist.decisions.exists():
            say(f"The decisions are in {folder / worklist.decisions.name}.")
        if (worklist.corrections / MANIFEST).exists():
            suggest_checking(folder / worklist.corrections.name / MANIFEST)
        suggest_measuring(folder)


def _has_screen() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
