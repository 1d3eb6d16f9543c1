"""The real process, on a real port."""

import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import numpy as np
import PIL.Image
import pytest
from review_samples import Page, painted

from trustseg.workflows.review import serve_review

WITHOUT_TORCH = """
import sys
from trustseg.cli import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""


@contextmanager
def started(out):
    words = [sys.executable, "-c", WITHOUT_TORCH, "review", out, "--reviewer", "ann", "--no-open"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://127\.0\.0\.1:\d+/\S+", process.stdout.readline())[0]
        finally:
            process.kill()


def saved(project, case):
    return np.asarray(PIL.Image.open(project.out / "corrections" / "ann" / case / "mask.png")) // 255


@pytest.mark.skipif(sys.platform == "win32", reason="a process can't be asked to stop there")
def test_an_open_page_goes_on_after_a_kill(predicted):
    with started(predicted.out) as (process, address), httpx.Client(base_url=address, trust_env=False) as client:
        page = Page(client)
        expected = painted(page.plane("a"), 0, 5)
        page.decide("b", "correct", note="leaks"), page.paint("a", 0, 5)
        process.kill(), process.wait()
        with started(predicted.out) as (process, again):
            assert again == address and page.state("b")["note"] == "leaks"
            deadline = time.monotonic() + 30
            while not page.state("a")["saved"] and time.monotonic() < deadline:
                time.sleep(0.05)
            assert np.array_equal(saved(predicted, "a"), expected)
            page.paint("a", 9, 1), page.decide("a")
            process.terminate()
            assert "trustseg check" in process.stdout.read() and process.wait() == 0
    assert np.array_equal(saved(predicted, "a"), painted(expected, 9, 1))


def test_a_port_that_is_taken(predicted, run, caplog):
    with serve_review(predicted.out, reviewer="ann") as server:
        port = httpx.URL(server.address).port
    with socket.create_server(("127.0.0.1", port)):
        result = run("review", predicted.out, "--port", port)
        assert result.exit_code == 2 and f"Port {port} can't be used" in result.output
        with serve_review(predicted.out, reviewer="ann") as server:
            assert httpx.get(server.address, trust_env=False).status_code == 200 and "is taken" in caplog.text


def test_bad_arguments_are_explained(predicted, run):
    for words, text in (
        ([predicted.root], "is not a folder that predict wrote"),
        ([predicted.root / "none"], "does not exist"),
        ([predicted.out, "--reviewer", "../bo"], "can't be called"),
    ):
        result = run("review", *words)
        assert result.exit_code == 2 and text in result.output
