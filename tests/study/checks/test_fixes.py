"""Every option that `check` advises is run on a study with that problem, and must read it rightly."""

import ast
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import nrrd
import numpy as np
import pytest
from image_samples import ramp, save_series
from scipy.ndimage import gaussian_filter
from study_samples import files, look, manifest, noise, save, square, study_of

import trustseg
from trustseg.arrays import IGNORE
from trustseg.errors import InputError
from trustseg.study.cases import Structure
from trustseg.study.loading import load_case
from trustseg.study.options import DataOptions
from trustseg.workflows.check import check

VALUE = r"""(?:'[^']*'|-?\d[\d.,]*\d|-?\d|anonymous|named)"""
FLAG = rf"--(?:fill-gaps|(?:labels|ignore|threshold|raters|images|masks) {VALUE})"
ADVICE = re.compile(rf"{FLAG}(?: {FLAG})*")
ONE, TWO = square(1), square(1, 2) + square(2, 8)
DISC = np.hypot(*np.ogrid[-24:24, -24:24]) < 14
HALVES = np.kron(np.array([[0, 1], [2, 0]]), np.ones((32, 32), int))
CELLS = np.kron(np.arange(1, 17).reshape(4, 4), np.pad(np.ones((3, 3), int), (0, 1))).astype(np.uint8)


@dataclass
class Fault:
    """`outcomes` has, for each advised option in order, the first case's last mask or a test of the study."""

    kind: str
    make: Callable[[Path], Path | None]
    outcomes: list
    options: dict = field(default_factory=dict)
    model: list[Structure] | None = None


def masks(usual, *odd, cases=6, ending="png"):
    drawn = [*odd, *[usual] * (cases - len(odd))]
    return lambda root: study_of(root, {f"{n:02}": {"a": mask} for n, mask in enumerate(drawn)}, ending)


def panel(*drawn, cases=1):
    return lambda root: study_of(root, {str(n): dict(zip("123", drawn, strict=False)) for n in range(cases)})


def beside_another_structure(usual, odd):
    def make(root):
        for case, mask in enumerate([odd, usual, usual]):
            save(root / f"images/{case}.png", noise(case))
            save(root / f"masks/bone/a/{case}.png", square(3) + square(4, 10))
            save(root / f"masks/organ/a/{case}.png", mask)
        return root

    return make


def table(header, rows):
    def make(root):
        cells = [row.split(",") for row in rows]
        files(root, {row[0] for row in cells}, {row[1] for row in cells})
        return manifest(root, header, *rows)

    return make


def folder(images, outlines):
    return lambda root: files(root, images, outlines)


def overlapping_segments(root):
    grid = {"space": "right-anterior-superior", "space origin": np.zeros(3)}
    nrrd.write(str(root / "ct.nrrd"), noise("ct", (16, 16, 3)), grid | {"space directions": np.eye(3)})
    header = grid | {"kinds": ["list", *["domain"] * 3], "space directions": np.vstack([[np.nan] * 3, np.eye(3)])}
    for index, name in enumerate(["liver", "tumour"]):
        header |= {f"Segment{index}_Name": name, f"Segment{index}_Layer": index, f"Segment{index}_LabelValue": 1}
    nrrd.write(str(root / "a.seg.nrrd"), np.stack([square(1, 2, 8), ONE])[..., None].repeat(3, -1), header)
    return manifest(root, "image,mask", "ct.nrrd,a.seg.nrrd")


def uneven_series(root):
    save_series(root / "ct", ramp(5, 6, 8), [0, 2, 4, 6, 10])
    save(root / "mask.npy", np.pad(np.ones((2, 2, 4), np.uint8), 2))
    return manifest(root, "image,mask", "ct,mask.npy")


def file_for_each_organ(root):
    for case in "xy":
        save(root / f"images/{case}.png", noise(case))
        for start, organ in enumerate(["aorta", "liver", "spleen"]):
            save(root / f"masks/{case}/{organ}.png", square(1, 5 * start))


def patterned(root):
    files(root, ["scans/p/x.png"], ["outlines/a/x.png"])


def is_anonymous(study):
    return study.anonymous


def by_patient(study):
    return sorted((case.group, len(case.ratings)) for case in study.cases) == [("p1", 2), ("p1", 2), ("p2", 2)]


def has_one_rated_case(study):
    return [len(case.ratings) for case in study.cases] == [1]


