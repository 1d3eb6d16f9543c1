"""The whole round in a browser: correct, kill the server, start it again, add scans, train on."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from browsing import (
    drag,
    is_tinted,
    listed,
    on_screen,
    press,
    saved,
    start_editing,
    visit,
    watched_page,
)
from image_samples import OBLIQUE
from playwright.sync_api import expect
from studies import TINY, read_rows, write_study

import trustseg

STORED = Path(__file__).parents[1] / "stored"


@dataclass(frozen=True)
class Plane:
    """Which of the file's axes (x, y, z) run to the right and down on screen, and whether each runs backwards."""

    name: str
    right: tuple[int, bool]
    down: tuple[int, bool]


PICTURE = Plane("", (0, False), (1, False))
# OBLIQUE's axes run nearest to the patient's left, front and top.
AXIAL = Plane("Axial", (0, False), (1, True))
CORONAL = Plane("Coronal", (0, False), (2, True))
SAGITTAL = Plane("Sagittal", (1, True), (2, True))


@dataclass(frozen=True)
class Stroke:
    plane: Plane
    start: tuple[int, ...]  # the file's indices
    end: tuple[int, ...]
    value: int

    def on_screen(self, page, image, voxel):
        size, spacing, axes = image.GetSize(), image.GetSpacing(), (self.plane.down, self.plane.right)
        shares = [abs(backwards - (voxel[axis] + 0.5) / size[axis]) for axis, backwards in axes]
        height, width = (size[axis] * spacing[axis] for axis, _ in axes)
        return on_screen(page, *shares, aspect=width / height)

    def draw(self, page, image):
        if self.plane.name:
            across = 3 - self.plane.right[0] - self.plane.down[0]
            page.get_by_role("button", name=self.plane.name).click()
            while (away := self.start[across] + 1 - int(page.text_content("#slice-label").split()[1])) != 0:
                backwards = self.plane is CORONAL  # slices are gone through from front to back
                page.keyboard.press("ArrowUp" if (away > 0) != backwards else "ArrowDown")
        press(page, "b" if self.value else "x")
        drag(page, *(self.on_screen(page, image, voxel) for voxel in (self.start, self.end)))

    def voxels(self, image, width):
        """(z, y, x): those of its slice that lie within the brush's radius of its line, in millimetres."""
        spacing, axes = np.array(image.GetSpacing()), [self.plane.right[0], self.plane.down[0]]
        places = (np.moveaxis(np.indices(image.GetSize()), 0, -1) - self.start) * spacing
        line = np.subtract(self.end, self.start) * spacing
        along = np.clip(places @ line / (line @ line), 0, 1)
        near = np.linalg.norm(places - along[..., None] * line, axis=-1) <= width / 2 * spacing[axes].min()
        return (near & ~np.delete(places, axes, -1).any(-1)).T


@dataclass(frozen=True)
class Setting:
    model: Path
    study: Path
    scans: list[Path]
    strokes: list[Stroke]  # the last but one is drawn while the server is away, in the plane of the one before it


def pictures(folder):
    ends = [((3, 2), (15, 8), 1), ((10, 18), (22, 12), 0), ((4, 27), (9, 22), 1), ((28, 3), (28, 28), 1)]
    scans = [STORED / "study-1" / "images" / f"{name}.png" for name in ("c08", "c09", "c10")]
    study = write_study(folder / "study", splits=(3, 2, 0), shapes=((32, 36),))  # the model has seen none of these
    return Setting(STORED / "format-1" / "model", study, scans, [Stroke(PICTURE, *each) for each in ends])


def oblique_volumes(folder):
    study = write_study(folder / "study", splits=(3, 2, 3), shapes=((24, 20, 16),), ending=".nii.gz", affine=OBLIQUE)
    trustseg.train(study, out=folder / "model", epochs=4, config=TINY)
    strokes = [
        Stroke(AXIAL, (3, 4, 9), (18, 7, 9), 1),
        Stroke(SAGITTAL, (12, 2, 9), (12, 17, 8), 0),
        Stroke(SAGITTAL, (12, 16, 2), (12, 13, 5), 1),
        Stroke(CORONAL, (2, 15, 13), (20, 15, 11), 1),
    ]
    return Setting(folder / "model", study, sorted((folder / "study" / "images").iterdir())[-3:], strokes)


