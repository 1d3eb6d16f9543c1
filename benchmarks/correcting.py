"""How soon a stroke shows, and how soon it is saved, in a large volume. The scan and its maps are made up.

python benchmarks/correcting.py [--shape 512 512 300] [--strokes 12]     (needs 6 GB)
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel
import numpy as np
from browser import chromium
from playwright.sync_api import Page
from scipy import special
from sets import command_line

import trustseg
from trustseg.image import Image
from trustseg.inference.model import Model
from trustseg.inference.source import Source
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.maps import CaseMaps, Maps

DRAWN = "() => document.getElementById('canvas').ariaBusy === 'false'"
# Records the milliseconds from each pointer event until the frame that holds it has been drawn.
WATCH = """() => {
    window.times = [];
    const canvas = document.getElementById("canvas");
    for (const type of ["pointerdown", "pointermove"]) canvas.addEventListener(type, ({ buttons, timeStamp }) => {
        if (buttons) requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - timeStamp)));
    });
}"""


class Brightness(Source):
    """Outlines what is bright."""

    structures = (Structure("ball", ("background", "ball"), (0, 1)),)

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        for image in images:
            inside = special.expit((image.array[0].astype(np.float32) - 100) / 10)
            yield CaseMaps({"ball": Maps.of(image.geometry, np.stack([1 - inside, inside]))}, [])


def predicted(folder: Path, shape: tuple[int, ...]) -> Path:
    axes = np.ix_(*(np.linspace(-1, 1, size, dtype=np.float32) for size in shape))
    ball = special.expit(60 * (0.3 - np.sqrt(sum(axis**2 for axis in axes))))
    scan = (200 * ball + 8 * np.random.default_rng(0).standard_normal(shape, np.float32)).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(scan, np.diag([0.7, 0.7, 1.0, 1.0])), folder / "scan.nii.gz")
    model = Model(Brightness(), Assessor({"ball": StructureFit()}, alarm_level=1.0))
    trustseg.predict(model, [folder / "scan.nii.gz"], folder / "out")
    return folder / "out"


@contextmanager
def serving(out: Path) -> Iterator[str]:
    review = command_line("review", out, "--reviewer", "benchmark", "--no-open")
    with subprocess.Popen(review, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(word for line in server.stdout for word in line.split() if word.startswith("http://"))
        finally:
            server.terminate()


def draw(page: Page, out: Path, number: int, count: int) -> float:
    """Draw one stroke, and return the seconds from its end until the mask file holds it."""
    frame = page.locator("#canvas").bounding_box()
    x, y = frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] * (0.15 + 0.7 * number / count)
    page.mouse.move(x - 150, y)
    page.mouse.down()
    for step in range(1, 16):
        time.sleep(0.02)
        page.mouse.move(x - 150 + 20 * step, y + 10 * np.sin(step))
    lifted = time.time()
    page.mouse.up()
    while not any(path.stat().st_mtime > lifted for path in out.glob("corrections/benchmark/*/mask.*")):
        if time.time() > lifted + 60:
            raise SystemExit("The mask file was not written.")
        time.sleep(0.02)
    return time.time() - lifted


def report(what: str, seconds: list[float]) -> None:
    print(f"{what}: median {1000 * statistics.median(seconds):.0f} ms, slowest {1000 * max(seconds):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(512, 512, 300))
    parser.add_argument("--strokes", type=int, default=12, help="spread over the three planes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        out = predicted(Path(folder), tuple(arguments.shape))
        with serving(out) as address, chromium() as browser:
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.goto(address)
            page.wait_for_function(DRAWN)
            start = time.perf_counter()
            page.keyboard.press("e")
            page.locator("#toolbar").wait_for(timeout=120_000)
            page.wait_for_function(DRAWN)
            print(f"{'×'.join(map(str, arguments.shape))}: the editor opens in {time.perf_counter() - start:.1f} s")
            page.evaluate(WATCH)
            written = []
            for number in range(arguments.strokes):
                written.append(draw(page, out, number, arguments.strokes))
                page.keyboard.press("v")
                page.wait_for_function(DRAWN)
            times = page.evaluate("times")
    report("a move of the brush shows", [each / 1000 for each in times])
    report("the mask's file holds a stroke", written)


if __name__ == "__main__":
    main()
