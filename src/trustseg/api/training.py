"""The two functions that make a network. They return the model itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from trustseg.api.arguments import Config, Ignore, Labels, as_config, as_model, as_path, checked
from trustseg.io.names import PathLike
from trustseg.runtime.watching import watching
from trustseg.study.in_memory import Study, as_data
from trustseg.study.options import given_options

if TYPE_CHECKING:
    from trustseg.inference.model import Model


@checked
def train(
    data: PathLike | Study | Sequence[PathLike | Study] | None = None,
    out: PathLike = "model",
    *,
    minutes: float | None = None,
    epochs: int | None = None,
    method: str | None = None,
    preset: str | None = None,
    config: Config = None,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    raters: str | None = None,
    ignore: Ignore = None,
    labels: Labels = None,
    threshold: float | None = None,
    fill_gaps: bool = False,
    seed: int | None = None,
    folds: int | None = None,
    ship: str | None = None,
    start: PathLike | None = None,
    resume: bool = False,
    device: str | None = None,
) -> "Model":
    """Check a study, plan and train a model on it, and write the model folder `out`.

    `data` is a manifest, a folder, an annotation export or a `Study`, or a list of several. For the arguments that
    say how to read it, see `check`. `minutes` limits the whole call, or `epochs` the training. `method` picks a rival
    such as "ensemble". `config` is a file or a dict with any part of a plan, and goes over a `preset`.

    `folds` cross-validates, so that every case backs the promises, and `ship` keeps "one" more network or the "folds"
    together. `start` is the folder of a model to go on from, the command's `--from`. `resume` goes on from the last
    checkpoint in `out`. Messages go to the `trustseg` logger.
    """
    from trustseg.workflows.config import gather_config
    from trustseg.workflows.train import train_with

    reading = given_options(images, masks, raters, ignore, labels, threshold, fill_gaps)
    settings = gather_config(preset, as_config(config), reading, method, minutes, epochs, seed, folds, ship)
    earlier = as_path(start, "start", "Give the folder of the model to go on from.") if start else None
    with watching() as watcher:
        return train_with(
            data,
            as_path(out, "out"),
            settings,
            start=earlier,
            resume=resume,
            device=device,
            started=watcher.started,
            progress=watcher.progress,
        )


@checked
def tune(
    model: "PathLike | Model",
    data: PathLike | Study | None = None,
    out: PathLike = "tuned",
    *,
    reward: str = "calibration",
    recipe: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    kl_weight: float | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    raters: str | None = None,
    ignore: Ignore = None,
    labels: Labels = None,
    threshold: float | None = None,
    fill_gaps: bool = False,
    device: str | None = None,
) -> "Model":
    """Tune a model's uncertainty by reward, and write the new model folder `out`. The old model doesn't change.

    `data` is the study that the model was trained on. `reward` is "calibration" for honest confidence, or "ood" to
    flag what is out of distribution, and `recipe` says how it is followed. `minutes` or `steps` is the length, and
    `kl_weight` says how firmly to hold to the old model. Messages go to the `trustseg` logger.
    """
    from trustseg.workflows.tune import tune_with

    settings: dict[str, Any] = {"reward": reward, "recipe": recipe, "minutes": minutes, "steps": steps, "seed": seed}
    settings |= {"kl_weight": kl_weight, "learning_rate": learning_rate}
    reading = given_options(images, masks, raters, ignore, labels, threshold, fill_gaps)
    with watching() as watcher:
        return tune_with(
            as_model(model),
            as_data(data),
            reading,
            as_path(out, "out"),
            settings,
            device=device,
            started=watcher.started,
            progress=watcher.progress,
        )
