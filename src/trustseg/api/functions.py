"""A function for each command. Each imports its workflow late, so that torch is loaded only where it is needed."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from trustseg.api.arguments import (
    Config,
    Ignore,
    Labels,
    Paths,
    as_config,
    as_model,
    as_path,
    as_paths,
    as_places,
    checked,
    options_from,
)
from trustseg.errors import InputError
from trustseg.io.names import PathLike
from trustseg.runtime.progress import watching
from trustseg.study.in_memory import Study, as_data
from trustseg.study.options import given_options
from trustseg.trust.settings import PredictOptions

if TYPE_CHECKING:
    from trustseg.inference.model import Model
    from trustseg.workflows.calibrate import CalibrateResult
    from trustseg.workflows.check import CheckResult
    from trustseg.workflows.cohort.run import CohortResult
    from trustseg.workflows.compare.run import CompareResult
    from trustseg.workflows.evaluate.results import EvaluateResult
    from trustseg.workflows.export import ExportResult
    from trustseg.workflows.fuse import FuseResult
    from trustseg.workflows.predict.run import PredictResult


@checked
def check(
    data: PathLike | Study | None = None,
    out: PathLike | None = None,
    *,
    config: Config = None,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    raters: str | None = None,
    ignore: Ignore = None,
    labels: Labels = None,
    threshold: float | None = None,
    fill_gaps: bool = False,
) -> "CheckResult":
    """Find every problem in a study, and measure how well its raters agree.

    `data` is a manifest, a folder, an annotation export or a `Study`. Problems are returned, not raised: see the
    result's `ok` and `rows`. With `out`, the raters are audited too, and a report is written to that folder.

    The other arguments say how to read the data, here and in the other functions:

    - `images` and `masks` are patterns in place of `data`, such as "scans/{case}.png" and "masks/{rater}/{case}.png".
    - `raters` is "anonymous" if a rater's name is not the same person in every case.
    - `ignore` lists mask values that take no part.
    - `labels` names the classes, as in "liver=1, tumour=2+3" or {"liver": 1, "tumour": [2, 3]}.
    - `threshold` cuts blurred masks; 0.5 is half-way.
    - `fill_gaps` resamples DICOM series with uneven slices.
    - `config` is a file or a dict of settings, whose `data` section may hold all of those.
    """
    from trustseg.workflows.check import check as run

    options = options_from(config, given_options(images, masks, raters, ignore, labels, threshold, fill_gaps))
    with watching() as watcher:
        return run(as_data(data), options, None if out is None else as_path(out, "out"), watcher.progress)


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
    start_folder = as_model(as_path(start, "start", "Give the folder of the model to go on from.")) if start else None
    with watching() as watcher:
        return train_with(
            data,
            as_path(out, "out"),
            settings,
            start=start_folder,
            resume=resume,
            device=device,
            started=watcher.started,
            progress=watcher.progress,
        )


@checked
def calibrate(
    model: "PathLike | Model | Callable[..., Any]",
    data: PathLike | Study | None = None,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    predictions: Paths | None = None,
    reader: "PathLike | Model | None" = None,
    minutes: float | None = None,
    device: str | None = None,
    max_miss: float | None = None,
    min_dice: float | str | None = None,
    max_poor: float | None = None,
    measure: str | None = None,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    raters: str | None = None,
    ignore: Ignore = None,
    labels: Labels = None,
    threshold: float | None = None,
    fill_gaps: bool = False,
) -> "CalibrateResult":
    """Refit the calibration and the promises on rated cases that the model never saw. The result has the new `model`.

    `model` is a `Model` or its folder, a folder of another model's outputs, or a function:

        checker = trustseg.calibrate(lambda image: my_network(image / 255), study, "checker").model
        checker.predict(new_image).decision

    The function gets one image as a float32 NumPy array `(C, *spatial)`, with the image's own values and axis order.
    If it has a parameter `spacing` or `affine`, it gets those too, or None. A torch module gets a batch of one, on
    its device. It returns an array or a tensor: probabilities `(K, *spatial)`, with or without the background, or
    else a mask. With several structures it returns a dict of those, by name.

    For outputs or a function, a small network is trained on the rated cases, as a second reader that every mask is
    judged against. `reader` is a trained model to take in its place.

    The new model is stored in `out`, if that is given. A function's code is not stored: open the folder with
    `trustseg.load(out, function=...)`.

    All cases but those of a test split are used, or else those of `split`. The arguments from `max_miss` to
    `measure` become its defaults. `minutes` limits the time. For how data is read, see `check`.
    """
    from trustseg.workflows.calibrate import calibrate as run

    reading = given_options(images, masks, raters, ignore, labels, threshold, fill_gaps)
    model_or_predictions = as_model(model, data, functions=True)
    options = PredictOptions(None, False, max_miss, min_dice, measure, max_poor)
    with watching() as watcher:
        return run(
            model_or_predictions,
            as_data(data),
            reading,
            None if out is None else as_path(out, "out"),
            options,
            predictions=as_places(predictions),
            split=split,
            reader=None if reader is None else as_model(reader),
            minutes=minutes,
            device=device,
            started=watcher.started,
            progress=watcher.progress,
        )


@checked
def predict(
    model: "PathLike | Model",
    inputs: Paths,
    out: PathLike = "review",
    *,
    split: str | None = None,
    predictions: Paths | None = None,
    device: str | None = None,
    fusion: str | None = None,
    flips: bool = False,
    max_miss: float | None = None,
    min_dice: float | str | None = None,
    max_poor: float | None = None,
    measure: str | None = None,
    fill_gaps: bool = False,
    spot_checks: int | None = None,
) -> "PredictResult":
    """Write a mask and maps for each image to the folder `out`, with a list and a page of the cases to review.

    `inputs` is a file, a folder or a manifest, or a list of those. For images in memory, see `Model.predict` and
    `Model.predict_many`. A bad file doesn't stop the rest: it is in the result's `failures`.

    `split` picks one split of a manifest. `predictions` is a folder of another model's outputs, for a checker to
    judge or for a trained model to give its second opinion on. The other options are those of `Model.predict`.
    Given the model's folder, a second call keeps the cases that are finished; given a `Model`, it predicts them anew.

    `spot_checks` is about how many cases are drawn at random for a person to check. By default they are those of a
    tenth of the patients, and of at most 50.
    """
    from trustseg.workflows.predict.run import predict as run

    fix = "Give files, folders or a manifest. For images in memory, call model.predict or model.predict_many."
    paths = as_paths(inputs, "inputs", fix)
    with watching() as watcher:
        return run(
            as_model(model, *paths),
            paths,
            as_path(out, "out"),
            PredictOptions(fusion, flips, max_miss, min_dice, measure, max_poor),
            predictions=as_places(predictions),
            split=split,
            fill_gaps=fill_gaps,
            spot_checks=spot_checks,
            device=device,
            progress=watcher.progress,
        )


@checked
def cohort(
    folder: PathLike, out: PathLike = "results", *, join: PathLike | None = None, by: str | None = None
) -> "CohortResult":
    """Measure the final masks of a folder that `predict` wrote, and estimate each class's mean.

    The table, the masks, the means and a page are written to `out`. The means are corrected for the model's bias, by
    the spot checks or else by its calibration patients. `join` is a CSV or Excel table whose columns are added by case
    or patient, and `by` names one of them, for each subset's mean and their differences.
    """
    from trustseg.workflows.cohort.run import cohort as run

    table = None if join is None else as_path(join, "join", "Give the path of a CSV or Excel table.")
    with watching() as watcher:
        return run(as_path(folder, "folder"), as_path(out, "out"), table, by, watcher.progress)


@checked
def evaluate(
    model: "PathLike | Model | Callable[..., Any]",
    data: PathLike | Study | None = None,
    out: PathLike | None = None,
    *,
    split: str | None = None,
    predictions: Paths | None = None,
    reference: str | None = None,
    corruptions: bool = False,
    device: str | None = None,
    fusion: str | None = None,
    flips: bool = False,
    max_miss: float | None = None,
    min_dice: float | str | None = None,
    max_poor: float | None = None,
    measure: str | None = None,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    raters: str | None = None,
    ignore: Ignore = None,
    labels: Labels = None,
    threshold: float | None = None,
    fill_gaps: bool = False,
) -> "EvaluateResult":
    """Score a model against raters. With `out`, the tables and a report are written to that folder.

    `model` is whatever `calibrate` takes. The test split is scored, or without one, every group that the model has
    not seen; `split` chooses "train", "val", "test" or "all". `reference` names one rater to score against, in place
    of all. `corruptions` also corrupts each image, to measure how the uncertainty responds. `predictions` is as in
    `predict`, and the options from `fusion` to `measure` are those of `Model.predict`.

    Masks are read as they were for training, except where an argument says otherwise: see `check`.
    """
    from trustseg.workflows.evaluate.run import evaluate as run

    reading = given_options(images, masks, raters, ignore, labels, threshold, fill_gaps)
    model_or_predictions = as_model(model, data, functions=True)
    options = PredictOptions(fusion, flips, max_miss, min_dice, measure, max_poor)
    with watching() as watcher:
        return run(
            model_or_predictions,
            as_data(data),
            reading,
            None if out is None else as_path(out, "out"),
            options,
            predictions=as_places(predictions),
            split=split,
            reference=reference,
            corruptions=corruptions,
            device=device,
            progress=watcher.progress,
        )


@checked
def fuse(
    data: PathLike | Study | None = None,
    out: PathLike = "fused",
    *,
    method: str = "majority",
    config: Config = None,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    raters: str | None = None,
    ignore: Ignore = None,
    labels: Labels = None,
    threshold: float | None = None,
    fill_gaps: bool = False,
) -> "FuseResult":
    """Combine each case's masks into one, without a model, and write it to a folder of its own in `out`.

    `method` is "majority", "staple", "mean", "union" or "intersection". For how data is read, see `check`.
    """
    from trustseg.workflows.fuse import fuse as run

    options = options_from(config, given_options(images, masks, raters, ignore, labels, threshold, fill_gaps))
    with watching() as watcher:
        return run(as_data(data), options, method, as_path(out, "out"), watcher.progress)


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
            as_model(model, data),
            as_data(data),
            reading,
            as_path(out, "out"),
            settings,
            device=device,
            started=watcher.started,
            progress=watcher.progress,
        )


@checked
def compare(
    data: PathLike | Study | None = None,
    out: PathLike = "comparison",
    *,
    methods: str | Sequence[str] | None = None,
    predictions: Paths | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    seeds: int = 1,
    seed: int | None = None,
    folds: int | None = None,
    split: str | None = None,
    preset: str | None = None,
    config: Config = None,
    device: str | None = None,
    images: PathLike | None = None,
    masks: PathLike | None = None,
    raters: str | None = None,
    ignore: Ignore = None,
    labels: Labels = None,
    threshold: float | None = None,
    fill_gaps: bool = False,
) -> "CompareResult":
    """Train and score several methods on one split with equal budgets. Call it again to go on, or to add more.

    Each of the `methods` is a name such as "softmax", a name with settings such as "tms:fusion=weighted", or a config
    file. `minutes` or `epochs` is the budget of each run, and `seeds` says how often each is trained, from `seed` on.
    `folds` cross-validates over all cases; otherwise `split` is scored, by default test. `preset` and `config` hold
    settings for all, as in `train`. A run that fails doesn't stop the others: see the column `failed`.

    Each of the `predictions` is a folder of another model's outputs, which gets a row without any training. All rows
    are then scored on the cases that every folder has.
    """
    from trustseg.workflows.compare.run import compare as run

    if not isinstance(methods, str | Sequence | None):
        raise InputError(f"methods can't be {methods!r}.", 'Give a list such as ["tms", "softmax"].')
    with watching() as watcher:
        return run(
            as_data(data),
            methods,
            as_path(out, "out"),
            predictions=as_places(predictions),
            minutes=minutes,
            epochs=epochs,
            seeds=seeds,
            seed=seed,
            folds=folds,
            split=split,
            config=as_config(config),
            preset=preset,
            reading=given_options(images, masks, raters, ignore, labels, threshold, fill_gaps),
            device=device,
            progress=watcher.progress,
        )


@checked
def export(model: "PathLike | Model", out: PathLike = "export") -> "ExportResult":
    """Write a trained model as ONNX, to predict where torch is not installed. `trustseg.load` opens the folder."""
    from trustseg.workflows.export import export as run

    return run(as_model(model), as_path(out, "out"))
