"""Whether a training may go on from the checkpoint in its folder."""

import logging
from dataclasses import replace
from pathlib import Path

from trustseg.errors import InputError
from trustseg.plan.config import combine, validated
from trustseg.plan.presets import Settings, without_imagenet_scale
from trustseg.plan.schema import Plan
from trustseg.training.checkpoint import Checkpoint, read_checkpoint, unfinished

log = logging.getLogger(__name__)


def starting_point(out: Path, resume: bool, settings: Settings, start: str | None = None) -> Checkpoint | None:
    if not unfinished(out):
        if resume:
            log.warning("%s has no checkpoint, so training starts from the beginning.", out)
        return None
    if not resume:
        raise InputError(f"{out} holds an unfinished training.", "Add --resume to go on, or choose another --out.")
    checkpoint = read_checkpoint(unfinished(out)[0])
    if checkpoint.plan.training.start != start:
        raise InputError(f"The run in {out} began with another --from.", "Resume with the same one as then, if any.")
    stored = checkpoint.plan.model_dump()
    settings = settings | {"input": without_imagenet_scale(settings.get("input", {}))}
    asked = validated(Plan, combine({name: stored[name] for name in stored if name != "format"}, settings)).model_dump()
    asked["network"]["pretrained"] = stored["network"]["pretrained"]  # which a failed download changes
    if (weights := asked["network"]["weights"]) and Path(weights).name == stored["network"]["weights"]:
        stored["network"]["weights"] = weights  # a checkpoint keeps only the file's name
    sections = [name for name in settings if name != "data"]  # the data themselves are compared later
    if changed := [
        f"{name}.{key}" for name in sections for key in stored[name] if asked[name][key] != stored[name][key]
    ]:
        raise InputError(
            f"The run in {out} began with another {', '.join(changed)}.",
            "Resume with the same settings or with none, or train into another folder.",
        )
    return replace(checkpoint, plan=Plan.model_validate(stored))
