"""The map of where an image is unfamiliar, from training to the files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from other_models import pixels
from scipy import ndimage, special
from scipy.spatial.distance import cdist
from studies import blob, save, tiny, write_study

import trustseg
from trustseg.inference.novelty_fitting import with_novelty_map
from trustseg.networks.novelty_bank import NoveltyBank
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import Roles
from trustseg.trust.settings import PredictOptions
from trustseg.workflows.calibrate import calibrate
from trustseg.workflows.export import export

pytestmark = pytest.mark.usefixtures("few_repeats")


def with_stripes(image):
    """In the first corner, away from the ball."""
    changed, corner = image.copy(), (slice(10),) * image.ndim
    changed[corner] = 255 * (np.indices(changed[corner].shape)[-1] // 2 % 2)
    return changed


def assert_dark_but_for_stripes(model, image, inside, **options):
    clean, striped = (model.predict(own, **options).novelty_map for own in (image, with_stripes(image)))
    assert clean.shape == image.shape and clean.min() >= 0 and striped.max() <= 1
    assert np.median(clean) < 0.1 and np.median(clean[inside > 0]) < 0.25
    assert np.median(striped[(slice(8),) * image.ndim]) > 0.8 > 0.25 > striped[(slice(-6, None),) * image.ndim].mean()


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_map_is_the_smoothed_distance_to_the_nearest_prototype(ndim):
    rng, grid = np.random.default_rng(0), (2, 3, 4)[-ndim:]
    fine, coarse = rng.random((3, *(2 * side for side in grid))), rng.random((2, *grid))
    spread, prototypes = rng.uniform(0.5, 2, 5), rng.uniform(0, 0.5, (7, 6))
    blocks = fine.reshape(3, *(n for side in grid for n in (side, 2))).mean(tuple(range(2, 2 * ndim + 1, 2)))
    points = np.concatenate([blocks, coarse]).reshape(5, -1).T / spread / np.sqrt(5)
    points = np.column_stack([points, np.full(len(points), 0.3)])
    nearest = cdist(points / np.linalg.norm(points, axis=1, keepdims=True), prototypes).min(1).reshape(grid)
    wanted = special.expit((ndimage.uniform_filter(nearest, 3, mode="nearest") - 0.5) / 0.1)
    bank = NoveltyBank(torch.tensor(1), *(torch.tensor(own).float() for own in (spread, prototypes, 0.5, 0.1)))
    assert bank([torch.tensor(own[None]) for own in (fine, coarse)], grid)[0, 0] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(("shape", "flips"), [((32, 32), False), ((32, 32), True), ((70, 45), False)])
def test_tissue_and_structure_stay_dark_and_a_foreign_thing_glows(model, shape, flips):
    assert_dark_but_for_stripes(model, *blob(np.random.default_rng(1), shape), flips=flips)


@pytest.mark.parametrize(("inputs", "folds"), [({}, None), ({"slices": 0}, None), ({}, 2)])
def test_volumes_slices_and_folds_have_it(tmp_path, inputs, folds):
    shape = (32, 32) if folds else (24, 24, 24)
    study = write_study(tmp_path, splits=(8, 2, 0), shapes=(shape,), ending=".png" if folds else ".nii.gz")
    config = tiny(input=inputs, training={"batch": 2} | ({"ship": "folds"} if folds else {}))
    model = trustseg.train(study, out=tmp_path / "model", epochs=5, folds=folds, config=config)
    assert_dark_but_for_stripes(model, *blob(np.random.default_rng(1), shape))


def test_it_is_written_and_an_old_model_leaves_none_behind(model, study, tmp_path):
    result = model.predict(image := study.parent / "images/c70.png")
    result.save(tmp_path)
    assert tifffile.imread(tmp_path / "novelty.tif").ndim == 2
    old = trustseg.load(Path(__file__).parents[1] / "stored/format-1/model").predict(image)
    old.save(tmp_path)
    assert old.novelty_map is None and not list(tmp_path.glob("novelty*"))


def test_no_time_still_gives_a_map_and_one_group_gives_none(model, study):
    study = inspect(study, DataOptions()).study
    first, second, *_ = study.cases
    assert with_novelty_map(model.source, study, Roles([first, second], [], []), 0).novelty_bank
    alone = Roles([first, replace(second, group=first.group)], [], [])
    assert with_novelty_map(model.source, study, alone).novelty_bank is None


def test_a_new_site_goes_dark_and_an_export_that_cannot_follow_gives_no_map(model, model_folder, tmp_path, caplog):
    site, rng = write_study(tmp_path, splits=(0, 8, 1)), np.random.default_rng(0)
    for path in sorted((tmp_path / "images").iterdir()):
        save(path, (pixels(path) + rng.normal(0, 40, (32, 32))).clip(0, 255).astype(np.uint8))
    before = model.predict(path).novelty_map
    exported = export(model_folder, tmp_path / "export").graph.parent
    assert trustseg.load(exported).predict(path).novelty_map == pytest.approx(before, abs=1e-3)
    for number, folder in enumerate((model_folder, exported)):
        calibrate(folder, site, {}, tmp_path / str(number), PredictOptions())
    after, of_export = (trustseg.load(tmp_path / name).predict(path).novelty_map for name in "01")
    assert np.median(before) > 0.5 > 0.1 > np.median(after)
    assert of_export is None and "can't renew its novelty map" in caplog.text