NESTED = ["p1/x", "p1/y", "p2/x"]
DOTTED = [name.replace("/", "/1.2.") for name in NESTED]
SOFT = gaussian_filter(DISC.astype(np.float32), 1)
SPECK = square(1, 13, 1)
MANY = np.kron(np.arange(400, dtype=np.uint16).reshape(20, 20), np.ones((4, 4), np.uint16))
FAULTS = {
    "stray 1": Fault("undeclared label", masks(square(255), square(255) + SPECK), [ONE + 2 * SPECK]),
    "stray beside classes": Fault("undeclared label", masks(TWO, TWO + 7 * SPECK), [TWO + 3 * SPECK]),
    "stray in one structure of two": Fault(
        "undeclared label", beside_another_structure(TWO, TWO + 7 * SPECK), [TWO + 3 * SPECK]
    ),
    "stray beside a label map": Fault(
        "undeclared label", masks(TWO, TWO + 7 * SPECK), [(TWO > 0) + 2 * SPECK], {"labels": "organ=1+2"}
    ),
    "stray beside structures": Fault(
        "undeclared label", masks(TWO, TWO + 7 * SPECK), [SPECK], {"labels": "disc: 1+2; cup: 2"}
    ),
    "255 for no label": Fault(
        "undeclared label",
        masks(TWO + 255 * SPECK + square(9, 0, 1)),
        [TWO + IGNORE * (SPECK + square(1, 0, 1)), TWO + 3 * SPECK + square(IGNORE, 0, 1)],
        {"ignore": [9]},
    ),
    "negative label": Fault(
        "undeclared label", masks(TWO.astype(int) - SPECK, ending="npy"), [TWO + IGNORE * SPECK, TWO + 3 * SPECK]
    ),
    "unknown to a model": Fault(
        "undeclared label",
        masks(TWO + 7 * SPECK),
        [TWO + IGNORE * SPECK, TWO + 2 * SPECK],
        model=[Structure("foreground", ("background", "liver", "tumour"), (0, 1, 2))],
    ),
    "1 and 255": Fault(
        "mixed labels", masks(square(255), square(255) + square(1, 10), *[ONE] * 10, cases=21), [ONE + square(1, 10)]
    ),
    "unusual": Fault("unusual label", masks(square(255), square(128)), [ONE]),
    "raters differ": Fault("raters use different labels", panel(ONE, square(2)), [ONE]),
    "raters differ in two": Fault("raters use different labels", panel(TWO, TWO * 10), [TWO]),
    "fractions": Fault("blurred mask", masks(SOFT, ending="npy"), [SOFT >= 0.5]),
    "smoothed": Fault("blurred mask", masks((SOFT * 255).astype(np.uint8)), [SOFT >= 0.5]),
    "dim JPEG": Fault("blurred mask", masks(DISC * np.uint8(100), ending="jpg"), [DISC]),
    "grey JPEG": Fault("blurred mask", masks((HALVES * 120).astype(np.uint8), ending="jpg"), [HALVES]),
    "colour JPEG": Fault(
        "blurred mask", masks(np.array([[0, 0, 0], [0, 255, 0], [255, 0, 0]], np.uint8)[HALVES], ending="jpg"), [HALVES]
    ),
    "emptied": Fault("mask emptied by the threshold", masks(square(255), TWO), [TWO > 0], {"threshold": 0.5}),
    "bad threshold": Fault("", masks(SOFT, ending="npy"), [SOFT >= 0.5], {"threshold": 0}),
    "inverted": Fault("inverted mask", masks(255 - square()), [ONE, 1 - ONE]),
    "one structure inverted": Fault("inverted mask", beside_another_structure(1 - ONE, 1 - ONE), [ONE, 1 - ONE]),
    "one rater inverted": Fault("inverted mask", panel(ONE, 255 - square()), [1 - ONE]),
    "on white": Fault(
        "inverted mask",
        masks(255 - square(127, side=8) - square(128)),
        [square(1, side=8) + ONE, 2 - square(1, side=8) - ONE],
    ),
    "no 0": Fault("no background", masks(ONE + 1), [ONE, ONE + 1]),
    "objects": Fault("object numbers", panel(CELLS[::-1, ::-1] * (CELLS > 0), CELLS), [CELLS > 0, CELLS]),
    "too many objects": Fault("too many classes", masks(MANY, cases=1), [MANY > 0]),
    "overlap": Fault(
        "labels",
        overlapping_segments,
        [lambda study: [structure.name for structure in study.structures] == ["liver", "tumour"]],
        {"labels": "liver, tumour"},
    ),
    "no rater names": Fault(
        "no rater names", table("image,mask", ["x.png,a.png", "x.png,b.png"]), [is_anonymous], {"raters": "named"}
    ),
    "missing rater": Fault(
        "missing rater", table("image,mask,rater", ["x.png,a.png,ann", "x.png,b.png,"]), [is_anonymous]
    ),
    "sparse raters": Fault(
        "sparse raters",
        table("image,mask,rater", [f"{n}.png,m{n}.png,r{n}" for n in range(9)]),
        [is_anonymous, lambda study: len(study.raters) == 9],
    ),
    "too many raters": Fault(
        "too many raters",
        table("image,mask,rater", [f"{n // 2}.png,m{n}.png,r{n}" for n in range(258)]),
        [is_anonymous],
    ),
    "organs as raters": Fault(
        "raters never overlap",
        file_for_each_organ,
        [lambda study: len(study.structures) == 3, lambda study: len(study.raters) == 3],
    ),
    "slots": Fault("outlier", panel(square(), square(), square(0), cases=6), [is_anonymous]),
    "patients": Fault(
        "groups",
        folder([f"images/{n}.png" for n in NESTED], [f"masks/{r}/{n}_mask.png" for n in NESTED for r in "ab"]),
        [by_patient],
    ),
    "patients whose scans have dots in their names": Fault(
        "groups",
        folder([f"images/{n}.png" for n in DOTTED], [f"masks/{r}/{n}.png" for n in DOTTED for r in "ab"]),
        [by_patient],
    ),
    "patients in splits": Fault(
        "groups",
        folder(
            [f"{s}/images/{n}.png" for s, n in zip(("train", "train", "val"), NESTED, strict=True)],
            [f"{s}/masks/{n}/{r}.png" for s, n in zip(("train", "train", "val"), NESTED, strict=True) for r in "ab"],
        ),
        [by_patient],
    ),
    "bad pattern": Fault("", patterned, [has_one_rated_case], {"images": "scans/{case", "masks": "outlines/{case}"}),
    "gaps": Fault("unusable image", uneven_series, [has_one_rated_case]),
}


