"""The review page from disk in Firefox, driven by its Marionette protocol: JSON, each message after its length."""

import json
import shutil
import socket
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest
from browsing import SQUARE, lacking, review
from report_samples import box, row, structure, view

from trustseg.geometry import Geometry

ENTER, ESCAPE = "\ue007", "\ue00c"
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

    def visit(self, path):
        self.call("Navigate", url=path.as_uri())
        self.press()


@pytest.fixture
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
                link.makefile("rwb") as io,
            ):
                yield Firefox(io)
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
    firefox.press(f"cleaks{ENTER}")
    firefox.press(f"a{ESCAPE}mv")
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