def marked(path):
    """(z, y, x). ITK reads a palette as colours."""
    mask = sitk.ReadImage(path)
    inside = sitk.GetArrayFromImage(mask) > 0
    return inside.any(-1) if mask.GetNumberOfComponentsPerPixel() > 1 else inside


class Server:
    def __init__(self, out):
        words = [sys.executable, "-m", "trustseg", "review", out, "--reviewer", "ann", "--no-open"]
        self._process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        self.address = next(word for line in self._process.stdout for word in line.split() if word.startswith("http:"))

    def stop(self, kill=False):
        (self._process.kill if kill else self._process.terminate)()
        self._process.wait()
        self._process.stdout.close()


@pytest.fixture
def serve():
    started = []
    yield lambda out: started.append(Server(out)) or started[-1]
    for server in started:
        server.stop(kill=True)


@pytest.mark.parametrize("make", [pictures, oblique_volumes])
def test_the_whole_round(make, context, serve, run, tmp_path):
    setting, out, width = make(tmp_path), tmp_path / "out", 5
    assert run("predict", setting.model, *setting.scans[:2], "--out", out).exit_code == 0
    server = serve(out)
    *early, unsent, late = setting.strokes
    with watched_page(context, served=True) as page:
        visit(page, server.address)
        case = page.text_content("#name")
        scan = next(path for path in setting.scans if path.name.startswith(case))
        image, (models_own,) = sitk.ReadImage(scan), (out / case).glob("mask.*")
        untouched = models_own.read_bytes()
        start_editing(page, size=width)
        for stroke in early:
            stroke.draw(page, image)
        saved(page)

        server.stop(kill=True)
        unsent.draw(page, image)
        page.keyboard.type("cntoo small")
        expect(page.locator("#saving")).to_contain_text("not saved yet")
        assert is_tinted(page, unsent.on_screen(page, image, unsent.start))
        if make is pictures:  # the tab is closed too, and the next one sends what it could not
            page.on("dialog", lambda dialog: dialog.accept())
            page.goto("about:blank")
        server = serve(out)
        if make is pictures:
            visit(page, server.address)
        saved(page)

        assert run("predict", setting.model, *setting.scans, "--out", out).exit_code == 0
        page.click("#banners >> text=Reload")
        expect(page.locator("#shown")).to_have_text("3 cases")
        expect(page.locator("#pills")).to_contain_text("Needs correctionCorrected")
        assert (page.text_content("#name"), page.input_value("#note")) == (case, "too small")
        start_editing(page, size=width)
        late.draw(page, image)
        press(page, "a")
        accepted = next(name for name in listed(page) if name != case)
        page.locator(".row", has_text=accepted).click()
        press(page, "a")
        saved(page)
    server.stop()

    expected = marked(models_own)
    for stroke in setting.strokes:
        covered = stroke.voxels(image, width)
        assert (expected[covered] != stroke.value).any()
        expected[covered] = stroke.value
    corrections = out / "corrections" / "manifest.csv"
    masks = {row["case"]: corrections.parent / row["mask"] for row in read_rows(corrections)}
    written = sitk.ReadImage(masks[case])
    assert np.array_equal(marked(masks[case]), expected)
    for corner in np.ndindex(*[2] * image.GetDimension()):
        index = (np.multiply(corner, image.GetSize()) - corner).tolist()
        place = written.TransformIndexToPhysicalPoint(index)
        assert place == pytest.approx(image.TransformIndexToPhysicalPoint(index), abs=1e-3)
    assert masks[case].suffixes == scan.suffixes
    assert models_own.read_bytes() == untouched
    decided = {row["case"]: (row["reviewer"], row["reviewer_decision"]) for row in read_rows(out / "decisions.csv")}
    assert decided == {case: ("ann", "accepted"), accepted: ("ann", "accepted")}

    words = "train", setting.study, corrections.parent, "--from", setting.model, "--epochs", 2
    result = run(*words, "--out", tmp_path / "new")
    assert result.exit_code == 0 and "On the same" in result.output, result.output
    old, new = trustseg.load(setting.model), trustseg.load(tmp_path / "new")
    assert set(new.source.tasks[0].raters) == {*old.source.tasks[0].raters, "ann"}
    assert new.provenance["cases"]["train"] == 3 + len(masks)
    assert not masks.keys() & {row["case"] for row in read_rows(tmp_path / "new-by-case" / "old-against-new.csv")}
