"""What each of the default's choices is worth, on val, at equal training time.

    python benchmarks/ablation.py DATA WORK [--sets lidc cells fundus] [--seconds 60]

Each row changes one thing. Only the training loop is timed, so reading the data costs no row anything.
Rows already in WORK/ablation.json are kept.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from fitting import Bench
from sets import hardware, table
from torch.optim.swa_utils import AveragedModel

from trustseg.errors import InputError
from trustseg.methods import method_for
from trustseg.metrics.summary import summarise
from trustseg.plan.config import combine
from trustseg.plan.presets import PRESETS
from trustseg.study.splits import spread_over_groups
from trustseg.trust.calibration import Calibration
from trustseg.trust.settings import Request
from trustseg.workflows.evaluate.scoring import score_cases

SCORES = ["soft_dice", "ncc", "ged", "hm_iou", "ece_near", "aurc", "aurc_patch_score"]
MOST_SCORED = 150
SECONDS_TO_FINISH = 4


def variants(name, plan):
    """The settings of each row that applies to this plan."""
    paper = PRESETS["paper-lidc" if name == "lidc" else "paper-riga"]
    rows = {
        "default": {},
        "paper's loss, fusion and sampling": {"method": paper["method"]},
        "no Dice term": {"method": {"dice_weight": 0}},
        "heads at the common learning rate": {"training": {"head_rate": 1}},
        "no pre-training": {"network": {"pretrained": False}},
        "one level fewer": {"network": {"widths": plan.network.widths[:-1]}},
    }
    if name == "lidc":  # cells has named raters, and fundus lists its vote levels in order of size
        rows["anonymous masks as listed"] = {"training": {"slots": "as-listed"}}
    if plan.input.position:
        rows["no position channels"] = {"input": {"position": False}}
    if plan.augmentation.intensity:
        rows["only flips as augmentation"] = {
            "augmentation": paper["augmentation"] | {"flips": plan.augmentation.flips}
        }
    return rows | {"paper's recipe, random start": combine(paper, {"network": {"pretrained": False}})}


def read_outs(model, averaged):
    """Other ways to use the same training run."""
    source, trust = model.source, model.trust
    raw = {name: replace(part, calibration=Calibration()) for name, part in trust.structures.items()}
    plan = source.plan.model_copy(update={"method": source.plan.method.model_copy(update={"sampling": "dirichlet"})})
    drawing = replace(source, plan=plan, method=method_for(plan, source.tasks))
    return {
        "no calibration": (replace(model, trust=replace(trust, structures=raw)), Request()),
        "weighted fusion, no calibration": (model, Request(fusion="weighted")),
        "Dirichlet sampling": (replace(model, source=drawing), Request()),
        "with weight averaging": (averaged, Request()),
        "with flips": (model, Request(flips=True)),
    }


def train(bench, settings, seconds):
    """The trained model and, for the default, one made of the mean weights over the last third of the run."""
    means = []

    def watch(state):
        if not settings and state.position.progress > 2 / 3 and state.position.step % 5 == 0:
            means[:] = means or [AveragedModel(state.source.network, use_buffers=True)]
            means[0].update_parameters(state.source.network)

    state = bench.train(combine(settings, {"training": {"minutes": seconds / 60}}), watch)
    sources = [state.source, *(replace(state.source, network=mean.module) for mean in means)]
    return [bench.finish(source, SECONDS_TO_FINISH, state.position.step) for source in sources]


def scores(model, request, study):
    cases = spread_over_groups(study.split("val"))[:MOST_SCORED]
    summary = summarise([scored.record for scored in score_cases(model, request, study, cases)], 10)
    return {key: summary.scores[key] for key in SCORES} | {"steps": model.provenance["steps"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=["lidc", "cells", "fundus"])
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    saved = arguments.work / "ablation.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    for name in arguments.sets:
        bench, rows = Bench(arguments.data, name), results.setdefault(name, {})
        for label, settings in variants(name, bench.plan({})).items():
            if label in rows:
                continue
            try:
                model, *averaged = train(bench, settings, arguments.seconds)
            except InputError as error:
                print(f"{name}, {label}: {error.cause}")
                continue
            uses = {label: (model, Request())} | (read_outs(model, *averaged) if averaged else {})
            rows |= {use: scores(own, request, bench.study) for use, (own, request) in uses.items()}
            saved.write_text(json.dumps(results, indent=1))
        print(f"\n{name}, {arguments.seconds:g} s a row, {hardware()}\n")
        print(table(["", *SCORES, "steps"], [[label, *row.values()] for label, row in rows.items()]), flush=True)


if __name__ == "__main__":
    main()
