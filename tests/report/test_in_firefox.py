"""The review page in Firefox, driven by its Marionette protocol: JSON, each message after its length."""

import base64
import io
import json
import shutil
import socket
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from browsing import SQUARE, lacking, review
from pypdf import PdfReader
from report_samples import box, row, structure, view
from review_samples import Project

from trustseg.geometry import Geometry
from trustseg.workflows.review import serve_review

ENTER = "\ue007"
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}
DRAWN = """const done = arguments[0];
    (function poll() { document.querySelector("canvas[aria-busy=false]") ? done() : setTimeout(poll, 10); })();"""
TINTED = """const [down, across] = arguments, canvas = document.getElementById("canvas");
    const side = Math.min(canvas.width, canvas.height);
    const [x, y] = [canvas.width / 2 + (across - 0.5) * side, canvas.height / 2 + (down - 0.5) * side];
    const [red, , blue] = canvas.getContext("2d").getImageData(x, y, 1, 1).data;
    return blue - red > 15;"""


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self.call("NewSession")

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **given):
        message = json.dumps([0, 1, f"WebDriver:{command}", given]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result.get("value")

    def run(self, script, *arguments):
        return self.call("ExecuteScript", script=script, args=arguments)

    def text(self, name):
        return self.run("return document.getElementById(arguments[0]).textContent", name)

    def press(self, keys=""):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("PerformActions", actions=[{"type": "key", "id": "keys", "actions": actions}])
        self.call("ExecuteAsyncScript", script=DRAWN, args=[])

    def click(self, query):
        (found,) = self.call("FindElement", using="css selector", value=query).values()
        self.call("ElementClick", id=found)
        self.press()

    def drag(self, kind, *places):
        """Move a mouse or a finger through pixels, as (row, column), of a fitted image of 40 × 40."""
        frame = self.run("return document.getElementById('canvas').getBoundingClientRect().toJSON()")
        middle, pixel = (
            np.array([frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2]),
            min(frame["width"], frame["height"]) / 40,
        )
        points = (np.round(middle + (np.flip(place) - 19.5) * pixel).astype(int).tolist() for place in places)
        first, *moves = ({"type": "pointerMove", "x": x, "y": y} for x, y in points)
        actions = [first, {"type": "pointerDown", "button": 0}, *moves, {"type": "pointerUp", "button": 0}]
        pointer = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}, "actions": actions}
        self.call("PerformActions", actions=[pointer])

    def wait_for(self, name, text):
        script = """const [name, text, done] = arguments;
            setInterval(() => document.getElementById(name).textContent === text && done(), 10);"""
        self.call("ExecuteAsyncScript", script=script, args=[name, text])

    def visit(self, path):
        self.call("Navigate", url=path if isinstance(path, str) else path.as_uri())
        self.press()


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox") or lacking("no Firefox was found on PATH")
    profile = tmp_path_factory.mktemp("profile")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    words = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + 120
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.05)
            with (
                socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as link,
                link.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()


def test_a_review_from_disk(firefox, tmp_path):
    shape = (40, 40, 20)
    mask = box(shape, (24, 40), (24, 40), (12, 20))  # right, front, top
    geometry = Geometry.placed(shape, np.diag([1.0, 1.0, 2.0, 1.0]), columns_first=True)
    views = [view("photo", structure(SQUARE)), view("scan", structure(mask, mask), geometry=geometry)]
    rows = [replace(row(name), mask_digest=name) for name in ("photo", "scan")]
    firefox.visit(review(tmp_path, rows, views))
    assert [firefox.run(TINTED, 24 / 64, across / 64) for across in (40, 20)] == [True, False]
    firefox.press(f"cnleaks{ENTER}")
    firefox.press("amv")
    assert firefox.text("letters") == "SIRL"
    assert [firefox.run(TINTED, down, 0.2) for down in (0.2, 0.8)] == [True, False]

    firefox.visit(review(tmp_path, [row("added"), rows[0], replace(rows[1], mask_digest="another")], views))
    assert [firefox.text(name) for name in ("name", "decided", "lapses")] == ["scan", "1 decided", "1 decision lapsed"]
    firefox.press("k")
    assert firefox.run("return document.getElementById('note').value") == "leaks"
    table = tmp_path / "decisions.csv"
    table.write_text("case,reviewer,reviewer_decision,expected_dice\nadded,ann,accepted,0.5")
    firefox.run("document.getElementById('own-name').value = 'ann'")
    (field,) = firefox.call("FindElement", using="css selector", value="#import-file").values()
    firefox.call("ElementSendKeys", id=field, text=str(table))
    imported = "const done = arguments[0]; setInterval(() => document.querySelector('#banners p') && done(), 10);"
    firefox.call("ExecuteAsyncScript", script=imported, args=[])
    assert firefox.text("decided") == "2 decided"


def test_a_volume_is_mended_by_mouse_and_finger_and_printed(firefox, tmp_path):
    shape = (3, 40, 40)
    mask = box(shape, (0, 3), (4, 14), (4, 30)) - box(shape, (0, 3), (8, 10), (8, 10))
    mask[1] = 0
    project = Project(tmp_path, None).outline(mask)
    with serve_review(project.out, reviewer="ann", port=0) as server:
        firefox.visit(server.address)
        firefox.press("e")
        firefox.click("#slice-up")
        firefox.click("#fill-slice")
        firefox.wait_for("toast", "Added 10.2 mL on slice 2 of 3.")
        firefox.press("q")
        firefox.drag("touch", (8, 8))
        firefox.press("y")
        firefox.drag("mouse", (2, 20), (10, 20))
        firefox.click("#swap")
        firefox.wait_for("toast", "Relabelled 30 mL on 3 slices.")
        firefox.press("t")
        firefox.drag("mouse", (8, 25))
        firefox.press("l")
        firefox.drag("touch", (19.5, 4.5), (19.5, 14.5), (29.5, 14.5), (29.5, 4.5))
        firefox.press("a")
        firefox.wait_for("saving", "Saved")
        sheets = PdfReader(io.BytesIO(base64.b64decode(firefox.call("Print")))).pages
        firefox.call("Navigate", url="about:blank")
    expected = 2 * box(shape, (0, 3), (4, 14), (4, 20)) + box(shape, (0, 3), (4, 14), (21, 30))
    assert np.array_equal(project.corrected(), expected + box(shape, (1, 2), (20, 30), (5, 15)))
    printed = "".join(sheets[0].extract_text().split())
    assert "myocardium:19.2mL(model0)" in printed and "Corrected" in printed
