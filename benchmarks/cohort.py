"""A cohort's intervals, the order by size error, and the time that `cohort` takes. promises.md has the figures.

    python benchmarks/cohort.py hearts DATA/hearts-outputs val|test|all CHECKER WORK
    python benchmarks/cohort.py commands DATA/hearts-outputs val|test CHECKER WORK [OPTION ...]
    python benchmarks/cohort.py shifted MODEL MANIFEST WORK [OPTION ...]
    python benchmarks/cohort.py evaluated EVALUATION ...
    python benchmarks/cohort.py simulated
    python benchmarks/cohort.py time WORK

The true masks stand in for a reviewer. CHECKER is any checker that `calibrate` has made of the same outputs on val,
such as the WORK/hearts-checker of own_model.py. It gives the list, and nothing is trained here. An EVALUATION is
a folder that `evaluate` wrote, for a model of one structure. The OPTIONs go to `predict`.
"""

import resource
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import PIL.Image
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate
from scipy import stats
from sets import command, command_line, hardware, read_rows, table

from trustseg.io.atomic import write_bytes
from trustseg.metrics.cohort_means import Sizes, mean_size, random_sample
from trustseg.worklist import writing
from trustseg.worklist.folder import Worklist
from trustseg.worklist.maps import outlines_path
from trustseg.worklist.records import ListRecord, save_case

CLASSES = 3
REPEATS = 500
STORED = Path(__file__).parents[1] / "tests" / "stored"


class Hearts(NamedTuple):
    """Each array has a row for each case, with a patient's two in turn. Sizes are in mL, by class."""

    model: np.ndarray
    truth: np.ndarray
    rank: np.ndarray  # in the checker's list
    is_listed: np.ndarray


def volumes(path: Path) -> np.ndarray:
    image = nibabel.load(path)
    voxels = np.bincount(np.asarray(image.dataobj, int).ravel(), minlength=CLASSES + 1)[1:]
    return voxels * np.prod(image.header.get_zooms()) / 1000


def own_width(sizes: np.ndarray) -> float:
    """The width of the interval that these patients' sizes give by themselves."""
    return 2 * stats.t.isf(0.025, sizes.size - 1) * stats.sem(sizes)