def advice_for(fault, data, options):
    """The texts that `check` prints for this kind of problem. The kind "" is a refusal to list the study."""
    try:
        if fault.kind == "outlier":
            return [rater.explanation for rater in check(data, DataOptions(**options)).audits[0].outliers]
        problems = look(data, fault.model, **options).problems
    except InputError as error:
        return [error.fix] if not fault.kind else []
    return [problem.fix for problem in problems if problem.kind == fault.kind and ADVICE.search(problem.fix)]


def as_options(flags):
    words = shlex.split(flags.replace("--fill-gaps", "--fill_gaps true"))
    return {name.removeprefix("--"): value for name, value in zip(words[::2], words[1::2], strict=True)}


@pytest.fixture(scope="module")
def advised(tmp_path_factory):
    found = {}
    for name, fault in FAULTS.items():
        root = tmp_path_factory.mktemp("study") / "my data"
        root.mkdir()
        data = fault.make(root) or root
        found[name] = data, advice_for(fault, data, fault.options)
    return found


@pytest.mark.parametrize("name", FAULTS)
def test_each_advised_option_reads_the_study_rightly(name, advised, run):
    fault, (data, texts) = FAULTS[name], advised[name]
    for flags, outcome in zip(ADVICE.findall(texts[0]), fault.outcomes, strict=True):
        options = fault.options | as_options(flags)
        inspection = look(data, fault.model, **options)
        study = inspection.study
        assert not inspection.errors and not advice_for(fault, data, options), flags
        if callable(outcome):
            assert outcome(study), flags
        else:
            drawn = load_case(study, study.cases[0]).drawn
            np.testing.assert_array_equal(drawn[study.structures[-1].name][-1], outcome, flags)
            assert "bone" not in drawn or (drawn["bone"][0] == ONE + square(2, 10)).all()
        if not fault.options and not fault.model:
            assert run("check", data, *shlex.split(flags)).exit_code == 0, flags


def test_every_advised_option_in_the_source_has_a_study(advised):
    printed = " ".join(text for _, texts in advised.values() for text in texts)
    source, untried = Path(trustseg.__file__).parent, []
    paths = [path for package in ("study", "raters", "io") for path in (source / package).rglob("*.py")]
    for path in (path for path in paths if "predictions" not in path.parts):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for text in (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings):
            advises = isinstance(text, str) and (ADVICE.search(text) or re.search(r" --[a-z-]+ '?$", text))
            if advises and text not in printed:
                untried.append(f"{path.name}: {text}")
    assert not untried
