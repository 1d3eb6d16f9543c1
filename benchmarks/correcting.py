"""How soon a stroke shows and is saved, and how long each tool takes, in a large volume. The scans are made up.

python benchmarks/correcting.py [--shape 512 512 300] [--strokes 12] [--idle 5000]     (needs 6 GB)

The strokes are drawn on a ball with probabilities. The tools are used on a bare mask of 100 classes, with one organ as
large as a liver. A tool's time runs from the click until the picture holds the server's mask. Last, a page of
many small cases is left open, and the server's processor time is counted.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import psutil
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
from trustseg.trust.faults import Fault
from trustseg.trust.maps import CaseMaps, LabelMap, Maps
from trustseg.worklist.maps import READER, outlines_path, store_outline
from trustseg.worklist.records import load_case, save_case

DRAWN = "() => document.getElementById('canvas').ariaBusy === 'false'"
# Records the milliseconds from each pointer event until the frame that holds it has been drawn.
WATCH = """() => {
    window.times = [];
    const canvas = document.getElementById("canvas");
    for (const type of ["pointerdown", "pointermove"]) canvas.addEventListener(type, ({ buttons, timeStamp }) => {
        if (buttons) requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - timeStamp)));
    });
}"""
# Resolves when no edit is on its way, and the slice in view has been fetched again and drawn.
SETTLED = """async () => {
    const { viewer } = await import("trustseg/main.js");
    await viewer.slice.refresh(() => false);
    viewer.stage.draw();
    await new Promise(requestAnimationFrame);
}"""
FAULTS = [
    Fault("shifted", ("body",), offset=(2, 9, -7)),
    Fault("mirrored", ("body",), flips=(2,)),
    Fault("swapped", ("body",), moves=(("body", 1, "body", 2), ("body", 2, "body", 1))),
]


class Brightness(Source):
    """Outlines what is bright."""

    structures = (Structure("ball", ("background", "ball"), (0, 1)),)

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        for image in images:
            inside = special.expit((image.array[0].astype(np.float32) - 100) / 10)
            yield CaseMaps({"ball": Maps.of(image.geometry, np.stack([1 - inside, inside]))}, [])


class GreyLevels(Source):
    """Gives a bare mask, in which each grey level is a class."""

    structures = (Structure("body", tuple(f"organ {value}" for value in range(101)), tuple(range(101))),)

    def maps(self, images: Iterable[Image]) -> Iterator[CaseMaps]:
        for image in images:
            yield CaseMaps({"body": LabelMap.of(image.geometry, 101, image.array[0].astype(np.uint8))}, [])


def radii(shape: tuple[int, ...]) -> np.ndarray:
    """Each voxel's distance from the middle, which is 1 at the middle of a face."""
    axes = np.ix_(*(np.linspace(-1, 1, size, dtype=np.float32) for size in shape))
    return np.sqrt(sum(axis**2 for axis in axes))


def ball(shape: tuple[int, ...]) -> np.ndarray:
    noise = 8 * np.random.default_rng(0).standard_normal(shape, np.float32)
    return (200 * special.expit(60 * (0.3 - radii(shape))) + noise).astype(np.int16)


