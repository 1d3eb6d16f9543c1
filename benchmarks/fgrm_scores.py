"""The scores of the FGRM paper's table, and those that it leaves out."""

import io
import time
from collections import defaultdict

import numpy as np
from PIL import Image
from scipy import ndimage, optimize, special
from sets import rated_cases

from trustseg import metrics
from trustseg.inference.corruption_response import stress
from trustseg.inference.source import maps_of
from trustseg.io.read import read_image
from trustseg.metrics.undefined import mean_of_defined
from trustseg.transforms.preprocess import resize
from trustseg.trust.calibration import Calibration, fit_calibration, sample_pixels
from trustseg.votes import majority, winner

CORRUPTED = 40  # each kind at each severity, twice
CORRUPTED_ANEW = 15  # each new kind at each severity


def only(case):
    """The maps of the one structure."""
    (maps,) = case.structures.values()
    return maps


def blur(values, severity, rng):
    return ndimage.gaussian_filter(values, (1, 2, 3, 4, 6)[severity], axes=range(1, values.ndim))


def impulses(values, severity, rng):
    hit = rng.random(values.shape) < (0.03, 0.06, 0.09, 0.17, 0.27)[severity]
    return np.where(hit, rng.integers(2, size=values.shape), values)


def jpeg(values, severity, rng):
    file, picture = io.BytesIO(), Image.fromarray((255 * values).round().astype(np.uint8).transpose(1, 2, 0).squeeze())
    picture.save(file, "JPEG", quality=(25, 18, 15, 10, 7)[severity])
    return np.atleast_3d(Image.open(file)).transpose(2, 0, 1) / 255


def post_hoc(source, study, cases):
    """Temperature scaling by likelihood, and trustseg's own calibration, both fitted on those cases."""
    rng = np.random.default_rng(0)
    pairs = rated_cases(study, cases)
    pixels = [sample_pixels(only(maps_of(source, image)).probability, masks, rng) for image, masks in pairs]
    logs = np.log(np.concatenate([case.probability for case in pixels], 1).clip(1e-30))
    votes = np.concatenate([case.votes * case.weights for case in pixels], 1)
    fit = optimize.minimize_scalar(lambda scale: -(votes * special.log_softmax(scale * logs, 0)).sum(), bounds=(0.1, 9))
    return {"temperature": Calibration(float(fit.x)), "calibrated": fit_calibration(pixels)}


def score(source, study, cases, calibrations):
    scores = defaultdict(list)
    mean, deviation = (np.float32(values)[:, None, None] for values in (source.plan.input.mean, source.plan.input.std))

    def epistemic(picture):
        return only(source.maps_of_prepared((picture - mean) / deviation)).epistemic

    for number, (image, masks) in enumerate(rated_cases(study, cases)):
        started = time.process_time()
        probability = only(maps_of(source, image)).probability
        scores["ms"].append(1000 * (time.process_time() - started))
        reference = majority(masks, len(probability))
        maps = {"": probability} | {f" {name}": fitted.apply(probability) for name, fitted in calibrations.items()}
        for suffix, values in maps.items():
            scores["ECE" + suffix].append(metrics.top_label_ece(values, masks))
            scores["MI" + suffix].append(metrics.confidence_mi(values, masks))
            scores["Dice" + suffix].append(metrics.dice(winner(values), reference))

        small = resize(image.array.astype(np.float32), source.plan.input.working_shape(image.geometry))
        small = small.round().astype(np.uint8)  # shrinking it afterwards would average noise and pixelation away
        if number < CORRUPTED:
            for key, value in stress(epistemic, small, number).items():
                scores[key].append(value)
        if number < CORRUPTED_ANEW:
            for key, value in stress(epistemic, small, number, (blur, impulses, jpeg)).items():
                scores[f"{key} new"].append(value)
    return {key: mean_of_defined(values) for key, values in scores.items()}


def score_anomalies(source, folder):
    """RoadAnomaly marks its objects with the value 2."""
    paths = sorted((folder / "images").iterdir())
    maps = [only(maps_of(source, read_image(path))).epistemic for path in paths]
    masks = [np.asarray(Image.open(folder / "masks" / f"{path.stem}.png")) == 2 for path in paths]
    auroc, precision = metrics.anomaly_scores(maps, masks)
    return {"AUROC": auroc, "AP": precision, "AP by chance": float(np.mean(masks))}
