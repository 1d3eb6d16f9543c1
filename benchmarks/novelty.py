"""How well novelty tells corrupted and foreign images from clean ones, and how well its map finds foreign objects.

    python benchmarks/novelty.py images MODEL MANIFEST FOREIGN_IMAGES [--split test]
    python benchmarks/novelty.py map DATA WORK [--minutes 5] [--split test] [--untuned]

For `images`, each image is corrupted at one of the five severities of Hendrycks and Dietterich (2019), in turn.
"""

import argparse
from pathlib import Path

import novelty_map
import numpy as np
from PIL import Image
from sets import table
from sklearn.metrics import roc_auc_score

import trustseg
from trustseg.study.listing.inputs import find_inputs

SEVERITIES = {
    "noise": (0.08, 0.12, 0.18, 0.26, 0.38),
    "contrast": (0.4, 0.3, 0.2, 0.1, 0.05),
    "brightness": (0.1, 0.2, 0.3, 0.4, 0.5),
    "pixelation": (0.6, 0.5, 0.4, 0.3, 0.25),
}
MOST_IMAGES = 250


def corrupt(picture, kind, amount, rng):
    if kind == "pixelation":
        small = picture.resize([round(side * amount) for side in picture.size], Image.Resampling.BOX)
        return np.asarray(small.resize(picture.size, Image.Resampling.BOX))
    values = np.asarray(picture) / 255
    if kind == "noise":
        values = values + rng.normal(0, amount, values.shape)
    elif kind == "contrast":
        values = (values - values.mean((0, 1))) * amount + values.mean((0, 1))
    else:
        values = values + amount
    return (values.clip(0, 1) * 255).round().astype(np.uint8)


def scores(model, arrays):
    results = (model.predict(array) for array in arrays)
    return np.array([(r.novelty, r[r.structures[0]].epistemic.mean(), r.unfamiliar) for r in results])


def pictures(path, split, rng):
    found = find_inputs([path], split)
    return [Image.open(found[index][1].paths[0]).copy() for index in rng.permutation(len(found))[:MOST_IMAGES]]


def images(arguments):
    model, rng = trustseg.load(arguments.model), np.random.default_rng(0)
    own = pictures(arguments.manifest, arguments.split, rng)
    strange = {
        kind: [corrupt(picture, kind, amounts[index % 5], rng) for index, picture in enumerate(own)]
        for kind, amounts in SEVERITIES.items()
    }
    foreign = pictures(arguments.foreign, None, rng)
    strange["another modality"] = [np.asarray(picture.convert(own[0].mode).resize(own[0].size)) for picture in foreign]
    clean = scores(model, map(np.asarray, own))
    rows = [["clean", "", "", clean[:, 2].mean()]]
    for kind, arrays in strange.items():
        both = np.concatenate([clean, scores(model, arrays)])
        is_strange = np.arange(len(both)) >= len(clean)
        areas = [roc_auc_score(is_strange, both[:, column]) for column in (0, 1)]
        rows.append([kind, *areas, both[is_strange, 2].mean()])
    print(table([f"{len(own)} images", "AUROC, novelty", "AUROC, mean epistemic", "flagged"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for command, names in {"images": ("model", "manifest", "foreign"), "map": ("data", "work")}.items():
        own = commands.add_parser(command)
        for name in names:
            own.add_argument(name, type=Path)
        own.add_argument("--split", default="test")
    commands.choices["map"].add_argument("--minutes", type=float, default=5)
    commands.choices["map"].add_argument("--untuned", action="store_true", help="leave the tuning out")
    arguments = parser.parse_args()
    if arguments.command == "images":
        images(arguments)
    else:
        novelty_map.run(arguments.data, arguments.work, arguments.minutes, arguments.split, arguments.untuned)


if __name__ == "__main__":
    main()