def body(shape: tuple[int, ...]) -> np.ndarray:
    """A hollow organ, class 1, in a shell of 99 others. Together they fill a fifth of the volume."""
    radius = radii(shape)
    x, y, z = np.ix_(*((np.arange(size) * 7 // size).astype(np.uint8) for size in shape))
    labels = (2 + (x + 5 * y + 25 * z) % 99) * (radius < 0.73)
    labels[radius < 0.5] = 1
    labels[radius < 0.1] = 0
    return labels


def predicted(folder: Path, scan: np.ndarray, source: Source) -> Path:
    nibabel.save(nibabel.Nifti1Image(scan, np.diag([0.7, 0.7, 1.0, 1.0])), folder / "scan.nii.gz")
    model = Model(source, Assessor({source.structures[0].name: StructureFit()}, alarm_level=1.0))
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


def start_editing(page: Page, address: str) -> None:
    page.goto(address)
    page.wait_for_function(DRAWN)
    start = time.perf_counter()
    page.keyboard.press("e")
    page.wait_for_function(DRAWN)
    print(f"the editor opens in {time.perf_counter() - start:.1f} s")


def time_strokes(page: Page, folder: Path, shape: tuple[int, ...], count: int) -> None:
    out = predicted(folder, ball(shape), Brightness())
    with serving(out) as address:
        start_editing(page, address)
        page.evaluate(WATCH)
        written = []
        for number in range(count):
            written.append(draw(page, out, number, count))
            page.keyboard.press("v")
            page.wait_for_function(DRAWN)
        report("a move of the brush shows", [each / 1000 for each in page.evaluate("times")])
        report("the mask's file holds a stroke", written)


def timed(page: Page, name: str, action: Callable[[], object]) -> None:
    """Print how long an action and its undoing take, once the last mask's file is written."""
    seconds = []
    for step in (action, lambda: page.keyboard.press("Control+z")):
        page.locator("#saving", has_text="Saved").wait_for()
        start = time.perf_counter()
        step()
        page.evaluate(SETTLED)
        seconds.append(time.perf_counter() - start)
        if step is action:
            effect = page.text_content("#toast")
    print(f"{name:28} {seconds[0]:.2f} s, undone in {seconds[1]:.2f} s   {effect}")


def use_tools(page: Page) -> None:
    """Use each tool on the middle slice of the plane in view."""
    frame = page.locator("#canvas").bounding_box()
    x, y = frame["x"] + frame["width"] / 2, frame["y"] + frame["height"] / 2
    step = frame["height"] / 10
    count = int(page.get_attribute("#slice", "max")) + 1

    def go_to(share: float) -> None:
        page.fill("#slice", str(int(share * count)))
        page.wait_for_function(DRAWN)

    def drag(*points: tuple[float, float]) -> None:
        page.mouse.move(*points[0])
        page.mouse.down()
        for point in points[1:]:
            page.mouse.move(*point)
        page.mouse.up()

    go_to(0.5)
    page.select_option("#paint-class", index=1)
    for key, name, points in [
        ("l", "Outline", [(x - step, y - step), (x + step, y - step), (x, y + step)]),
        ("q", "Fill hole", [(x, y)]),
        ("y", "Cut", [(x + step, y - step), (x + step, y + step)]),
        ("t", "Set class", [(x + step, y)]),
        ("w", "Remove", [(x + step, y)]),
    ]:
        page.keyboard.press(key)
        page.evaluate("document.getElementById('toast').textContent = ''")
        timed(page, name, lambda points=points: drag(*points))
    for button in ("swap", "fill-slice", "take-reader", "take-reader-class"):
        timed(page, button, lambda button=button: page.dispatch_event(f"#{button}", "click"))
    page.keyboard.press("b")
    page.select_option("#paint-class", index=0)
    for share in (0.4, 0.5, 0.6):
        go_to(share)
        drag((x + step, y), (x + 3 * step, y))
    timed(page, "interpolate", lambda: page.dispatch_event("#interpolate", "click"))
    for _ in range(3):
        page.keyboard.press("Control+z")
    go_to(0.5)


def time_tools(page: Page, folder: Path, shape: tuple[int, ...]) -> None:
    labels = body(shape)
    out = predicted(folder, labels, GreyLevels())
    with zipfile.ZipFile(outlines_path(out, "scan"), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        store_outline(archive, np.roll(labels, 5, 0), 0, READER)
    with serving(out) as address:
        for fault in FAULTS:
            record = load_case(out, "scan")
            save_case(out, replace(record, row=replace(record.row, fault=fault)))
            start_editing(page, address)
            timed(page, f"mend: {fault.kind}", lambda: page.dispatch_event("#mend", "click"))
        for plane in page.locator("[data-axis]").all():
            plane.click()
            print(plane.text_content())
            use_tools(page)


def time_idling(page: Page, folder: Path, count: int) -> None:
    for number in range(count):
        np.save(folder / f"{number}.npy", 200 * np.eye(16, dtype=np.uint8))
    model = Model(Brightness(), Assessor({"ball": StructureFit()}, alarm_level=1.0))
    trustseg.predict(model, sorted(folder.glob("*.npy")), folder / "out")
    with serving(folder / "out") as address:
        page.goto(address)
        page.wait_for_function(DRAWN)
        page.keyboard.press("a")
        (server,) = (child for child in psutil.Process().children() if "review" in child.cmdline())
        page.wait_for_timeout(5000 + 10 * count)
        server.cpu_percent()
        page.wait_for_timeout(20_000)
        print(f"an idle page of {count} cases costs the server {server.cpu_percent():.1f}% of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=(512, 512, 300))
    parser.add_argument("--strokes", type=int, default=12, help="spread over the three planes")
    parser.add_argument("--idle", type=int, default=5000, help="cases in the idle page; 0 for none")
    arguments = parser.parse_args()
    shape = tuple(arguments.shape)
    print("×".join(map(str, shape)))
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(120_000)
        with tempfile.TemporaryDirectory() as folder:
            time_strokes(page, Path(folder), shape, arguments.strokes)
        with tempfile.TemporaryDirectory() as folder:
            time_tools(page, Path(folder), shape)
        if arguments.idle:
            with tempfile.TemporaryDirectory() as folder:
                time_idling(page, Path(folder), arguments.idle)


if __name__ == "__main__":
    main()
