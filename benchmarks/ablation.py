"""What each of the default's choices is worth, on val, at equal training time.

    python benchmarks/ablation.py DATA WORK [--sets lidc cells fundus] [--seconds 60]

Each row changes one thing. Only the training loop is timed, so reading the data costs no row anything.
Rows already in WORK/ablation.json are kept.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from sets import READING, hardware, manifest, table
from torch.optim.swa_utils import AveragedModel

from trustseg.data.cache import Cache
from trustseg.data.checks import inspect
from trustseg.data.config import combine
from trustseg.data.heads import assign_heads
from trustseg.data.loading import load_case
from trustseg.data.measure import measure, spread_over_groups
from trustseg.data.options import DataOptions
from trustseg.data.planner import Hardware, make_plan
from trustseg.data.presets import PRESETS
from trustseg.inference.device import reuse_freed_memory
from trustseg.inference.predictor import Predictor, Request
from trustseg.methods import method_for
from trustseg.metrics.summary import summarise
from trustseg.training.clock import Clock
from trustseg.training.finishing import Finisher
from trustseg.training.loop import Loop
from trustseg.training.roles import assign_roles
from trustseg.training.session import build_engine
from trustseg.training.state import State
from trustseg.trust.calibration import Calibration
from trustseg.workflows.evaluate import score

SCORES = ["soft_dice", "ncc", "ged", "hm_iou", "ece_near", "aurc", "aurc_patch_score"]
MOST_SCORED = 250
SECONDS_TO_FINISH = 6


def variants(name, plan):
    """The settings of each row that applies to this plan."""
    paper = PRESETS["paper-lidc" if name == "lidc" else "paper-riga"]
    rows = {
        "default": {},
        "paper's loss, fusion and sampling": {"method": paper["method"]},
        "no Dice term": {"method": {"dice_weight": 0}},
        "no pre-training": {"network": {"pretrained": False}},
        "one level fewer": {"network": {"widths": plan.network.widths[:-1]}},
    }
    if name == "lidc":  # cells has named raters, and fundus lists its vote levels in order of size
        rows["anonymous masks as listed"] = {"training": {"slots": "as-listed"}}
    if plan.input.position:
        rows["no position channels"] = {"input": {"position": False}}
    if plan.augmentation.intensity:
        rows["only flips as augmentation"] = {"augmentation": {"rotation": 0, "zoom": 0, "shift": 0, "intensity": 0}}
    return rows | {"paper's recipe, random start": combine(paper, {"network": {"pretrained": False}})}


def read_outs(predictor, averaged):
    """Other ways to use the same training run."""
    engine, trust = predictor.engine, predictor.trust
    raw = {name: replace(part, calibration=Calibration()) for name, part in trust.structures.items()}
    plan = engine.plan.model_copy(update={"method": engine.plan.method.model_copy(update={"sampling": "dirichlet"})})
    drawing = replace(engine, plan=plan, method=method_for(plan, engine.tasks))
    return {
        "no calibration": (replace(predictor, trust=replace(trust, structures=raw)), Request()),
        "weighted fusion, no calibration": (predictor, Request(fusion="weighted")),
        "Dirichlet sampling": (replace(predictor, engine=drawing), Request()),
        "with weight averaging": (averaged, Request()),
        "with flips": (predictor, Request(flips=True)),
    }


def train(study, plan, caches, folder, average):
    """The trained model and, with `average`, one made of the mean weights over the last third of the run."""
    roles, tasks = assign_roles(study), assign_heads(study)
    key = (plan.input.model_copy(update={"position": False}), plan.training.slots)
    if key not in caches:
        caches[key] = [Cache(study, cases, tasks, plan, folder) for cases in (roles.train, roles.choose)]
    engine = build_engine(plan, tasks, torch.device("cpu"))
    state, mean = State(engine, ""), AveragedModel(engine.network, use_buffers=True) if average else None

    def watch(stage, share, detail):
        if mean and share > 2 / 3 and state.tally.step % 5 == 0:
            mean.update_parameters(engine.network)

    def finished(engine):
        finisher = Finisher(engine, study, roles, Clock(time.monotonic(), SECONDS_TO_FINISH))
        return Predictor(engine, *finisher.fit(), frozenset(), {"steps": state.tally.step})

    Loop(state, *caches[key], folder, Clock(time.monotonic(), 60 * plan.training.minutes), progress=watch).run()
    return finished(engine), mean and finished(replace(engine, network=mean.module))


def scores(predictor, request, study):
    cases = spread_over_groups(study.split("val"))[:MOST_SCORED]
    summary = summarise([score(predictor, request, study, load_case(study, case)).record for case in cases], 10)
    return {key: summary.scores[key] for key in SCORES} | {"steps": predictor.provenance["steps"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=list(READING))
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    saved = arguments.work / "ablation.json"
    results = json.loads(saved.read_text()) if saved.exists() else {}
    reuse_freed_memory()
    for name in arguments.sets:
        study = inspect(manifest(arguments.data, name), DataOptions(**READING[name])).study
        measured, cases, caches, rows = measure(study), len(study.split("train")), {}, results.setdefault(name, {})
        for label, settings in variants(name, make_plan(measured, cases, Hardware(), {})).items():
            if label in rows:
                continue
            timed = combine(settings, {"training": {"minutes": arguments.seconds / 60}})
            with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
                plan = make_plan(measured, cases, Hardware(), timed)
                predictor, averaged = train(study, plan, caches, Path(folder), average=not settings)
            uses = {label: (predictor, Request())} | (read_outs(predictor, averaged) if averaged else {})
            rows |= {use: scores(*arguments_, study) for use, arguments_ in uses.items()}
            saved.write_text(json.dumps(results, indent=1))
        print(f"\n{name}, {arguments.seconds:g} s a row, {hardware()}\n")
        print(table(["", *SCORES, "steps"], [[label, *row.values()] for label, row in rows.items()]), flush=True)


if __name__ == "__main__":
    main()
