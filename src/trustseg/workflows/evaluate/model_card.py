"""The model card: what a model was made from, and what it shouldn't be trusted with."""

from collections.abc import Mapping
from typing import Any

from trustseg.inference.model import Model
from trustseg.study.problems import count
from trustseg.trust.settings import PredictOptions


def model_card(
    model: Model, request: PredictOptions, name: str, data: str | None, split: str
) -> dict[str, dict[str, str]]:
    """Without `data`, which is the study's name, the card names no file."""
    evaluated = {"Guarantees set on": _calibration_groups(model), "Evaluated on": f"{data or 'its study'} ({split})"}
    if refits := model.provenance.get("calibrations"):
        evaluated["Guarantees set on"] += f", by calibrate, {refits[-1]['date']}"
    if data and model.files.places:
        evaluated["Predictions"] = ", ".join(model.files.places)
    if not model.plan:
        outputs = "masks" if model.mask_only else "probabilities"
        return {"Data": evaluated, "Settings": {"Model": name, "Outputs": outputs}}
    facts, plan, source = model.provenance, model.plan, model.source
    network = plan.network
    training = plan.training
    fusion = request.fusion or source.trained_fusion
    used = {
        "Trained on": _cases(facts, "train"),
        "Chosen and fitted on": _cases(facts, "choose") if facts.get("held_out", True) else "the training cases",
    }
    if training.cross_fits:
        used["Chosen and fitted on"] = f"the same, held out in {training.folds or 'short'} folds"
    elif not facts["cases"]["choose"]:
        used["Chosen and fitted on"] = f"{_cases(facts, 'calibrate')}, which had no say in the weights"
    if tunings := facts.get("tunings"):  # which refit the trust, perhaps on another study
        used["Chosen on"] = used.pop("Chosen and fitted on")
        evaluated["Guarantees set on"] += ", after tuning"
    for task in source.tasks:
        raters = f"{len(task.raters)} anonymous raters" if task.anonymous else ", ".join(task.raters)
        used[f"Structure: {task.structure.name}"] = f"{', '.join(task.structure.classes)}; drawn by {raters}"
    start = "pretrained" if network.pretrained and (network.encoder or network.name != "unet") else "from scratch"
    by_slice = "" if plan.input.slices is None else "slice by slice"
    passes = "one for each fold" if training.networks > 1 else "one"
    return {
        "Data": used | evaluated,
        "Settings": {
            "Model": name,
            "Method": f"{plan.method.name}, {fusion} fusion" if fusion else plan.method.name,
            "Network": ", ".join(filter(None, [network.name, network.encoder, start, by_slice])),
            "Input": f"{plan.input.ndim}D, {plan.input.channels} channel(s), {plan.input.normalisation} normalisation",
            "Training": f"{facts['steps']:,} steps of {training.batch}, {facts['minutes']:.1f} min, {facts['device']}",
            "Tuning": "\n".join(map(_tuning, tunings)) if tunings else "none",
            "Passes": "averaged over flips" if request.flips else passes,
            "Seed": str(training.seed),
            "Date": facts["date"],
        },
        "Versions": facts["versions"],
    }


def limits(model: Model) -> list[str]:
    found = ["The figures hold for images, patients and raters like those evaluated. Measure again at a new site."]
    facts = model.provenance
    if model.source.files:
        found.append("Nothing shows which cases trained the other model. If these did, the figures flatter it.")
    if not facts.get("held_out", True) and not facts.get("calibrations"):
        found.append("The model had no validation cases, so its calibration, expected Dice and novelty may be off.")
    if model.assessor.results.groups < _planned_groups(facts):
        last = facts["tunings"][-1]["minutes"] if facts.get("tunings") else model.plan and model.plan.training.minutes
        if facts.get("calibration_cut_short"):
            found.append("Time ran out before all calibration groups were used. More --minutes would promise more.")
        elif last and "calibration_cut_short" not in facts:
            found.append("Some calibration groups went unused, probably for lack of time. Try more --minutes.")
    if model.plan and all(len(task.raters) == 1 for task in model.source.tasks):
        found.append("The model learned from one rater, so its maps can't show where raters would disagree.")
    return found


def _cases(facts: Mapping[str, Any], role: str) -> str:
    return f"{count(facts['cases'][role], 'case')} in {count(facts['groups'][role], 'group')}"


def _planned_groups(facts: Mapping[str, Any]) -> int:
    return int(facts.get("calibration_groups", facts.get("groups", {}).get("calibrate", 0)))


def _calibration_groups(model: Model) -> str:
    used = model.assessor.results.groups
    planned = _planned_groups(model.provenance)
    return count(used, "group") + (f" of the {planned:,} planned" if used < planned else "")


def _tuning(record: Mapping[str, Any]) -> str:
    step = int(record["after"]["step"])
    said = [f"step {step:,} kept" if step else "the weights were kept as they were"]
    if step and record.get("negligible"):
        said.append("with next to no gain")
    if record.get("out_of_time"):
        said.append("time ran out")
    return f"{record['reward']} reward, {record['recipe']} recipe, {record['date']}: {', '.join(said)}"
