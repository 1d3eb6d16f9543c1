"""Does `predict` find the masks that a pipeline broke? own_model.md has the figures.

    python benchmarks/broken_masks.py hearts-outputs/manifest.csv hearts-outputs/small-unet CHECKER WORK

CHECKER is what `trustseg calibrate` made of those outputs and that manifest. Each round breaks another fifth of the
split's masks, so that five rounds break each once. Last come the rounds with faults that no reason names.
Rounds that WORK already holds are kept.
"""

import argparse
import csv
import itertools
from pathlib import Path

import nibabel
import numpy as np
from breakages import NAMED, OTHERS, broken, cut_box
from sets import command, read_rows, table

from trustseg.metrics import dice

PARTS = 5
TARGET = 0.7  # a higher target accepts no case that this one refuses
GENERAL = "far more than usual"


def write_batch(
    cases: list[dict[str, str]], kinds: dict[str, str], root: Path, outputs: Path, folder: Path
) -> dict[str, float]:
    """Write a manifest and the outputs, broken as `kinds` says. Returns each mask's true Dice."""
    (folder / "outputs").mkdir(parents=True, exist_ok=True)
    rng, rows, scores = np.random.default_rng(0), [("case", "group", "image")], {}
    for case in cases:
        name, image = case["case"], (root / case["image"]).resolve()
        stored = nibabel.load(outputs / f"{name}.nii.gz")
        mask, affine = np.asarray(stored.dataobj), stored.affine
        truth = np.asarray(nibabel.load(root / case["mask"]).dataobj)
        if kinds.get(name) == "cut":
            box = cut_box(mask, rng)
            cropped, image = nibabel.load(image).slicer[box], (folder / f"{name}.nii.gz").resolve()
            nibabel.save(cropped, image)
            mask, truth, affine = mask[box], truth[box], cropped.affine
        elif name in kinds:
            other = rng.choice([one["case"] for one in cases if one["group"] != case["group"]])
            mask = broken(kinds[name], mask, np.asarray(nibabel.load(outputs / f"{other}.nii.gz").dataobj), rng)
        nibabel.save(nibabel.Nifti1Image(mask, affine), folder / "outputs" / f"{name}.nii.gz")
        rows.append((name, case["group"], str(image)))
        scores[name] = dice(mask, truth)
    with (folder / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return scores


def summary(title: str, rows: list[dict]) -> list[object]:
    def share(key: str) -> str:
        return f"{sum(row[key] for row in rows)} of {len(rows)}"

    right = share("right") if all(row["kind"] in NAMED for row in rows) else "–"
    mean = float(np.mean([row["dice"] for row in rows]))
    return [title, mean, share("accepted"), share("first"), share("flagged"), right]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("manifest", "outputs", "checker", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--rounds", type=int, default=PARTS)
    parser.add_argument("--other-rounds", type=int, default=2)
    options = parser.parse_args()
    cases = [row for row in read_rows(options.manifest) if row["split"] == options.split]
    order = np.random.default_rng(0).permutation([case["case"] for case in cases]).tolist()
    results = []
    for title, ways, rounds in (("named", NAMED, options.rounds), ("other", OTHERS, options.other_rounds)):
        turns = itertools.cycle(ways)
        for number in range(rounds):
            kinds, folder = dict(zip(order[number::PARTS], turns, strict=False)), options.work / f"{title}-{number}"
            scores = write_batch(cases, kinds, options.manifest.parent, options.outputs, folder)
            words = "--predictions", folder / "outputs", "--min-dice", TARGET, "--out", folder / "review"
            if not (folder / "review" / "review.csv").exists():
                command("predict", options.checker, folder / "manifest.csv", *words)
            for rank, row in enumerate(read_rows(folder / "review" / "review.csv"), start=1):
                kind = kinds.get(row["case"], "sound")
                result = {"kind": kind, "dice": scores[row["case"]], "accepted": row["decision"] == "accept"}
                result["first"] = rank <= len(cases) / 4
                result["flagged"] = any(words in row["reason"] for words in (*NAMED.values(), GENERAL))
                result["right"] = kind in NAMED and NAMED[kind] in row["reason"]
                results.append(result)
    groups = {"sound": ["sound"], "all named faults": NAMED} | {kind: [kind] for kind in NAMED}
    groups |= {"all other faults": OTHERS} | {kind: [kind] for kind in OTHERS}
    chosen = {title: [row for row in results if row["kind"] in kinds] for title, kinds in groups.items()}
    header = ["Masks", "True Dice", "Accepted", "In the first quarter", "Given a fault", "Reason right"]
    print(table(header, [summary(title, rows) for title, rows in chosen.items() if rows]))


if __name__ == "__main__":
    main()