def trial(rng: np.random.Generator, given: Hearts, patients: int, drawn: int, by_checker: bool, share: float):
    """Resample a cohort, and review that share of its listed cases. A simulated list is the half with most noisy error.

    Yields for each class whether the intervals hold the truth, the mean's width, and the drawn patients' own.
    """
    cases = (2 * rng.integers(len(given.model) // 2, size=patients)[:, None] + [0, 1]).ravel()
    model, truth, patient = given.model[cases], given.truth[cases], np.arange(patients).repeat(2)
    doubt = (abs(truth - model) / truth).max(1) * rng.lognormal(0, 0.5, cases.size)
    rank = np.argsort(np.argsort(given.rank[cases] + rng.random(cases.size) if by_checker else -doubt))
    listed = given.is_listed[cases].sum() if by_checker else patients
    place = np.where(patient < drawn, patient + 1, 0)
    checked, diastole = (place > 0) | (rank < share * listed), cases % 2 == 0
    larger = model.sum(1).reshape(-1, 2).sum(1).repeat(2) > 2 * np.median(model.sum(1))
    sampled = random_sample(place, checked)
    for own, true in zip(model.T, truth.T, strict=True):
        sizes = Sizes(patient, own, np.where(checked, true, own), checked, sampled, [rank >= listed, rank])
        means = [(mean_size(sizes, patient >= 0), true.mean())]
        means += [(mean_size(sizes, one, ~one), true[one].mean() - true[~one].mean()) for one in (diastole, larger)]
        held = [np.nan if np.isnan(mean.mean) else mean.interval[0] <= at <= mean.interval[1] for mean, at in means]
        yield [*held, np.ptp(means[0][0].interval), own_width(true[place > 0].reshape(-1, 2).mean(1))]


def intervals(given: Hearts) -> None:
    rows = []
    for patients, drawn, by_checker, done in (
        (500, 20, True, "none"),
        (500, 20, True, "half"),
        (500, 20, True, "all"),
        (500, 20, False, "half"),
        (500, 20, False, "all"),
        (100, 10, True, "none"),
    ):
        rng, share = np.random.default_rng(0), {"none": 0, "half": 0.5, "all": 1}[done]
        found = np.array([list(trial(rng, given, patients, drawn, by_checker, share)) for _ in range(REPEATS)])
        *held, width, own = np.nanmean(found, 0).T
        columns = *held, width / own, np.nanmean(found[..., -2] / found[..., -1], 0)
        cells = [", ".join(f"{value:.1%}" for value in column) for column in columns]
        name = done if by_checker else f"{done}, simulated list"
        rows.append([f"{drawn} of {patients}", name, *cells, f"{np.isnan(found).any(2).mean():.0%}"])
    header = ["Spot checks", "Reviewed", "Mean", "Diastole − systole", "Large − small hearts"]
    print(table([*header, "Ratio of the mean widths", "Mean ratio of the widths", "No interval"], rows))


def predict(data: Path, split: str, checker: str, out: Path, *options: str) -> tuple[list[dict], Hearts]:
    """Return the rows of review.csv by name, and the sizes."""
    inputs = data / "manifest.csv", "--split", split, "--predictions", data / "small-unet"
    command("predict", checker, *inputs, "--out", out, *options)
    rows = sorted(read_rows(out / "review.csv"), key=lambda row: row["case"])
    masks = {row["case"]: data / row["mask"] for row in read_rows(data / "manifest.csv")}
    return rows, Hearts(
        model=np.array([volumes(data / "small-unet" / f"{row['case']}.nii.gz") for row in rows]),
        truth=np.array([volumes(masks[row["case"]]) for row in rows]),
        rank=np.array([int(row["rank"]) for row in rows]),
        is_listed=np.array([row["decision"] == "review" for row in rows]),
    )


def hearts(folder: str, split: str, checker: str, work: str) -> None:
    rows, given = predict(Path(folder), split, checker, Path(work) / f"hearts-{split}")
    print(f"The checker lists {given.is_listed.sum()} of {len(rows)} cases.")
    intervals(given)

    errors, first = abs(given.truth - given.model).sum(1), len(rows) // 4
    orders = {
        "Most urgent first": given.rank,
        "Largest size error first": [-float(row["expected_size_error"] or "inf") for row in rows],
        "A perfect order": -errors,
    }
    shares = [[name, f"{errors[np.argsort(keys)[:first]].sum() / errors.sum():.0%}"] for name, keys in orders.items()]
    print(table(["Order", f"Error in the first {first} of {len(rows)}"], shares))


def reviewed(listed: Path, manifest: Path, shift: int = 0) -> tuple[Path, Path, str]:
    """Save the true masks, shifted by so many voxels, over the spot checks' own in a copy of a list. Run `cohort`.

    Returns that copy, the results, and what the command printed.
    """
    masks = {row["case"]: manifest.parent / row["mask"] for row in read_rows(manifest)}
    review, out = shutil.copytree(listed, Path(f"{listed}-{shift}")), Path(f"{listed}-{shift}-results")
    for row in read_rows(review / "review.csv"):
        if row["spot_check"] == "True":
            mask = nibabel.load(masks[row["case"]])
            moved = nibabel.Nifti1Image(np.roll(mask.dataobj, shift, 0), mask.affine, mask.header)
            nibabel.save(moved, review / row["mask"])
    return review, out, subprocess.check_output(command_line("cohort", review, "--out", out), text=True)


def commands(folder: str, split: str, checker: str, work: str, *options: str) -> None:
    """Hold the means of `cohort` against ppi-python's."""
    listed, means = Path(work) / f"commands-{split}", []
    rows, given = predict(Path(folder), split, checker, listed, *options)
    drawn = np.array([row["spot_check"] == "True" for row in rows])[::2]
    _, out, _ = reviewed(listed, Path(folder, "manifest.csv"))
    model, truth = (sizes.reshape(-1, 2, CLASSES).mean(1).T for sizes in (given.model, given.truth))
    for row, own, true in zip(read_rows(out / "cohort.csv"), model, truth, strict=True):
        sizes = true[drawn], own[drawn], own
        theirs = np.r_[ppi_mean_pointestimate(*sizes, lam=1), *ppi_mean_ci(*sizes, alpha=0.05, lam=1)]
        ours = [float(row[key]) for key in ("mean", "low", "high", "population_low", "population_high")]
        means.append([drawn.sum(), row["class"], true.mean(), *ours, *theirs])
    header = ["Patients checked", "Class", "Truth", "Mean", "Low", "High", "Population: low", "High"]
    print(table([*header, "ppi-python: mean", "Low", "High"], means))


def shifted(model: str, manifest: str, work: str, *options: str) -> None:
    """Predict a test split of volumes, and let a reviewer find that the masks lie 4 voxels off, or that they don't."""
    listed, rows = Path(work) / "listed", []
    command("predict", model, manifest, "--split", "test", "--out", listed, *options)
    before = read_rows(listed / "review.csv")
    drawn = [row["decision"] == "accept" for row in before if row["spot_check"] == "True"]
    counts = len(before), sum(row["decision"] == "accept" for row in before), len(drawn), sum(drawn)
    for shift in (4, 0):
        review, out, terminal = reviewed(listed, Path(manifest), shift)
        failed = ["The promise failed" in text for text in (terminal, (out / "report.html").read_text("utf-8"))]
        rows.append(
            [*counts, shift, *failed, sum(row["decision"] == "accept" for row in read_rows(review / "review.csv"))]
        )
    header = ["Cases", "Accepted", "Spot checks", "Accepted of them", "Shift", "Failed: terminal", "Failed: page"]
    print(table([*header, "Still accepted"], rows))


def interval(model: np.ndarray, truth: np.ndarray, drawn: int) -> tuple[float, float]:
    """The interval of patients with one case each, of whom the first `drawn` are checked."""
    patient = np.arange(model.size)
    checked = patient < drawn
    return mean_size(Sizes(patient, model, np.where(checked, truth, model), checked, checked), patient >= 0).interval


def evaluated(*folders: str) -> None:
    """Resample cohorts of 500 from the patients of each evaluation, and check 20 of them."""
    rows = []
    for folder in folders:
        cases, rng = read_rows(Path(folder, "cases.csv")), np.random.default_rng(0)
        patient = np.unique([case["group"] for case in cases], return_inverse=True)[1]
        for column in [name for name in cases[0] if name.startswith("volume_class")] or ["volume"]:
            sizes = np.array([[case[column] or 0, case[f"reference_{column}"] or 0] for case in cases], float)
            by_patient = np.array([sizes[patient == one].mean(0) for one in set(patient)])
            found = []
            for _ in range(REPEATS):
                model, truth = rng.choice(by_patient, 500).T
                low, high = interval(model, truth, 20)
                found.append([low <= truth.mean() <= high, high - low, own_width(truth[:20])])
            held, width, own = np.array(found).T
            shares = held.mean(), width.mean() / own.mean(), np.mean(width / own)
            rows.append([folder, column, len(by_patient), *(f"{share:.1%}" for share in shares)])
    header = ["Evaluation", "Size", "Patients", "The mean holds"]
    print(table([*header, "Ratio of the mean widths", "Mean ratio of the widths"], rows))


def simulated() -> None:
    """Give 500 patients log-normal sizes, and errors in proportion to those. 20 or 50 of them are checked."""
    rng = np.random.default_rng(0)

    def far_off(share: float) -> np.ndarray:
        return np.where(rng.random(500) < share, rng.uniform(0.5, 1, 500), rng.normal(0, 0.03, 500))

    kinds = {
        "Normal": lambda: rng.normal(0, 0.1, 500),
        "Student's t, 3 degrees": lambda: 0.07 * rng.standard_t(3, 500),
        "Log-normal": lambda: (0.05 * rng.lognormal(0, 1, 500)).clip(max=1),
    } | {f"{share:.0%} far off": partial(far_off, share) for share in (0.03, 0.05, 0.1)}
    rows = []
    for drawn, spread in ((20, 0.15), (20, 0.4), (50, 0.4)):
        held = np.zeros(len(kinds))
        for _, (index, errors) in product(range(REPEATS), enumerate(kinds.values())):
            truth = rng.lognormal(0, spread, 500)
            low, high = interval(truth * (1 - errors()), truth, drawn)
            held[index] += low <= truth.mean() <= high
        rows.append([drawn, f"{spread:.0%}", *(f"{count / REPEATS:.0%}" for count in held)])
    print(table(["Spot checks", "Sizes vary by", *kinds], rows))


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
    parts = {part.__name__: part for part in (hearts, commands, shifted, evaluated, simulated)} | {"time": timing}
    parts[sys.argv[1]](*sys.argv[2:])
