"""The outputs of a simulated other model, for the studies of `studies.write_study`."""

import json
import subprocess
import sys

import nibabel
import numpy as np
from PIL import Image
from scipy import ndimage, special
from studies import REACH, read_rows, save

_PROGRAM = """
import json, sys
from trustseg.cli.commands import app
from trustseg.workflows.evaluate import results
results.summarise = lambda records, whole=results.summarise: whole(records, repeats=2)
for words in json.loads(sys.argv[1]):
    assert not app(words, standalone_mode=False)
assert "torch" not in sys.modules
"""


def run_without_torch(*commands):
    subprocess.run([sys.executable, "-c", _PROGRAM, json.dumps(commands, default=str)], check=True)


def two_structures(inside, number):
    depths = {"ball": 0, "core": 2.5}
    return {(rater, name): inside + REACH[rater] / 3 > depth for rater in REACH for name, depth in depths.items()}


def three_classes(inside, number):
    return {("anna", "ball"): (inside > 0).astype(np.uint8) + (inside > 2.5)}


def pixels(path):
    return np.asarray(nibabel.load(path).dataobj if path.name.endswith(".nii.gz") else Image.open(path))


def chance(image, level=125):
    """That a pixel lies inside the ball, or with a higher `level` inside its core."""
    return special.expit((ndimage.gaussian_filter(image.astype(np.float32), 0.6) - level) / 8)


def write_outputs(study, folder, bare=False, several=False, classes=2, level=125, name="{case}"):
    """A file for each case, or with `several` for each structure of `two_structures`."""
    for case, file in {row["case"]: study.parent / row["image"] for row in read_rows(study)}.items():
        ball, core = chance(pixels(file), level), chance(pixels(file), 178)
        for place, inside in {"ball": ball, "core": core}.items() if several else [("", ball)]:
            probability = np.stack([1 - ball, ball - core, core] if classes == 3 else [1 - inside, inside])
            path = folder / place / name.format(case=case)
            path.parent.mkdir(parents=True, exist_ok=True)
            if bare:
                affine = nibabel.load(file).affine if file.suffix == ".gz" else None
                save(path.with_name(path.name + "".join(file.suffixes)), probability.argmax(0).astype(np.uint8), affine)
            else:
                np.save(path.with_name(f"{path.name}.npy"), probability)
    return folder
