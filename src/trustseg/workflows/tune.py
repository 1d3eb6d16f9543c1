"""`trustseg tune` and `trustseg.tune`."""

import copy
import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trustseg.data.checks import inspect
from trustseg.data.config import options_as_trained, validated, write_plan
from trustseg.data.study import Study, identities
from trustseg.errors import InputError
from trustseg.inference.description import refuse_export
from trustseg.inference.device import able_to_run, choose_device, place_network
from trustseg.inference.engine import Engine
from trustseg.inference.folder import DESCRIPTION, WEIGHTS, load_predictor, save_predictor
from trustseg.inference.memory import memory_explained
from trustseg.inference.model import Model, Source
from trustseg.inference.predictor import Predictor, Request
from trustseg.io.tables import write_csv
from trustseg.launch import current_launch
from trustseg.metrics.plain import plain
from trustseg.progress import Progress, counting, silent
from trustseg.report.tuning import FEW_STEPS, LEAST_GAIN, cautions, changes, write_tuning
from trustseg.store.owner import owned
from trustseg.training.budget import Reserve, before_writing
from trustseg.training.clock import Clock
from trustseg.training.finishing import Finisher
from trustseg.training.roles import Roles, assign_roles
from trustseg.training.session import digest_of, reserve_for
from trustseg.training.state import checkpoints
from trustseg.training.tuning.settings import Tuning
from trustseg.training.tuning.tuner import DICE_TOLERANCE, Tuned, Tuner, ready_for
from trustseg.workflows.output import files_of, full_disk_explained, log_problems, logged_to
from trustseg.workflows.train import Trained, make_room_for_model

log = logging.getLogger(__name__)

_FILES = (WEIGHTS, "plan.yaml", "tuning.csv", "report.html", "tune.log")


def tune(
    model: Source | Model,
    data: Source | None = None,
    out: Source = "tuned",
    *,
    reward: str = "calibration",
    recipe: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    kl_weight: float | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    images: str | None = None,
    masks: str | None = None,
    raters: str | None = None,
    ignore: int | str | Sequence[int | str] | None = None,
    device: str | None = None,
) -> Model:
    """Tune a model's uncertainty by reward, and write the new model folder `out`. The old model doesn't change.

    The arguments are those of `trustseg tune`. Progress goes to the `trustseg` logger.
    """
    length = {"minutes": minutes, "steps": steps, "seed": seed}
    settings = {"reward": reward, "recipe": recipe, "kl_weight": kl_weight, "learning_rate": learning_rate} | length
    reading = {"images": images, "masks": masks, "raters": raters, "ignore": ignore}
    source = model._predictor if isinstance(model, Model) else Path(model).expanduser()
    return Model(tune_with(source, data, reading, Path(out).expanduser(), settings, device=device).predictor)


def tune_with(
    model: Path | Predictor,
    data: Source | None,
    reading: Mapping[str, Any],
    out: Path,
    settings: Mapping[str, Any],
    *,
    device: str | None = None,
    started: float | None = None,
    progress: Progress = silent,
) -> Trained:
    """Masks are read as they were for training, except where `reading` gives other data options."""
    tuning = validated(Tuning, settings)
    clock = Clock(started or time.monotonic(), 60 * (tuning.minutes or math.inf))
    predictor = load_predictor(model, choose_device(device)) if isinstance(model, Path) else _copied(model, device)
    _check(predictor.engine, out)
    engine = ready_for(tuning, predictor.engine)
    with (
        owned(out, "tune", _FILES) as owner,
        memory_explained("tuning", "Use a machine with more memory."),
        full_disk_explained(out, "Free some space, and tune again."),
    ):
        study = _study(engine, data, reading, progress)
        owner.protect(files_of(study))
        make_room_for_model(owner)
        roles = assign_roles(study)
        with logged_to(out / "tune.log"):
            seen = _seen(predictor, study, roles)
            finisher = Finisher(engine, study, roles, before_writing(clock), progress)
            tuner = Tuner(engine, study, roles, tuning, out, progress)
            reserve = reserve_for(finisher, clock)
            tuned = tuner.run(replace(clock, budget=clock.budget - reserve.within(clock.budget)))
            _log_result(tuned)
            _log_limits(tuned, tuning, reserve)
            predictor = Predictor(engine, *finisher.fit(), seen, _provenance(predictor, tuning, tuned, finisher))
            for promise in predictor.terms(Request()).promises:
                log.info("%s", promise)
        write_plan(out / "plan.yaml", engine.plan)
        columns = list(tuned.history[0])
        write_csv(out / "tuning.csv", columns, ([row.get(column) for column in columns] for row in tuned.history))
        held_out = roles.choose != roles.train
        write_tuning(out, tuned.history, tuned.kept, tuning.reward, DICE_TOLERANCE, tuning.minutes, held_out)
        save_predictor(predictor, out)
        return Trained(predictor, study, owner.latest(out / "report.html"))


