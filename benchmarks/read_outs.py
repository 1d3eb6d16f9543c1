"""Other ways to read a trained model's heads, on val: how much of a score is due to the read-out.

    python benchmarks/read_outs.py MODEL MANIFEST

For a model of one structure with two classes.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from scipy.special import expit, logit
from sets import predicted, table

from trustseg import metrics
from trustseg.arrays import bounding_box
from trustseg.store.model_folder import load_torch_model
from trustseg.study.checks.inspection import inspect
from trustseg.study.loading import load_case
from trustseg.trust.self_check import self_check


def probabilities(maps, box):
    own, heads = maps.probability[1][box].clip(1e-6, 1 - 1e-6), maps.heads[:, 0, *box]
    return {
        "the default": own,
        "sharpened": expit(1.3 * logit(own)),
        "shifted towards the background": expit(logit(own) - 0.3),
        "shifted towards the foreground": expit(logit(own) + 0.3),
        "the share of heads above 0.5": (heads > 0.5).mean(0),
    }


def disagreements(maps):
    own, heads = maps.probability[1], np.sort(maps.heads[:, 0], 0)
    return {
        "the default": maps.aleatoric,
        "p (1 − p)": own * (1 - own),
        "the mean difference between heads": np.tensordot(2 * np.arange(len(heads)) - len(heads) + 1, heads, 1),
    }


def samplers(maps, box, rng):
    heads = maps.heads[:, 0, *box]

    def levels(count, width=1.0, noise=0.0):
        """Whether a head marks anything is decided as by default. `width` narrows the levels of those that do."""
        own = heads[np.arange(count) % len(heads)]
        level = ((np.arange(count) // len(heads) + rng.random(count)) / -(-count // len(heads)))[:, None, None]
        level, peak = 0.05 + 0.9 * level, own.max((1, 2), keepdims=True)
        if noise:
            field = ndimage.gaussian_filter(rng.normal(size=own.shape), (0, 3, 3))
            own = expit(logit(own.clip(1e-6, 1 - 1e-6)) + noise * field / field.std())
        return (own > peak / 2 + width * (level - peak / 2)) & (level < peak)

    return {
        "the default": levels,
        "half the range of levels": lambda count: levels(count, width=0.5),
        "one level": lambda count: levels(count, width=0),
        "half the range, with smooth noise": lambda count: levels(count, width=0.5, noise=0.7),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("manifest", type=Path)
    arguments = parser.parse_args()
    model = load_torch_model(arguments.model, torch.device("cpu"))
    study = inspect(arguments.manifest, model.source.plan.data, split="val").study
    scores, orders, rng = defaultdict(list), defaultdict(list), np.random.default_rng(0)
    for case in study.cases:
        loaded = load_case(study, case)
        prediction, maps = predicted(model, loaded.image)
        (masks,) = loaded.drawn.values()
        box = bounding_box(masks.any(0) | (maps.heads[:, 0].max(0) > 0.02)) or (slice(1), slice(1))
        near = masks[:, *box]
        for label, own in probabilities(maps, box).items():
            scores["soft Dice", label].append(metrics.soft_dice(np.stack([1 - own, own]), near))
        for label, own in disagreements(maps).items():
            scores["NCC", label].append(metrics.ncc(own, masks))
        for label, draw in samplers(maps, box, rng).items():
            scores["GED", label].append(metrics.ged(draw(50), near))
            scores["HM-IoU", label].append(metrics.hm_iou(draw(16), near))
        orders["the default"].append(prediction.urgency)
        orders["expected Dice alone"].append(-prediction.expected_dice)
        orders["the prediction's own Dice, uncorrected"].append(-self_check(maps).signs["soft"].own_dice)
        orders["the patch score"].append(prediction.patch_score)
    risks = 1 - np.array(scores["soft Dice", "the default"])
    rows = [[*key, float(np.nanmean(values))] for key, values in sorted(scores.items(), key=lambda item: item[0][0])]
    rows += [["AURC", label, metrics.aurc(risks, order)] for label, order in orders.items()]
    print(table(["score", "read-out", f"{len(risks)} val cases"], rows))


if __name__ == "__main__":
    main()
