"""How well the novelty map and the epistemic map find foreign objects in street scenes.

python benchmarks/novelty.py DATA WORK [--minutes 4] [--split test] [--untuned]
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter
from sets import command, flags, hardware, manifest, table
from skimage import data as photos
from sklearn.datasets import load_sample_image

import trustseg
from trustseg.inference.corruption_response import stress
from trustseg.inference.source import maps_of
from trustseg.io.read import from_array
from trustseg.metrics import anomaly_scores
from trustseg.study.listing.inputs import find_inputs

SCENES = 40
ANOMALY = 2  # in RoadAnomaly's masks


def streets(data, split):
    found = find_inputs([manifest(data, "streets")], split)
    return [Image.open(found[at * len(found) // SCENES][1].paths[0]).convert("RGB") for at in range(SCENES)]


def other_camera(picture, rng):
    side = rng.uniform(0.55, 1)
    corner = np.multiply(picture.size, rng.uniform(0, 1 - side, 2))
    picture = picture.resize(picture.size, box=(*corner, *(corner + np.multiply(picture.size, side))))
    values = (np.asarray(picture) / 255) ** rng.uniform(0.55, 1) * rng.uniform(0.85, 1.15, 3)
    picture = ImageEnhance.Color(Image.fromarray(np.uint8(255 * values.clip(0, 1)))).enhance(rng.uniform(1, 2.5))
    return picture.filter(ImageFilter.UnsharpMask(1, int(rng.integers(200)), 0))


def with_pasted_photo(picture, photo, rng):
    """A roundish piece of the photo, 50 to 150 pixels wide, with its colours toned down. Also where."""
    side, cut = int(rng.integers(50, 150)), int(min(photo.shape[:2]) * rng.uniform(0.5, 0.9))
    top, left = ((length - cut) // 2 for length in photo.shape[:2])
    piece = Image.fromarray(photo[top : top + cut, left : left + cut]).convert("RGB").resize((side, side))
    piece = ImageEnhance.Brightness(ImageEnhance.Color(piece).enhance(rng.uniform(0.2, 1))).enhance(rng.uniform(0.5, 1))
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    edge = 0.78 + sum(0.07 * np.sin(waves * np.arctan2(y, x) + rng.uniform(0, 7)) for waves in (2, 3, 5))
    shape, corner = Image.fromarray(np.hypot(y, x) < edge), tuple(rng.integers(np.subtract(picture.size, side)))
    picture, mask = picture.copy(), Image.new("1", picture.size)
    picture.paste(piece, corner, shape)
    mask.paste(shape, corner)
    return np.asarray(picture), np.asarray(mask, np.uint8) > 0


def object_sets(data, test):
    """Images with the masks of their foreign objects."""
    rng, val = np.random.default_rng(0), streets(data, "val")
    foreign = [photos.chelsea(), photos.coffee(), photos.astronaut(), photos.coins(), load_sample_image("flower.jpg")]
    scenes = {"val, pasted": val, "val, pasted, other camera": [other_camera(picture, rng) for picture in val]}
    sets = {
        name: [with_pasted_photo(picture, foreign[at % len(foreign)], rng) for at, picture in enumerate(own)]
        for name, own in scenes.items()
    }
    for path in sorted((data / "anomalies/images").iterdir()) if test else ():
        mask = np.asarray(Image.open(data / f"anomalies/masks/{path.stem}.png")) == ANOMALY
        sets.setdefault("anomalies", []).append((np.asarray(Image.open(path).convert("RGB")), mask))
    return sets


def maps(model, array):
    (own,) = maps_of(model.source, from_array(array, 2, 3)).structures.values()
    return own


def run(data, work, minutes, split, untuned):
    """Trains and tunes, unless `work` holds the models already."""
    study, folders = manifest(data, "streets"), {"trained": work / "trained", "tuned": work / "tuned"}
    if not (folders["trained"] / "model.json").exists():
        command("train", study, *flags("streets"), "--minutes", minutes, "--out", folders["trained"])
    if untuned:
        del folders["tuned"]
    elif not (folders["tuned"] / "model.json").exists():
        command("tune", folders["trained"], study, "--reward", "ood", "--out", folders["tuned"])
    sets, clean = object_sets(data, split == "test"), [np.asarray(picture) for picture in streets(data, split)]
    objects, others = [], []
    for stage, folder in folders.items():
        model = trustseg.load(folder)
        for name, pairs in sets.items():
            found, masks = [maps(model, image) for image, _ in pairs], [mask[::2, ::2] for _, mask in pairs]
            kinds = ([getattr(own, kind)[::2, ::2] for own in found] for kind in ("novelty", "epistemic"))
            objects.append([name, stage, *(score for kind in kinds for score in anomaly_scores(kind, masks))])

        def epistemic(array, model=model):
            return maps(model, array.transpose(1, 2, 0)).epistemic

        stressed = [stress(epistemic, image.transpose(2, 0, 1), at) for at, image in enumerate(clean[::2])]
        glow = np.array([maps(model, image).novelty for image in clean])
        ratios = (np.mean([own[key] for own in stressed]) for key in ("pr", "br"))
        others.append([stage, float(np.median(glow)), np.mean(glow > 0.5), *ratios])
    print(table(["", "", "novelty AUROC", "AP", "epistemic AUROC", "AP"], sorted(objects, key=lambda row: row[0])))
    print(table([f"clean {split} images", "median novelty", "share above 0.5", "PR", "BR"], others))
    print(hardware())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--minutes", type=float, default=4)
    parser.add_argument("--split", default="test")
    parser.add_argument("--untuned", action="store_true", help="leave the tuning out")
    run(**vars(parser.parse_args()))
