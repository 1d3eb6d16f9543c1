"""trustseg beside nnU-Net and MONAI, on test, after equal minutes of training.

    python benchmarks/peers.py DATA WORK [--sets lidc cells] [--peers nnunet monai] [--only prepare|train|predict]

The peers are installed from PyPI into WORK/peers, and learn the majority masks. Their minutes cover the training loop
alone, while ours, those of results.py, cover the whole command. Only ours starts from a pretrained encoder and may
pick its checkpoint on val. Steps whose results are in WORK are not run again.
"""

import argparse
import json
import subprocess
import venv
from pathlib import Path

import numpy as np
from results import MINUTES, headline
from scipy import special
from sets import READING, hardware, manifest, rated_cases, table

from trustseg import metrics
from trustseg.metrics.undefined import mean_of_defined
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.splits import spread_over_groups
from trustseg.trust.patch_score import patch_score
from trustseg.votes import majority

PACKAGES = ("nnunetv2==2.8.1", "monai==1.6.2")
STEPS = {"prepare": "prepared", "train": "trained.json", "predict": "test.npy"}  # and what each leaves behind
BATCH = {"nnunet": {"lidc": 8, "cells": 2}, "monai": {"lidc": 16, "cells": 4}}  # small, so that a CPU takes many steps
SCORES = ("dice", "soft_dice", "ncc", "aurc")
MOST_VAL = 300


def peers_python(work):
    folder = work / "peers"
    if not (folder / "installed").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin" / "python", "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        (folder / "installed").touch()
    return folder / "bin" / "python"


def export(data, name, path):
    """Images as (N, C, H, W), the majority masks of train and val, and every mask of val and test."""
    study, arrays = inspect(manifest(data, name), DataOptions(**READING[name])).study, {}
    for split in ("train", "val", "test"):
        cases = spread_over_groups(study.split(split))[:MOST_VAL] if split == "val" else study.split(split)
        images, masks = zip(*rated_cases(study, cases), strict=True)
        arrays[f"{split}_images"] = np.stack([image.array for image in images])
        arrays |= {f"{split}_majority": np.stack([majority(own, 2) for own in masks])} if split != "test" else {}
        arrays |= {f"{split}_masks": np.stack(masks)} if split != "train" else {}
    np.savez(path, **arrays)


def case_scores(foreground, masks):
    """The scores of one prediction, and three ways to rank it for review, which neither peer has of its own."""
    probability, mask = np.stack([1 - foreground, foreground]), foreground >= 0.5
    entropy = special.entr(probability).sum(0)
    return {
        "dice": metrics.dice(mask.astype(np.uint8), majority(masks, 2)),
        "soft_dice": metrics.soft_dice(probability, masks),
        "ncc": metrics.ncc(entropy, masks),
        "patch score": patch_score(entropy, [10] * entropy.ndim),
        "mean entropy": entropy.mean(),
        "Dice with its own probability": -2 * foreground[mask].sum() / (foreground.sum() + mask.sum() + 1e-9),
    }


def peer_row(folder, arrays):
    """The review order is the one that does best on val."""
    scored = {}
    for split in ("val", "test"):
        pairs = zip(np.load(folder / f"{split}.npy").astype(np.float32), arrays[f"{split}_masks"], strict=True)
        cases = [case_scores(*pair) for pair in pairs]
        scored[split] = {key: np.array([case[key] for case in cases]) for key in cases[0]}

    def aurc(split, order):
        return metrics.aurc(1 - scored[split]["soft_dice"], scored[split][order])

    order = min((key for key in scored["val"] if key not in SCORES), key=lambda order: aurc("val", order))
    means = [mean_of_defined(scored["test"][key]) for key in SCORES[:3]]
    return [*means, aurc("test", order), order, json.loads((folder / "trained.json").read_text())["steps"]]


def our_row(data, work, name):
    measured = headline(data, work, name)
    (part,) = measured["structures"].values()
    steps = json.loads((work / name / "model" / "model.json").read_text())["provenance"]["steps"]
    return [*(part[key] for key in SCORES[:3]), measured["aurc"], "its own", steps]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=["lidc", "cells"])
    parser.add_argument("--peers", nargs="+", default=list(BATCH), choices=list(BATCH))
    parser.add_argument("--only", choices=list(STEPS))
    arguments = parser.parse_args()
    python = peers_python(arguments.work)
    for name in arguments.sets:
        arrays, rows = arguments.work / f"{name}.npz", []
        if not arrays.exists():
            export(arguments.data, name, arrays)
        for peer in arguments.peers:
            folder = arguments.work / f"{name}-{peer}"
            folder.mkdir(exist_ok=True)
            for step in (step for step in STEPS if arguments.only in (None, step)):
                if not (folder / STEPS[step]).exists():
                    words = Path(__file__).with_name(f"peer_{peer}.py"), step, arrays, folder, MINUTES[name]
                    subprocess.run([python, *map(str, words), str(BATCH[peer][name])], check=True)
            if not arguments.only:
                rows.append([peer, *peer_row(folder, np.load(arrays))])
        if not arguments.only:
            rows.append(["trustseg", *our_row(arguments.data, arguments.work, name)])
            print(table([f"{name}, {hardware()}", *SCORES, "review order", "steps"], rows), flush=True)


if __name__ == "__main__":
    main()
