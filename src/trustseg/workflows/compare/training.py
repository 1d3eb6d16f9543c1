"""Training and scoring the runs of a comparison on one split of a study.

Every row trains for equally long, so a method that is slow to predict calibrates on fewer cases. Of rows that share a
training, the first picks the checkpoint.
"""

import csv
import hashlib
import logging
import math
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.io.atomic import write_bytes, write_text
from trustseg.methods import method_for
from trustseg.methods.protocol import Method
from trustseg.plan.backing import planned_roles
from trustseg.plan.heads import assign_heads
from trustseg.plan.schema import Plan
from trustseg.runtime.clock import Clock
from trustseg.runtime.device import able_to_run
from trustseg.runtime.memory import memory_explained
from trustseg.runtime.progress import Progress
from trustseg.store.description import DESCRIPTION
from trustseg.store.model_folder import load_torch_model, save_model
from trustseg.study.cases import CheckedStudy
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import checkpoints, read_checkpoint, remove_checkpoints
from trustseg.training.fitting import fit_model
from trustseg.training.run import decode, run_training
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.compare.folder import Run, Scores
from trustseg.workflows.evaluate.scoring import score_cases
from trustseg.workflows.messages import logged_to

log = logging.getLogger(__name__)

_TRAINING = "training.sha256"  # beside a model: runs that have the same one and the same heads share their weights
_CACHES_KEPT = 2
_CALIBRATING = 0.15  # of --minutes, whatever the method, so that all rows train for equally long


@dataclass
class RunTrainer:
    study: CheckedStudy
    device: torch.device
    progress: Progress
    _decoded: dict[object, tuple[Cache, Cache]] = field(default_factory=dict)
    _failures: dict[str, str] = field(default_factory=dict)  # by training

    @torch.inference_mode(False)  # the caller may have turned gradients off
    def finish(self, run: Run, plan: Plan) -> Scores:
        """Do what is left of a run. If it fails, the scores say why."""
        training, members = _training_digest(plan), self._method(plan).members
        if training in self._failures:
            return Scores(members=members, failure=self._failures[training])
        try:
            with memory_explained("this run", ""):
                model = self._model(run, plan, training)
                scored = score_cases(model, PredictOptions(), self.study, self.study.split(run.split), self.progress)
                records = [case.record for case in scored]
        except (ValueError, ArithmeticError, RuntimeError) as error:  # weights that blow up fail in many places
            log.debug("The run in %s failed.", run.folder, exc_info=True)
            failure = error.cause if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            failure = failure.split("\n")[0][:300]
            if not (run.model / DESCRIPTION).exists():
                self._failures[training] = failure
            return Scores(members=members, failure=failure)
        return Scores(records, model.provenance["steps"], _minutes_trained(run.model), members)

    def _method(self, plan: Plan) -> Method:
        return method_for(plan, assign_heads(self.study))

    def _model(self, run: Run, plan: Plan, training: str) -> Model:
        if (run.model / DESCRIPTION).exists():
            return load_torch_model(run.model, self.device)
        digests = sorted(run.folder.parents[1].glob(f"*/{run.folder.name}/{_TRAINING}"))
        twins = [Run(path.parent, run.split) for path in digests if path.read_text(encoding="utf-8") == training]
        finished = ((twin.model, twin.plan()) for twin in twins if (twin.model / DESCRIPTION).exists())
        heads = self._method(plan).head_rows()  # fusion and sampling decide whether the heads learn presence
        trained = next((model for model, other in finished if other and self._method(other).head_rows() == heads), None)
        if trained or not checkpoints(run.model):
            write_text(run.folder / _TRAINING, training)
        run.model.mkdir(exist_ok=True)
        with logged_to(run.model / "train.log"):
            return self._refit(trained, plan, run.model) if trained else self._train(plan, run.model)

    def _train(self, plan: Plan, folder: Path) -> Model:
        checkpoint = read_checkpoint(folder) if checkpoints(folder) else None
        plan, earlier = (checkpoint.plan, checkpoint.notes["tally"]["seconds"]) if checkpoint else (plan, 0.0)
        decoded = self._decode(plan, folder)
        clock = Clock(time.monotonic() - earlier, 60 * (plan.training.minutes or math.inf))
        device = able_to_run(self.device, plan.input.network_ndim)
        reserve = _CALIBRATING * 60 * (plan.training.minutes or 0)
        return run_training(
            self.study, plan, folder, device, clock, checkpoint, self.progress, decoded=decoded, reserve=reserve
        )

    def _decode(self, plan: Plan, folder: Path) -> tuple[Cache, Cache]:
        merges = type(self._method(plan)).merge is not Method.merge
        key = (
            plan.input,
            plan.training.slots,
            plan.method if merges else None,
            plan.training.select == "last" and plan.trust,
        )
        decoded = self._decoded.pop(key, None) or decode(
            self.study, planned_roles(self.study, plan), plan, folder, self.progress
        )
        self._decoded = dict([*self._decoded.items(), (key, decoded)][-_CACHES_KEPT:])
        return decoded

    def _refit(self, trained: Path, plan: Plan, folder: Path) -> Model:
        """Another row's weights with this row's own calibration, fitted in the time that their training left."""
        log.info("It shares the training of another row.")
        origin = load_torch_model(trained, self.device)
        plan = origin.source.plan.model_copy(update={"method": plan.method, "trust": plan.trust})
        source = replace(origin.source, plan=plan, method=self._method(plan))
        clock = Clock(time.monotonic() - 60 * _minutes_trained(trained), 60 * (plan.training.minutes or math.inf))
        fitter = AssessorFitter(self.study, planned_roles(self.study, plan), clock, self.progress)
        fitter.estimate_seconds(source.frozen())
        model, _ = fit_model([source], fitter, origin.seen, origin.provenance, plan.training.seed)
        for name in ("history.csv", "report.html"):
            write_bytes(folder / name, (trained / name).read_bytes())
        save_model(model, folder)
        remove_checkpoints(folder)
        return model


def _training_digest(plan: Plan) -> str:
    afterwards = {"data": True, "trust": True, "method": {"fusion", "sampling"}}
    content = plan.model_dump(mode="json", exclude=afterwards, exclude_defaults=True)  # type: ignore[arg-type]
    content.setdefault("network", {})["weights"] = plan.network.weights  # the whole path, which a stored plan lacks
    if not plan.network.weights:  # as in the digests that releases stored
        del content["network"]["weights"]
    return hashlib.sha256(repr({name: values for name, values in content.items() if values}).encode()).hexdigest()


def _minutes_trained(model: Path) -> float:
    with (model / "history.csv").open(encoding="utf-8-sig") as file:
        return float(list(csv.DictReader(file))[-1]["minutes"])
