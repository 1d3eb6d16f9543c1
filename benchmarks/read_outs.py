"""Ideas for lung nodules, scored on val: other read-outs of one model, and other ways to train.

python benchmarks/read_outs.py DATA --model MODEL
python benchmarks/read_outs.py DATA --training
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from fitting import Bench
from sets import rated_cases, table

import trustseg
from trustseg.arrays import with_background
from trustseg.inference.source import with_maps
from trustseg.metrics import dice, ged, hm_iou, ncc, soft_dice
from trustseg.metrics.ranking import aurc
from trustseg.trust import presence
from trustseg.trust.calibration import Calibration
from trustseg.trust.quality_features import quality_features
from trustseg.trust.sampling import draw_outlines
from trustseg.trust.settings import Request
from trustseg.votes import majority

SCORES = ["Soft Dice, nested", "Soft Dice, probability", "Dice", "NCC", "GED", "HM-IoU"]
VARIED = {"zoom": 0.2, "shift": 0.06, "intensity": 0.25}
TRAININGS = {
    "Turns, flips and zoom": {"augmentation": {"zoom": 0.15, "shift": 0, "intensity": 0}},
    "Also shifts and changes of intensity": {"augmentation": VARIED},
    "Those, and ten times the weight decay": {"augmentation": VARIED, "training": {"weight_decay": 0.5}},
}


def with_constants(maps, **constants):
    with mock.patch.multiple(presence, **constants):
        return presence.by_presence(maps)


def by_peak(maps):
    peaks = maps.heads.max((-2, -1), keepdims=True)
    return presence.by_presence(replace(maps, presence=np.broadcast_to(peaks, maps.heads.shape)))


def centre_only(maps):
    centre = np.zeros(maps.grid.shape, np.float32)
    centre[tuple(slice(side // 4, -(side // 4)) for side in centre.shape)] = 1
    cut = {"heads": maps.heads * centre, "aleatoric": maps.aleatoric * centre}
    return presence.by_presence(replace(maps, probability=with_background(maps.probability[1:] * centre), **cut))


def disagreement(maps, of):
    maps = presence.by_presence(maps)
    return replace(maps, aleatoric=of(maps))


READ_OUTS = {
    "The default": presence.by_presence,
    "Without presence": lambda maps: maps,
    "Each head's peak in place of learned presence": by_peak,
    "Nothing outside the middle half of each side": centre_only,
    "Edges at 0.3 of the peak": partial(with_constants, _EDGE=0.3),
    "Edges at 0.5 of the peak": partial(with_constants, _EDGE=0.5),
    "Samples with edges as soft as the heads'": partial(with_constants, _STEEPNESS=1.0),
    "Samples with edges twice as steep as the default's": partial(with_constants, _STEEPNESS=4.0),
    "p (1 − p) as the disagreement": partial(disagreement, of=lambda maps: maps.probability.prod(0)),
    "The spread of the heads as the disagreement": partial(disagreement, of=lambda maps: maps.heads[:, 0].std(0)),
}


def scores(maps, masks):
    samples = [np.stack(list(draw_outlines(maps, count))) for count in (50, 16)]
    soft = [soft_dice(shares, masks) for shares in (maps.nested_shares, maps.probability)]
    others = [ncc(maps.aleatoric, masks), ged(samples[0], masks), hm_iou(samples[1], masks)]
    return [*soft, dice(maps.mask, majority(masks, 2)), *others]


def on_val(study, source, calibration, read_outs):
    rows = []
    for (_, masks), case in with_maps(source, rated_cases(study, study.split("val")), lambda pair: pair[0]):
        (maps,) = case.structures.values()
        maps = calibration.calibrated(maps)
        rows.append([scores(read_out(maps), masks) for read_out in read_outs])
    return np.nanmean(rows, 0).tolist()


def orders(study, model):
    """For each way to order the cases, its AURC on the nested outlines and on the probability."""
    risks, urgencies = [], []
    for (image, masks), case in with_maps(model.source, rated_cases(study, study.split("val")), lambda pair: pair[0]):
        prediction = model.assess(image, case, Request())
        (maps,), (fitted,) = prediction.maps.values(), model.assessor.structures.values()
        signs = quality_features(maps).dice_features
        risks.append([1 - soft_dice(shares, masks) for shares in (maps.nested_shares, maps.probability)])
        urgencies.append(
            {
                "The default": prediction.urgency,
                "Expected Dice alone, without the alarms": -fitted.estimator.estimate(signs["soft"]),
                "That, without its regression": -signs["soft"].sampled_dice,
                "The mean of that and the mask's own Dice": -signs["soft"].sampled_dice - signs["mask"].sampled_dice,
                "The patch score": prediction.patch_score,
            }
        )
    return [
        [name, *(aurc(risk, [case[name] for case in urgencies]) for risk in np.transpose(risks))]
        for name in urgencies[0]
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--training", action="store_true", help="20 epochs on a sixth of the training patients")
    arguments = parser.parse_args()
    bench = Bench(arguments.data, "lidc")
    if arguments.model:
        model = trustseg.load(arguments.model)
        (fitted,) = model.assessor.structures.values()
        rows = on_val(bench.study, model.source, fitted.calibration, READ_OUTS.values())
        print(table(["", *SCORES], [[name, *row] for name, row in zip(READ_OUTS, rows, strict=True)]))
        print(table(["", "AURC, nested", "AURC, probability"], orders(bench.study, model)))
    if arguments.training:
        groups = set(sorted({case.group for case in bench.roles.train})[::6])
        bench.roles = replace(bench.roles, train=[case for case in bench.roles.train if case.group in groups])
        for name, settings in TRAININGS.items():
            state = bench.train(settings | {"training": {"epochs": 20} | settings.get("training", {})})
            (row,) = on_val(bench.study, state.source.frozen(), Calibration(), [presence.by_presence])
            print(table(["", *SCORES, "Steps"], [[name, *row, state.position.step]]), flush=True)


if __name__ == "__main__":
    main()
