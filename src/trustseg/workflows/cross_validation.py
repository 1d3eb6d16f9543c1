"""`train` with folds: every case trains, and backs the promises through a network that never saw its group."""

from dataclasses import replace
from pathlib import Path

import torch

from trustseg.errors import InputError
from trustseg.inference.model import Model
from trustseg.inference.torch_source import TorchSource
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.io.tables import write_csv
from trustseg.methods import method_for
from trustseg.metrics.undefined import mean_of_defined
from trustseg.networks.build import Folds
from trustseg.plan.config import write_plan
from trustseg.plan.heads import assign_heads
from trustseg.plan.schema import Plan
from trustseg.report.training.page import write_fold_training
from trustseg.runtime.clock import Clock
from trustseg.runtime.progress import Progress
from trustseg.store.model_folder import save_model
from trustseg.study.cases import Case, CheckedStudy
from trustseg.study.roles import Roles, images_of_groups, with_one_split
from trustseg.study.splits import spread_over_groups
from trustseg.training.checkpoint import remove_checkpoints, unfinished
from trustseg.training.distributed import Processes
from trustseg.training.fine_tuning import StartingModel
from trustseg.training.fitting import fit_model, with_kept_folds
from trustseg.training.folds import FoldTrainer
from trustseg.training.new_network import new_source
from trustseg.training.run import provenance_of, reserve_for, warn_of_idle_raters
from trustseg.training.time_limit import OutOfTimeError, before_writing, too_short
from trustseg.trust.assessor import Assessor
from trustseg.trust.fit import true_score
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.evaluate.results import EvaluateResult, write_results
from trustseg.workflows.evaluate.scoring import SECONDS_TO_REPORT, left_out_scores, watcher
from trustseg.workflows.messages import by_case_folder
from trustseg.workflows.old_against_new import TIME_SHARE, old_against_new
from trustseg.workflows.rated_cases import check_promisable

EVALUATION = "cross-validation"
_AVERAGEABLE = ("levels", "dirichlet")  # the mean of two networks' whole draws is no plausible outline


def with_shipping(plan: Plan, study: CheckedStudy) -> Plan:
    """Settle what is shipped. One network takes one pass, and its maps are like those that were calibrated."""
    if plan.training.ship == "folds" and method_for(plan, assign_heads(study)).sampling not in _AVERAGEABLE:
        raise InputError(f"The networks of {plan.method.name} can't be averaged.", "Use --ship one.")
    return plan.with_training(finish=None) if plan.training.ship == "folds" else plan.with_training(ship="one")


def cross_validate(
    study: CheckedStudy,
    plan: Plan,
    out: Path,
    device: torch.device,
    clock: Clock,
    progress: Progress,
    processes: Processes,
    start: StartingModel | None = None,
) -> tuple[Model[TorchSource], EvaluateResult | None]:
    """Write the model. The other `processes` call `help_training` meanwhile.

    With `--folds`, also write the evaluation out of fold. That of short folds would sell the model short.
    """
    study, reports = with_one_split(study), bool(plan.training.folds)
    check_promisable(plan.trust, study.source, study.split("train"))
    processes.share((study, plan))
    trainer = FoldTrainer(study, plan, out, device, progress, start, processes)
    tasks = assign_heads(study)
    cases = study.split("train")
    warn_of_idle_raters(study, Roles(cases, [], []), tasks)
    untrained = new_source(plan, tasks, device, fresh=not (unfinished(out) or start))
    trainer.plan = plan = untrained.plan
    write_plan(out / "plan.yaml", plan)
    # The network that is shipped comes first, as the model keeps the first one's references.
    order = sorted(range(len(trainer.roles)), key=lambda number: bool(trainer.roles[number].calibrate))
    reporting = SECONDS_TO_REPORT if reports else 0
    fitting = replace(clock, budget=clock.budget * (1 - TIME_SHARE if start else 1) - reporting)
    fitter = AssessorFitter(study, [trainer.roles[number] for number in order], before_writing(fitting), progress)
    unfitted = Model.of_network(untrained, Assessor.unfitted(untrained.structures), frozenset(), {})
    watch = watcher(unfitted, study) if reports else None
    reserve = reserve_for(fitter, untrained, clock, watch)
    seconds = fitting.left - reserve.within(clock.budget)
    processes.share((plan, seconds))
    began = clock.elapsed
    try:
        trainer.train(processes.launch, seconds)
    except OutOfTimeError as error:
        remove_checkpoints(out)  # which would stand in the way of a longer run
        turns = trainer.turns(processes.launch) * untrained.method.members
        run = OutOfTimeError(began + reporting, error.pace, error.steps)
        raise too_short(run, reserve, clock.budget / 60, turns) from None
    processes.largest(0)

    networks, states = zip(*trainer.finished(), strict=True)
    trained = frozenset(images_of_groups(study, cases)) | (start.trained(study) if start else set())
    seen = trained | (start.model.seen_in_training if start else set())
    facts = provenance_of(Roles(cases, [], cases), states[order[0]], device, clock)
    facts["never_trained_on"] = sorted(seen - trained)
    if plan.training.finish and not (start and start.model.source.kept_folds):
        facts["steps"] = facts["kept_step"] = states[0].step + states[-1].step
    ordered = [networks[number] for number in order]
    model, kept = fit_model(ordered, fitter, seen, facts, plan.training.seed, watch=watch)
    model = with_kept_folds(model, networks, trainer.roles)
    if plan.training.networks > 1:
        together = Folds(source.network for source in networks)
        model = replace(model, source=replace(model.source, network=together).frozen())
    fold_of = {case.name: number for number, roles in enumerate(trainer.roles) for case in roles.calibrate}

    def model_of(case: Case) -> Model:
        return replace(model, source=networks[fold_of[case.name]])

    evaluation = None
    if reports:
        titles, scored = (out.resolve().name, "out of fold"), left_out_scores(kept)
        evaluation = write_results(
            by_case_folder(out), model, PredictOptions(), study, scored, titles, model_of, summary_to=out / EVALUATION
        )
    history = [{"fold": number, **row} for number, state in enumerate(states, start=1) for row in state.history]
    write_csv(out / "history.csv", list(history[0]), history)
    page = out / EVALUATION / "report.html" if evaluation else None
    dice = mean_of_defined([true_score(case.observed, "mask") for case in kept])
    dice = evaluation.statistics.scores["dice"] if evaluation else dice
    write_fold_training(out, [state.history for state in states], fitter.folds, dice, page)
    save_model(model, out)
    remove_checkpoints(out)
    if start:
        held_out = [case for case in spread_over_groups(cases) if case.name in fold_of]
        olds = [(one or start).model for one in trainer.starts]
        old_against_new(lambda case: (olds[fold_of[case.name]], model_of(case)), study, held_out, out, clock)
    return model, evaluation
