"""How soon a long worklist can be used, and what its pictures cost. The cases are generated.

python benchmarks/worklist.py [--cases 2000] [--volume]
"""

import argparse
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from browser import chromium
from playwright.sync_api import Page

from trustseg.geometry import Geometry
from trustseg.image import Image
from trustseg.report.review.page import ReviewPages
from trustseg.report.views import CaseView, ReviewRow, SizeView, StructureView

LIMIT = 2.0  # seconds
DRAWN = """() => new Promise(function poll(done) {
    document.querySelector("canvas[aria-busy=false]") ? done() : requestAnimationFrame(() => poll(done)); })"""


def ball(shape: tuple[int, ...]) -> CaseView:
    """A noisy 16-bit image of a ball, with its maps, an outer outline and eight plausible ones."""
    axes = np.ix_(*(np.linspace(-1, 1, size, dtype=np.float32) for size in shape))
    inside = 1 / (1 + np.exp(np.minimum(60 * (np.sqrt(sum(axis**2 for axis in axes)) - 0.3), 20)))
    image = (200 * inside + 20 * np.random.default_rng(0).standard_normal(shape, np.float32)).astype(np.int16)
    aleatoric = 4 * np.log(np.float32(2), dtype=np.float32) * inside * (1 - inside)
    samples = [(str(n), inside > (n + 1) / 9) for n in range(8)]
    maps = np.stack([1 - inside, inside]), aleatoric, aleatoric / 3 + 0.02
    structure = StructureView("ball", ("background", "ball"), inside > 0.5, *maps, inside > 0.05, samples)
    return CaseView("ball", Image(image[None], Geometry(shape)), (structure,))


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*.*")) / 1e6


def seconds(page: Page, action: Callable[[], object]) -> float:
    """From the action until the case's picture is drawn."""
    start = time.perf_counter()
    action()
    page.evaluate(DRAWN)
    return time.perf_counter() - start


def worklist(out: Path, cases: int) -> float:
    pages, view, rows = ReviewPages(out), ball((128, 128)), []
    start = time.process_time()
    for index, dice in enumerate(np.linspace(0.3, 0.95, cases)):
        name, sizes = f"patient-{index:05}_scan", (SizeView("ball", 1100, 900, 1300, "px"),)
        pages.add(replace(view, name=name))
        advice = "review" if dice < 0.6 else "accept"
        rows.append(ReviewRow(name, advice, "Raters would disagree.", dice, (dice - 0.1, dice + 0.05), 0, False, sizes))
    each = (time.process_time() - start) / cases
    address = pages.finish(rows, [], [], "model").as_uri()
    print(f"{cases} cases of 128×128: {1000 * each:.0f} ms of processor time each, {megabytes(out):.0f} MB in all")
    with chromium() as browser:
        times = []
        for _ in range(5):
            with browser.new_page() as page:
                actions = (
                    lambda page=page: page.goto(address),
                    lambda page=page: page.keyboard.type("a\n"),
                    lambda page=page: page.select_option("#sort", "highDice"),
                    lambda page=page: page.fill("#search", "0001"),
                )
                times.append([seconds(page, action) for action in actions])
    for label, own in zip(("open", "accept and show next", "sort", "search"), zip(*times, strict=True), strict=True):
        print(f"{label}: median {statistics.median(own):.2f} s, slowest {max(own):.2f} s")
    return max(map(max, times))


def volume(out: Path) -> None:
    view = ball((300, 512, 512))
    tracemalloc.start()
    start = time.process_time()
    ReviewPages(out).add(view)
    spent, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1] / 1e6
    print(
        f"512×512×300: {spent:.0f} s of processor time, {peak:.0f} MB of extra memory, {megabytes(out):.0f} MB on disk"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    parser.add_argument("--volume", action="store_true", help="measure one 512×512×300 volume instead (needs 3 GB)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.volume:
            volume(Path(folder))
        elif worklist(Path(folder), arguments.cases) > LIMIT:
            raise SystemExit(f"Slower than {LIMIT:.0f} seconds.")


if __name__ == "__main__":
    main()
