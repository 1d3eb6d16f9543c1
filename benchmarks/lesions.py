"""Lesion by lesion: whether the promise holds, and what a list costs. lesions.md has the figures.

    python benchmarks/lesions.py promise MODEL MANIFEST [--repeats 1000]
    python benchmarks/lesions.py cost

`promise` takes a model of one class, and fits the trust in its lesions anew, on the val and test patients' maps.
`cost` takes generated maps.
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sets import hardware, table

import trustseg
from trustseg.geometry import Geometry
from trustseg.inference.lesion_list import lesion_views
from trustseg.inference.source import maps_of
from trustseg.metrics.undefined import group_means
from trustseg.study.checks.inspection import inspect
from trustseg.study.loading import load_case
from trustseg.trust.candidates import Candidates, outline_candidates
from trustseg.trust.guarantees import LEVELS, RiskCurve
from trustseg.trust.lesion_marks import Marks
from trustseg.trust.lesions import LesionFit, Listing
from trustseg.trust.maps import Maps
from trustseg.workflows.evaluate.lesions import LesionCase, score_lesions

SHARES = (0.02, 0.05, 0.1, 0.2, 0.3)
FEW = 20  # calibration patients


def marked(model, manifest: Path, split: str) -> list[tuple[str, Marks]]:
    study, cases = inspect(manifest, model.reading, structures=model.source.structures, split=split).study, []
    for case in study.cases:
        loaded = load_case(study, case)
        (maps,) = model.assessor.calibrated(maps_of(model.source, loaded.image)).structures.values()
        cases += [(case.group, Marks.of(maps, masks, 1)) for masks in loaded.panels().values()]
    return cases


def over_splits(cases: list[tuple[str, Marks]], repeats: int) -> None:
    groups = sorted({group for group, marks in cases if marks.marked.any()})
    by_group = [[marks for name, marks in cases if name == group and marks.marked.any()] for group in groups]
    curves = np.array([np.mean([marks.misses for marks in own], 0) for own in by_group])
    lengths = np.array([np.mean([(m.found.ranks >= LEVELS[:, None]).sum(1) for m in own], 0) for own in by_group])
    rng, rows = np.random.default_rng(0), []
    for size in (len(groups) // 2, FEW):
        splits = [np.split(rng.permutation(len(groups)), [size]) for _ in range(repeats)]
        trusts = [LesionFit(RiskCurve.of(curves[own], own.astype(str))) for own, _ in splits]
        for share in SHARES:
            found = [
                [values[others, np.searchsorted(LEVELS, level)].mean() for values in (curves, lengths)]
                for trust, (_, others) in zip(trusts, splits, strict=True)
                if (level := trust.level(share)) is not None
            ]
            cells = ["–"] * 3
            if found:
                missed, listed = np.transpose(found)
                cells = [float(missed.mean()), f"{np.mean(missed > share):.0%}", f"{listed.mean():.2f}"]
            rows.append([size, f"{share:g}", f"{len(found) / repeats:.0%}", *cells])
    print(f"{len(cases)} cases of {len(groups)} patients. The longest list misses {curves[:, 0].mean():.3f}, ", end="")
    print(f"and the shortest {curves[:, -1].mean():.3f}.\n")
    header = ["Calibration patients", "Asked", "Splits with a promise", "Missed", "Splits above it", "Listed a case"]
    print(table(header, rows), "\n")


def on_test(val: list[tuple[str, Marks]], test: list[tuple[str, Marks]]) -> None:
    trust, rows = LesionFit.fit([], val), []
    for share in SHARES:
        cases = [LesionCase("", group, marks, Listing(trust, trust.level(share))) for group, marks in test]
        scores, missed = score_lesions(cases), float(group_means((case.group, case.missed) for case in cases).mean())
        title = f"The list at {share:g}" + ", with no promise" * (trust.level(share) is None)
        figures = scores.mean_chance, scores.share_marked, scores.size_coverage, scores.diameter_coverage
        rows.append([title, scores.listed.sensitivity, scores.listed.false_positives, missed, *figures])
    for title, point in {"The mask": scores.mask, **scores.raters}.items():
        rows.append([title, point.sensitivity, point.false_positives, *[""] * 5])
    print(f"Fitted on {trust.misses.groups} val patients, and scored on {len(test)} test cases.\n")
    header = ["", "Sensitivity", "False positives a case", "Missed", "Mean chance", "Marked"]
    print(table([*header, "Sizes in range", "Diameters in range"], rows))


def promise(options: argparse.Namespace) -> None:
    model = trustseg.load(options.model)
    val, test = (marked(model, options.manifest, split) for split in ("val", "test"))
    over_splits(val + test, options.repeats)
    on_test(val, test)


def generated(shape: tuple[int, ...], count: int) -> Maps:
    """Blurred balls with peaks from 0.05 to 1."""
    rng, probability, side = np.random.default_rng(0), np.zeros((2, *shape), np.float32), 25
    squares = np.sum((np.indices([side] * len(shape)) - side // 2) ** 2, 0)
    for corner in rng.integers(np.subtract(shape, side), size=(count, len(shape))):
        box = probability[1][tuple(slice(start, start + side) for start in corner)]
        np.maximum(box, rng.uniform(0.05, 1) * np.exp(-squares / rng.uniform(4, 30)), out=box)
    np.subtract(1, probability[1], out=probability[0])
    grid, mask = Geometry(shape, (1.0,) * len(shape)), (probability[1] > 0.5).view(np.uint8)
    return Maps(grid, probability, probability[1], None, probability[None, 1:], fixed_mask=mask)


def cost(_: argparse.Namespace) -> None:
    rows = []
    for shape, count in (((300, 512, 512), 10), ((300, 512, 512), 300), ((2048, 2048), 1000)):
        maps = generated(shape, count)

        def listed(maps: Maps = maps) -> int:
            return len(lesion_views(Candidates.of(outline_candidates(maps, 1), maps), LesionFit(), "lesion"))

        started = time.process_time()
        length, seconds = listed(), time.process_time() - started
        tracemalloc.start()
        listed()
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        rows.append(["×".join(map(str, shape[::-1])), count, length, f"{seconds:.1f}", f"{megabytes:.0f}"])
        del maps, listed
    print(table(["Image", "Balls", "Listed", "Processor seconds", "Added memory, MB"], rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    promising = commands.add_parser("promise")
    promising.add_argument("model", type=Path)
    promising.add_argument("manifest", type=Path)
    promising.add_argument("--repeats", type=int, default=1000)
    promising.set_defaults(run=promise)
    commands.add_parser("cost").set_defaults(run=cost)
    options = parser.parse_args()
    options.run(options)
    print(f"\n{hardware()}")


if __name__ == "__main__":
    main()
