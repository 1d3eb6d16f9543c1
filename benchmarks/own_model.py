"""A real nnU-Net's folders, given to the product's own commands as they are. own_model.md has the figures.

    python benchmarks/own_model.py hippocampus/manifest.csv NNUNET WORK val test

NNUNET is the folder that nnunet.py wrote. `val` calibrates, and judges each group by the others. `test` then uses those
checkers. Each runs twice: on the folder, which holds probabilities, and on its masks alone.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy import special
from sets import command, hardware, read_rows, table

from trustseg.metrics import aurc

KINDS = {"probabilities": "", "masks": "{case}.nii.gz"}
REDRAWS = 2000


def rows_of(path: Path) -> dict[str, dict[str, str]]:
    return {row["case"]: row for row in read_rows(path)}


def metrics_of(folder: Path) -> dict:
    return json.loads((folder / "metrics.json").read_text())


def rival_doubts(path: Path) -> tuple[float, float]:
    """Mean entropy, and 1 − soft Dice confidence (arXiv 2402.10665) as a mean over the classes."""
    probability = np.load(path)["probabilities"].astype(float)
    mask = probability.argmax(0)
    pairs = [(own, mask == label) for label, own in enumerate(probability) if label]
    confidence = np.mean([2 * own[marked].sum() / (own.sum() + marked.sum()) for own, marked in pairs])
    return special.entr(probability).sum(0).mean(), 1 - confidence


def gain(risks: np.ndarray, doubts: np.ndarray) -> float:
    """The share of what a perfect order gains in AURC over a random one."""
    random = aurc(risks, np.zeros(len(risks)))
    return (random - aurc(risks, doubts)) / (random - aurc(risks, risks))


def show_orders(cases: dict[str, dict[str, str]], lists: dict[str, Path], predicted: Path) -> None:
    """`cases` hold the true Dice, and `lists` our ranks."""
    risks = np.array([1 - float(row["dice"]) for row in cases.values()])
    orders = {}
    for kind, path in lists.items():
        ranked = rows_of(path)
        orders[f"trustseg, from {kind}"] = np.array([-int(ranked[case]["rank"]) for case in cases])
    rivals = np.array([rival_doubts(predicted / f"{case}.npz") for case in cases]).T
    orders |= dict(zip(("Mean entropy", "Soft Dice confidence"), rivals, strict=True))
    groups = np.array([row["group"] for row in cases.values()])
    members, rng = [np.flatnonzero(groups == group) for group in np.unique(groups)], np.random.default_rng(0)
    draws = [np.concatenate([members[at] for at in own]) for own in rng.choice(len(members), (REDRAWS, len(members)))]
    cells: list[list[object]] = []
    for name, doubts in orders.items():
        low, high = np.quantile([gain(risks[own], doubts[own]) for own in draws], [0.025, 0.975])
        cells.append([name, aurc(risks, doubts), f"{gain(risks, doubts):.0%} ({low:.0%} to {high:.0%})"])
    print(f"\n{len(cases)} cases in {len(members)} groups\n\n{table(['Order', 'AURC', 'Gain'], cells)}", flush=True)


def val(study: Path, nnunet: Path, work: Path) -> None:
    predicted = nnunet / "predicted" / "val"
    for kind, pattern in KINDS.items():
        command("calibrate", predicted / pattern, study, "--out", work / kind)
    results = {kind: work / f"{kind}-by-case" for kind in KINDS}
    print(f"\n## val ({hardware()})")
    lists = {kind: folder / "cases.csv" for kind, folder in results.items()}
    show_orders(rows_of(lists["masks"]), lists, predicted)


def test(study: Path, nnunet: Path, work: Path) -> None:
    predicted = nnunet / "predicted" / "test"
    for kind, pattern in KINDS.items():
        command("evaluate", predicted / pattern, study, "--out", work / f"{kind}-plain")
        checked = work / kind, study, "--predictions", predicted / pattern
        command("predict", *checked, "--split", "test", "--out", work / f"{kind}-review")

    summary = json.loads((nnunet / "summary.json").read_text())
    theirs = {
        Path(case["prediction_file"]).name.removesuffix(".nii.gz"): np.mean(
            [c["Dice"] for c in case["metrics"].values()]
        )
        for case in summary["metric_per_case"]
    }
    cells = [["nnU-Net", f"{summary['foreground_mean']['Dice']:.6f}", "-"]]
    for kind in KINDS:
        cases, dice = rows_of(work / f"{kind}-plain" / "cases.csv"), metrics_of(work / f"{kind}-plain")["dice"]
        furthest = max(abs(float(cases[case]["dice"]) - own) for case, own in theirs.items())
        cells.append([f"trustseg, from {kind}", f"{dice:.6f}", f"{furthest:.0e}"])
    print(f"\n## test ({hardware()})\n\n{table(['Scored by', 'Dice', 'Largest difference in a case'], cells)}")
    show_orders(cases, {kind: work / f"{kind}-review" / "review.csv" for kind in KINDS}, predicted)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (val, test)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("manifest", "nnunet", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        parts[name](arguments.manifest, arguments.nnunet, arguments.work)
