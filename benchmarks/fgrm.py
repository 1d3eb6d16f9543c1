"""The FGRM paper's table and ablations, on test.

    python benchmarks/fgrm.py DATA WORK [--sets surgery streets lidc] [--epochs 4] [--only fit|score]

Every network takes the same steps, also each of an ensemble's members. Weights and scores are kept in WORK,
and a second run does only what is missing. Rows are of the networks' own probabilities, unless they say otherwise.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from fgrm_scores import post_hoc, score, score_anomalies
from fitting import Bench
from safetensors.torch import load_file, save_file
from sets import hardware, table

from trustseg.plan.config import combine
from trustseg.runtime.clock import Clock
from trustseg.store.model_folder import weights_of, with_weights
from trustseg.study.splits import spread_over_groups
from trustseg.training.new_network import new_source
from trustseg.tuning.settings import Tuning
from trustseg.tuning.tuner import Tuner, ready_for

RIVALS = ("softmax", "ensemble", "layer-ensemble", "ldu", "mc-dropout", "natpn")
SCENES = {"input": {"scale": 0.4}, "network": {"widths": (16, 32, 64, 96)}}  # small enough for one core
SEEDS = (0, 1, 2)
MOST_SCORED = 300
COLUMNS = ("ECE", "MI", "Dice", "pr", "pr_box", "br", "br_flat", "pr new", "br new", "AUROC", "AP", "ms")


def tunings(name):
    """The settings of each tuned row, with its seeds. The ablations take one seed, as does lidc."""
    rows = {reward: ({"reward": reward}, SEEDS) for reward in ("calibration", "ood")}
    if name == "lidc":
        return {label: (settings, SEEDS[:1]) for label, (settings, _) in rows.items()}
    rows["calibration, fisher"] = {"reward": "calibration", "recipe": "fisher"}, SEEDS
    for reward, recipe in (("calibration", "uniform"), ("calibration", "coded"), ("ood", "fisher"), ("ood", "uniform")):
        rows[f"{reward}, {recipe}"] = {"reward": reward, "recipe": recipe}, SEEDS[:1]
    for weight in (0, 0.03):
        rows[f"ood, uniform, KL weight {weight}"] = rows["ood, uniform"][0] | {"kl_weight": weight}, SEEDS[:1]
    return rows


class Runs:
    def __init__(self, data, work, name):
        self.bench, self.data, self.name, self.folder = Bench(data, name), data, name, work / name
        self.methods = ("tms",) if name == "lidc" else ("tms", *RIVALS)
        self.tuned = {
            f"{label} #{seed}": own | {"seed": seed} for label, (own, seeds) in tunings(name).items() for seed in seeds
        }
        self.folder.mkdir(parents=True, exist_ok=True)

    def settings(self, run):
        own = {"method": {"name": run if run in self.methods else "tms"}, "training": {"precision": "fp32"}}
        return ({} if self.name == "lidc" else SCENES) | own

    def path(self, run, ending):
        return self.folder / f"{run}.{ending}"

    def save(self, run, source, facts):
        self.path(run, "facts.json").write_text(json.dumps(facts))
        save_file(weights_of(source), self.path(run, "part"))
        self.path(run, "part").replace(self.path(run, "safetensors"))

    def load(self, run):
        source = new_source(self.bench.plan(self.settings(run)), self.bench.tasks, torch.device("cpu"), fresh=False)
        return with_weights(source, load_file(self.path(run, "safetensors")))

    def fit(self, run, epochs):
        if run in self.methods:
            state = self.bench.train(combine(self.settings(run), {"training": {"epochs": epochs}}))
            self.save(run, state.source, {"steps": state.position.step, "seconds": state.position.seconds})
            return
        tuning = Tuning(**self.tuned[run])
        source, clock = ready_for(tuning, self.load("tms")), Clock(time.monotonic())
        tuned = Tuner(source, self.bench.study, self.bench.roles, tuning, self.folder).run(clock)
        facts = {"steps": tuned.kept["step"], "val reward": tuned.kept["reward"], "seconds": clock.spent}
        self.save(run, source, facts | {"val reward before": tuned.history[0]["reward"]})

    def score(self, run):
        source, study = self.load(run), self.bench.study
        controls = (
            post_hoc(source, study, self.bench.roles.choose[:100])
            if run == "tms" or run.startswith("calibration #")
            else {}
        )
        scores = score(source, study, spread_over_groups(study.split("test"))[:MOST_SCORED], controls)
        scores |= score_anomalies(source, self.data / "anomalies") if self.name == "streets" else {}
        self.path(run, "json").write_text(json.dumps(json.loads(self.path(run, "facts.json").read_text()) | scores))

    def table(self):
        rows = {}
        for run in (*self.methods, *self.tuned):
            if self.path(run, "json").exists():
                scores, label = json.loads(self.path(run, "json").read_text()), run.split(" #")[0]
                rows.setdefault(label, []).append(scores)
                for control in ("temperature", "calibrated") if "ECE temperature" in scores else ():
                    rows.setdefault(f"{label} + {control}", []).append(
                        {k: scores[f"{k} {control}"] for k in COLUMNS[:3]}
                    )
        columns = [*COLUMNS, "steps", "val reward", "seconds"]
        return table(["", *columns], [[label, *(cell(seeds, key) for key in columns)] for label, seeds in rows.items()])


def cell(seeds, key):
    values = [scores[key] for scores in seeds if key in scores]
    if len(values) < 2:
        return f"{values[0]:.4g}" if values else ""
    return f"{np.mean(values):.4g} ± {np.std(values, ddof=1):.2g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=["surgery", "streets", "lidc"])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--only", choices=["fit", "score"])
    parser.add_argument("--rows", nargs="+", help="Only the rows whose names begin so.")
    arguments = parser.parse_args()
    for name in arguments.sets:
        runs = Runs(arguments.data, arguments.work, name)
        for run in (run for run in (*runs.methods, *runs.tuned) if run.startswith(tuple(arguments.rows or [""]))):
            if arguments.only != "score" and not runs.path(run, "safetensors").exists():
                runs.fit(run, arguments.epochs)
            if (
                arguments.only != "fit"
                and runs.path(run, "safetensors").exists()
                and not runs.path(run, "json").exists()
            ):
                runs.score(run)
        print(f"\n{name}, {arguments.epochs} epochs, {hardware()}\n\n{runs.table()}", flush=True)


if __name__ == "__main__":
    main()
