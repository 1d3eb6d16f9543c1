"""Does the rater audit find planted faults, and how often does it cry wolf?

    python benchmarks/audit.py DATA/cells/manifest.csv
    python benchmarks/audit.py DATA/lidc/manifest.csv --anonymous --seeds 0

The manifest has the columns case, rater and mask, and the masks are two-class pictures. The untouched set is audited
first. Then, for each seed, one rater is corrupted in every case, and two masks each are flipped, shifted and swapped.
"""

import argparse
import csv
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from trustseg.metrics import dice
from trustseg.raters.audit import Auditor

BIAS = 0.3  # the corrupted rater's outlines grow or shrink by this share of the structure's radius
FIRST_SEED = 100  # the audit's thresholds were chosen on lower seeds
SHIFT = 0.08  # of the image's side


def read(manifest):
    cases = defaultdict(dict)
    with manifest.open(newline="") as rows:
        for row in csv.DictReader(rows):
            with Image.open(manifest.parent / row["mask"]) as picture:
                cases[row["case"]][row["rater"]] = (np.asarray(picture) > 0).view(np.uint8)
    return cases


def audit(cases, **options):
    start, auditor = time.process_time(), Auditor(**options)
    for case, masks in cases.items():
        auditor.add(case, "structure", np.stack(list(masks.values())), list(masks))
    return auditor.result().structures[0], 1000 * (time.process_time() - start) / len(cases)


def corrupt(mask, grow):
    margin = BIAS * np.sqrt(mask.sum() / np.pi)
    corrupted = (
        ndimage.distance_transform_edt(1 - mask) <= margin if grow else ndimage.distance_transform_edt(mask) > margin
    )
    return corrupted.view(np.uint8)


def plant(original, seed):
    """A copy of the cases with faults in it, the corrupted rater, and the kind of each (case, rater) that slipped."""
    random = np.random.default_rng(seed)
    cases = {case: dict(masks) for case, masks in original.items()}
    everywhere = sorted(set.intersection(*map(set, cases.values())))
    corrupted, flipper, shifter, swapper = random.choice(everywhere, 4, replace=False).tolist()
    for masks in cases.values():
        masks[corrupted] = corrupt(masks[corrupted], grow=seed % 2 == 0)
    chosen, planted = random.choice(sorted(cases), 6, replace=False).tolist(), {}
    for axis in (0, 1):
        flipped, shifted, swapped, source = chosen[axis], chosen[2 + axis], chosen[4 + axis], chosen[5 - axis]
        mask = original[shifted][shifter]
        cases[flipped][flipper] = np.flip(original[flipped][flipper], axis)
        cases[shifted][shifter] = ndimage.shift(mask, np.eye(2)[axis] * round(SHIFT * mask.shape[axis]), order=0)
        cases[swapped][swapper] = original[source][swapper]
        planted |= {(flipped, flipper): "flipped", (shifted, shifter): "shifted", (swapped, swapper): "other case"}
    return cases, corrupted, planted


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--anonymous", action="store_true")
    arguments = parser.parse_args()
    original = read(arguments.manifest)
    clean, full = audit(original, anonymous=arguments.anonymous)
    _, quick = audit(original, anonymous=arguments.anonymous, quick=True)
    print(f"{len(original)} cases, {sum(map(len, original.values()))} masks: {full:.1f} ms a case, {quick:.1f} quick")
    print(f"Dice {clean.dice:.3f}, alpha {clean.alpha:.3f}, near the structure {clean.alpha_near:.3f}")
    kinds = dict(Counter(error.kind for error in clean.annotation_errors))
    print(f"Untouched: outliers {[r.name for r in clean.outliers]}, annotation errors {kinds}")
    for error in clean.annotation_errors[:10]:
        print(f"  {error.case}, {error.rater}: {error.explanation}")

    position, known = Counter(), {(error.case, error.rater) for error in clean.annotation_errors}
    for seed in range(FIRST_SEED, FIRST_SEED + arguments.seeds):
        cases, corrupted, planted = plant(original, seed)
        result, _ = audit(cases)
        outliers, found = (
            {r.name for r in result.outliers},
            {(s.case, s.rater): s.kind for s in result.annotation_errors},
        )
        position["corrupted raters found"] += corrupted in outliers
        position["other raters newly flagged"] += len(outliers - {corrupted} - {r.name for r in clean.outliers})
        for _, rater in found.keys() - planted.keys() - known:
            position["the corrupted rater's masks flagged" if rater == corrupted else "other masks newly flagged"] += 1
        for (case, rater), kind in planted.items():
            position[f"{kind}: planted"] += 1
            position[f"{kind}: found"] += (case, rater) in found
            position[f"{kind}: named rightly"] += found.get((case, rater)) == kind
            if (case, rater) not in found:
                same = dice(cases[case][rater], original[case][rater])
                print(f"Seed {seed}: missed '{kind}' in {case}, whose Dice with the true mask is {same:.2f}")
    for name, count in sorted(position.items()):
        print(f"{name}: {count}")


if __name__ == "__main__":
    main()
