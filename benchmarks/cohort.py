"""A cohort's intervals, the order by size error, and the time that `cohort` takes. promises.md has the figures.

    python benchmarks/cohort.py intervals DATA/hearts-outputs test|val|all [REVIEW_CSV]
    python benchmarks/cohort.py order DATA/hearts-outputs test CHECKER WORK
    python benchmarks/cohort.py time WORK

The true masks stand in for a reviewer. CHECKER is what `calibrate` makes of the same outputs on val.
"""

import resource
import shutil
import sys
import time
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
from scipy import stats
from sets import command, hardware, read_rows, table

from trustseg.io.atomic import write_bytes
from trustseg.metrics.cohort_means import Sizes, mean_size, random_sample
from trustseg.worklist import writing
from trustseg.worklist.folder import Worklist
from trustseg.worklist.maps import outlines_path
from trustseg.worklist.records import ListRecord, save_case

CLASSES = 3
REPEATS = 500
STORED = Path(__file__).parents[1] / "tests" / "stored"


def volumes(path: Path) -> np.ndarray:
    image = nibabel.load(path)
    voxels = np.bincount(np.asarray(image.dataobj, int).ravel(), minlength=CLASSES + 1)[1:]
    return voxels * np.prod(image.header.get_zooms()) / 1000


def hearts(folder: Path, split: str) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the cases, with each patient's two in turn, and the model's and the true mL of each class."""
    rows = sorted(
        (row for row in read_rows(folder / "manifest.csv") if split in ("all", row["split"])), key=lambda r: r["case"]
    )
    model = [volumes(folder / "small-unet" / f"{row['case']}.nii.gz") for row in rows]
    return [row["case"] for row in rows], np.array(model), np.array([volumes(folder / row["mask"]) for row in rows])


def trial(rng: np.random.Generator, given: tuple[np.ndarray, ...], patients: int, drawn: int, share: float):
    """Resample a cohort, and review that share of its listed half.

    Yields for each class whether the intervals hold the truth, and the mean's width beside the drawn patients' own.
    """
    model, truth, expected = given
    cases = (2 * rng.integers(len(model) // 2, size=patients)[:, None] + [0, 1]).ravel()
    model, truth, patient = model[cases], truth[cases], np.arange(patients).repeat(2)
    doubt = (abs(truth - model) / truth).max(1) * rng.lognormal(0, 0.5, cases.size)
    rank, place = np.argsort(np.argsort(-doubt)), np.where(patient < drawn, patient + 1, 0)
    checked, diastole = (place > 0) | (rank < share * patients), cases % 2 == 0
    larger = model.sum(1).reshape(-1, 2).sum(1).repeat(2) > 2 * np.median(model.sum(1))
    sampled = random_sample(place, checked)
    for own, true in zip(model.T, truth.T, strict=True):
        sizes = Sizes(patient, own, np.where(checked, true, own), checked, sampled, [rank >= patients, rank])
        sizes = replace(sizes, expected_error=expected[cases])
        means = [(mean_size(sizes, patient >= 0), true.mean())]
        means += [(mean_size(sizes, one, ~one), true[one].mean() - true[~one].mean()) for one in (diastole, larger)]
        held = [np.nan if np.isnan(mean.mean) else mean.interval[0] <= at <= mean.interval[1] for mean, at in means]
        alone = 2 * stats.t.isf(0.025, drawn - 1) * true[place > 0].reshape(-1, 2).mean(1).std(ddof=1) / drawn**0.5
        yield [*held, np.ptp(means[0][0].interval) / alone]


def intervals(folder: str, split: str, listed: str = "") -> None:
    """`listed` is the review.csv of `order`, which has the errors that a second reader expects."""
    names, model, truth = hearts(Path(folder), split)
    errors = {row["case"]: row["expected_size_error"] for row in read_rows(Path(listed))} if listed else {}
    given = model, truth, np.array([float(errors.get(name) or "nan") for name in names])
    rows = []
    for patients, drawn in ((500, 20), (100, 10)):
        for reviewed, share in (("none", 0), ("half", 0.5), ("all", 1)):
            rng = np.random.default_rng(0)
            found = np.array([list(trial(rng, given, patients, drawn, share)) for _ in range(REPEATS)])
            cells = [", ".join(f"{value:.1%}" for value in column) for column in np.nanmean(found, 0).T]
            rows.append([f"{drawn} of {patients}", reviewed, *cells, f"{np.isnan(found).any(2).mean():.0%}"])
    header = ["Spot checks", "Reviewed", "Mean", "Diastole − systole", "Large − small hearts", "Width", "No interval"]
    print(table(header, rows))


def order(folder: str, split: str, checker: str, work: str) -> None:
    data, out = Path(folder), Path(work) / f"order-{split}"
    command(
        "predict", checker, data / "manifest.csv", "--split", split, "--predictions", data / "small-unet", "--out", out
    )
    names, model, truth = hearts(data, split)
    errors = dict(zip(names, abs(truth - model).sum(1), strict=True))
    rows = read_rows(out / "review.csv")
    orders = {
        "Most urgent first": rows,
        "Largest size error first": sorted(rows, key=lambda row: -float(row["expected_size_error"] or "inf")),
        "A perfect order": sorted(rows, key=lambda row: -errors[row["case"]]),
    }
    first = len(rows) // 4
    shares = {
        name: sum(errors[row["case"]] for row in own[:first]) / sum(errors.values()) for name, own in orders.items()
    }
    print(table(["Order", f"Error in the first {first} of {len(rows)}"], [[k, f"{v:.0%}"] for k, v in shares.items()]))


def many_cases(work: Path, count: int) -> Path:
    """Fill a predict folder with copies of a stored 32 × 32 case. A tenth were corrected in another program."""
    shutil.copytree(STORED / "study-1", work / "study-1", dirs_exist_ok=True)
    source = Worklist(shutil.copytree(STORED / "predict-2", work / "source", dirs_exist_ok=True))
    case, out, records = source.cases()["c06"], work / str(count), []
    mask, outlines = (path.read_bytes() for path in (source.path / "c06/mask.png", outlines_path(source.path, "c06")))
    with writing.writing_to(out, ()) as output:
        for name in (f"case-{number}" for number in range(count)):
            write_bytes(out / name / "mask.png", mask)
            outlines_path(out, name).write_bytes(outlines)
            copy = replace(case, row=replace(case.row, case=name), files={f"{name}/mask.png": len(mask)})
            records.append(save_case(out, copy))
        writing.write_lists(output, records, ListRecord())
    corrected = PIL.Image.open(source.path / "c06/mask.png")
    corrected.putpixel((0, 0), 1)
    for record in sorted(Worklist(out).cases().values(), key=lambda case: not case.row.spot_check)[: count // 10]:
        corrected.save(out / record.name / "mask.png")
    return out


def timing(work: str) -> None:
    rows = []
    for count in (500, 5000):
        folder, cells = many_cases(Path(work), count), []
        for _ in range(2):
            before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
            command("cohort", folder, "--out", Path(work) / f"results-{count}")
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            cells += [f"{sum(after[:2]) - sum(before[:2]):.1f}", f"{time.monotonic() - started:.1f}"]
        rows.append([count, *cells])
    print(hardware(), table(["Cases", "CPU seconds", "Wall", "Again: CPU seconds", "Wall"], rows), sep="\n")


if __name__ == "__main__":
    {"intervals": intervals, "order": order, "time": timing}[sys.argv[1]](*sys.argv[2:])
