"""The model card: what a model was made from, and what it shouldn't be trusted with."""

from trustseg.inference.predictor import Predictor, Request

_ROLES = {"train": "Trained on", "choose": "Chosen and fitted on", "calibrate": "Guarantees set on"}


def model_card(predictor: Predictor, request: Request, name: str, data: str, split: str) -> dict[str, dict[str, str]]:
    facts, plan = predictor.provenance, predictor.engine.plan
    network, training, fusion = plan.network, plan.training, request.fusion or predictor.engine.fusion
    used = {
        label: f"{facts['cases'][role]:,} cases in {facts['groups'][role]:,} groups" for role, label in _ROLES.items()
    }
    for task in predictor.engine.tasks:
        raters = f"{len(task.raters)} anonymous raters" if task.anonymous else ", ".join(task.raters)
        used[f"Structure: {task.structure.name}"] = f"{', '.join(task.structure.classes)}; drawn by {raters}"
    start = "pretrained" if network.pretrained and (network.encoder or network.name != "unet") else "from scratch"
    return {
        "Data": used | {"Evaluated on": f"{data} ({split})"},
        "Settings": {
            "Model": name,
            "Method": f"{plan.method.name}, {fusion} fusion" if fusion else plan.method.name,
            "Network": ", ".join(filter(None, [network.name, network.encoder, start])),
            "Input": f"{plan.input.ndim}D, {plan.input.channels} channel(s), {plan.input.normalisation} normalisation",
            "Training": f"{facts['steps']:,} steps of {training.batch}, {facts['minutes']:.1f} min, {facts['device']}",
            "Passes": "averaged over flips" if request.flips else "one",
            "Seed": str(training.seed),
            "Date": facts["date"],
        },
        "Versions": facts["versions"],
    }


def limits(predictor: Predictor, seen: int) -> list[str]:
    found = ["The figures hold for images, patients and raters like those evaluated. Measure again at a new site."]
    if seen:
        found.insert(0, f"{seen} of the evaluated images were used to make the model, so the figures flatter it.")
    if all(len(task.raters) == 1 for task in predictor.engine.tasks):
        found.append("The model learned from one rater, so its maps can't show where raters would disagree.")
    return found