def _copied(predictor: Predictor, device: str | None) -> Predictor[Engine]:
    engine = predictor.engine
    if not isinstance(engine, Engine):
        raise InputError("An export can't be tuned.", "Tune the model that it was exported from.")
    ndim = engine.plan.input.ndim
    place = able_to_run(choose_device(device), ndim) if device else engine.device
    network = place_network(copy.deepcopy(engine.network), ndim, place)
    doubt = engine.doubt and place_network(copy.deepcopy(engine.doubt), ndim, place)
    return replace(predictor, engine=replace(engine, network=network, doubt=doubt, device=place))


def _check(engine: Engine, out: Path) -> None:
    if not engine.method.evidential:
        raise InputError(
            f"The model is of the method {engine.plan.method.name}, which gives no evidence to tune.",
            "Tune a model of an evidential method, such as the default.",
        )
    refuse_export(out, "Choose another --out.")
    if (out / DESCRIPTION).exists() or checkpoints(out):
        raise InputError(f"{out} already holds a model.", "Tuning writes a new one: choose another --out.")
    if current_launch().size > 1:
        raise InputError("Tuning takes one process.", "Run it without torchrun.")


def _study(engine: Engine, data: Source | None, reading: Mapping[str, Any], progress: Progress) -> Study:
    options, structures = options_as_trained(engine.plan, reading), [task.structure for task in engine.tasks]
    path = None if data is None else Path(data).expanduser()
    inspection = inspect(path, options, structures=structures, progress=counting(progress, "Checking"))
    inspection.raise_errors()
    log_problems(inspection)
    if not inspection.study.split("train"):
        raise InputError(
            f"{inspection.study.source} has no cases in the train split, which novelty is measured from.",
            "Give the study that the model was trained on.",
        )
    return inspection.study


def _seen(predictor: Predictor, study: Study, roles: Roles) -> frozenset[int]:
    """The images that will have made the new model. Warns if those held out here may have trained the old one."""
    train, held_out = identities(roles.train), identities(roles.choose + roles.calibrate)
    if held_out & predictor.seen and predictor.provenance.get("train_digest") not in (None, digest_of(train)):
        log.warning(
            "%s has other training cases than the model had, and validation cases that it has met. If it was trained "
            "on those, the new scores and guarantees will promise too much. Keep the split that it was trained with.",
            study.source,
        )
    return predictor.seen | train | held_out


def _log_limits(tuned: Tuned, tuning: Tuning, reserve: Reserve) -> None:
    for caution in cautions(tuned.history, tuned.kept, tuning.minutes):
        log.warning("%s", caution)
    if tuned.seconds_needed is not None:
        minutes = reserve.minutes_for(tuned.seconds_needed)
        log.info("The usual %d steps need about --minutes %d here.", tuning.usual_steps, minutes)


def _log_result(tuned: Tuned) -> None:
    before, last = tuned.history[0], tuned.history[-1]
    if tuned.kept is before:
        log.warning(
            "Tuning didn't make the held-out cases better at the same Dice (%s), so the weights are kept as they were.",
            changes(before, last),
        )
        return
    log.info(
        "Kept step %d of %d. On held-out cases: %s.", tuned.kept["step"], last["step"], changes(before, tuned.kept)
    )
    if "share" in tuned.kept:
        log.info("Only %.0f%% of the change is kept, as all of it cost too much Dice.", 100 * tuned.kept["share"])
    elif tuned.kept is not last:
        log.info("Later steps were worse: %s.", changes(tuned.kept, last))


def _provenance(predictor: Predictor[Engine], tuning: Tuning, tuned: Tuned, finisher: Finisher) -> dict[str, Any]:
    record = tuning.model_dump() | plain({"before": tuned.history[0], "after": tuned.kept})
    steps = tuned.history[-1]["step"]
    record |= plain({"steps_taken": steps, "gain": tuned.gain, "negligible": not tuned.gain >= LEAST_GAIN})
    record["out_of_time"] = bool(tuning.minutes) and steps < FEW_STEPS
    record["date"] = datetime.now(UTC).date().isoformat()
    return (
        predictor.provenance | finisher.provenance() | {"tunings": [*predictor.provenance.get("tunings", ()), record]}
    )
