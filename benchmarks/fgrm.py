"""FGRM's calibration reward on overconfident backbones, beside temperature scaling and the published recipe.

    python benchmarks/fgrm.py DATA WORK [--sets streets surgery streets-as-published] [--recipes scale fisher direct]

Models and scores are kept in WORK, and a second run does only what is missing.
"""

import argparse
import csv
import itertools
import json
import logging
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import optimize, special
from sets import READING, command, flags, hardware, manifest, rated_cases, table

import trustseg
from trustseg import metrics
from trustseg.inference.source import maps_of
from trustseg.metrics.undefined import mean_of_defined
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.trust.calibration import Calibration, fit_calibration, sample_pixels
from trustseg.tuning.confirmation import Confirmer
from trustseg.votes import winner

PUBLISHED = "streets-as-published"  # the default model, on a val that is cut from a training drive
OVERCONFIDENT = {
    "augmentation": {"flips": [], "transpose": False, "rotation": 0, "zoom": 0, "shift": 0, "intensity": 0},
    "trust": {"calibrate": False},
}
DRIVES = {"0016E5": "train", "0001TP": "val", "0006R0": "val", "Seq05VD": "test"}
ONE_FRAME_IN = 2  # of the training frames
RECIPES = ("scale", "fisher", "direct")
SCORES = ("ECE", "MI", "Dice")


def write_study(data, name, folder):
    """Few training frames, and no video or drive in two splits."""
    source, frames = manifest(data, name), itertools.count()
    with source.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if name != "streets" or row["split"] != "val"]
    for row in rows:
        row |= {column: source.parent.resolve() / row[column] for column in ("image", "mask")}
        if name == "streets":
            row["group"] = row["case"].split("_")[0]
            row["split"] = DRIVES[row["group"]]
    with (folder / "study.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row for row in rows if row["split"] != "train" or next(frames) % ONE_FRAME_IN == 0)
    return folder / "study.csv"


class Runs:
    def __init__(self, data, name, folder):
        folder.mkdir(parents=True, exist_ok=True)
        if name == PUBLISHED:
            name, self.data, options = "streets", manifest(data, "streets"), ["--minutes", 4]
        else:
            (config := folder / "overconfident.json").write_text(json.dumps(OVERCONFIDENT))
            self.data, options = write_study(data, name, folder), ["--minutes", 11.5, "--config", config]
        if not (folder / "model/model.json").exists():
            command("train", self.data, *flags(name), *options, "--out", folder / "model")
        self.folder, self.model = folder, trustseg.load(folder / "model")
        self.study = inspect(self.data, DataOptions(**READING[name])).study

    def once(self, row, measure):
        if not (path := self.folder / f"{row}.json").exists():
            path.write_text(json.dumps(measure(), indent=1))
        return json.loads(path.read_text())

    def maps(self, model, split):
        """The network's own maps of each case, and its one rater's mask."""
        for image, masks in rated_cases(self.study, self.study.split(split)):
            (maps,) = maps_of(model.source, image).structures.values()
            yield maps, masks

    def scores(self, model, calibrations=None):
        """On test, with the model's own calibration, and with each of the others in its place."""
        (own,) = model.assessor.structures.values()
        calibrations = {"own": own.calibration} | (calibrations or {})
        rows = {name: [] for name in calibrations}
        for maps, masks in self.maps(model, "test"):
            for name, calibration in calibrations.items():
                values = calibration.apply(maps.probability)
                confidence = metrics.top_label_ece(values, masks), metrics.confidence_mi(values, masks)
                rows[name].append((*confidence, metrics.dice(winner(values), masks[0])))
        return {name: [mean_of_defined(column) for column in zip(*own, strict=True)] for name, own in rows.items()}

    def backbone(self):
        """The untuned scores, also with two calibrations that are fitted on all of val."""
        rng = np.random.default_rng(0)
        pixels = [sample_pixels(maps.probability, masks, rng) for maps, masks in self.maps(self.model, "val")]
        return self.scores(self.model, {"temperature": temperature(pixels), "trustseg": fit_calibration(pixels)})

    def tuned(self, row):
        """The scores are the tuned model's even if `tune` didn't keep it, to show whether that was right."""
        with mock.patch.object(Confirmer, "confirm", autospec=True, side_effect=Confirmer.confirm) as confirm:
            model = trustseg.tune(self.model, self.data, self.folder / row, recipe=row)
        return model.provenance["tunings"][-1]["confirmation"] | {"test": self.scores(confirm.call_args[0][1])["own"]}

    def results(self, tunings):
        backbone = self.once("backbone", self.backbone)
        rows = [[name, *scores, "", "", ""] for name, scores in backbone.items()]
        for row in tunings:
            found = self.once(row, lambda row=row: self.tuned(row))
            on_val = (f"{found['before'][key]:.3f} to {found['after'][key]:.3f}" for key in ("ece_top", "dice"))
            rows.append([f"tuned, {row}", *found["test"], *on_val, found["outcome"]])
        return table(["", *SCORES, "ECE, held-out val", "Dice, held-out val", "Outcome"], rows)


def temperature(pixels):
    """By likelihood (Guo et al., 2017)."""
    logs = np.log(np.concatenate([case.probability for case in pixels], 1).clip(1e-30))
    votes = np.concatenate([case.votes * case.weights for case in pixels], 1)
    fit = optimize.minimize_scalar(lambda scale: -(votes * special.log_softmax(scale * logs, 0)).sum(), bounds=(0.1, 9))
    return Calibration(float(fit.x))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=["streets", "surgery", PUBLISHED])
    parser.add_argument("--recipes", nargs="*", choices=RECIPES, default=RECIPES)
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    for name in arguments.sets:
        results = Runs(arguments.data, name, arguments.work / name).results(arguments.recipes)
        print(f"\n{name}, {hardware()}", results, sep="\n\n", flush=True)


if __name__ == "__main__":
    main()
