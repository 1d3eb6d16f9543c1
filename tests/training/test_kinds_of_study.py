"""What the paper can't do, each trained from files to a prediction."""

import json

import nibabel
import numpy as np
import pytest
from studies import REACH, TINY, blob, by_reach, save, tiny, write_study

import trustseg
from trustseg.metrics import dice


@pytest.fixture
def new():
    return blob(np.random.default_rng(99))


def trained(tmp_path, draw, epochs=40, **options):
    return trustseg.train(write_study(tmp_path, draw), out=tmp_path / "model", epochs=epochs, config=TINY, **options)


def test_a_skipped_case_is_not_an_empty_mask(tmp_path, new):
    def draw(inside, number):
        masks = by_reach(inside, number)
        if number % 3:
            del masks["large", "ball"]
        return masks | ({("latecomer", "ball"): inside > 0} if number >= 24 else {})

    raters = trained(tmp_path, draw).predict(new[0]).raters
    assert dice(raters["large"], new[1] + REACH["large"] > 0) > 0.85
    assert set(raters) == set(REACH)


def test_anonymous_raters_keep_their_spread(tmp_path, new):
    def draw(inside, number):
        reaches = np.random.default_rng(number).permutation([-1.5, 0, 1.5, np.inf])
        return {(str(slot), "ball"): inside > reach for slot, reach in enumerate(reaches)}

    result = trained(tmp_path, draw, raters="anonymous").predict(new[0])
    areas = result.sample(40, seed=0).sum((1, 2))
    assert not result.raters
    assert np.mean(areas == 0) == pytest.approx(0.25, abs=0.08)
    assert areas.max() > 1.8 * np.quantile(areas[areas > 0], 0.1)


def test_one_rater_with_three_classes_and_an_ignored_value(tmp_path, new):
    def labels(inside):
        return np.select([inside > 2.5, inside > -1], [9, 4])

    def draw(inside, number):
        mask = labels(inside)
        mask[:, 14:17] = 200
        return {("only", "ball"): mask}

    result = trained(tmp_path, draw, epochs=60, ignore=200).predict(new[0])
    assert result.probability.shape == (3, 32, 32)
    assert dice(result.mask, np.searchsorted([0, 4, 9], labels(new[1]))) > 0.8
    result.save(tmp_path / "out")
    assert set(np.unique(np.load(tmp_path / "out" / "mask.npy"))) == {0, 4, 9}


def test_overlapping_structures_share_one_network(tmp_path, new, run):
    def draw(inside, number):
        return {("a", "disc"): inside > -1, ("b", "disc"): inside > 0} | (
            {("a", "cup"): inside > 2.5} if number % 4 else {}
        )

    result = trained(tmp_path, draw).predict(new[0])
    assert dice(result["cup"].mask, new[1] > 2.5) > 0.75 and dice(result["disc"].mask, new[1] > -0.5) > 0.85
    assert list(result["cup"].raters) == ["a"]
    with pytest.raises(trustseg.InputError, match="Pick one"):
        _ = result.mask
    assert run("predict", tmp_path / "model", tmp_path / "images" / "c00.png", "--out", tmp_path / "p").exit_code == 0
    assert (tmp_path / "p" / "c00" / "cup" / "mask.png").exists()
    assert run("evaluate", tmp_path / "model", tmp_path / "study.csv", "--out", tmp_path / "e").exit_code == 0
    assert set(json.loads((tmp_path / "e" / "metrics.json").read_text())["structures"]) == {"cup", "disc"}


def test_mixed_sizes_from_patterns_with_the_default_network_and_augmentation(tmp_path, new):
    write_study(tmp_path, splits=(12, 0, 0), shapes=[(32, 32), (41, 29), (30, 50)])
    patterns = {"images": f"{tmp_path}/images/{{case}}.png", "masks": f"{tmp_path}/masks/ball/{{rater}}/{{case}}.png"}
    model = trustseg.train(out=tmp_path / "model", epochs=30, config={"network": {"pretrained": False}}, **patterns)
    assert dice(model.predict(new[0]).mask, new[1] > 0) > 0.75


def test_a_single_case_trains_and_promises_nothing(tmp_path, new, caplog):
    model = trustseg.train(write_study(tmp_path, splits=(1, 0, 0)), out=tmp_path / "model", epochs=60, config=TINY)
    assert dice(model.predict(tmp_path / "images" / "c00.png").mask, blob(np.random.default_rng(0))[1] > 0) > 0.85
    assert "no validation cases" in caplog.text
    assert model.predict(new[0]).outer is None and model.predict(new[0]).decision == "review"


def test_volumes_come_back_on_their_own_grid_however_they_are_stored(tmp_path, run):
    study = write_study(tmp_path, splits=(8, 2, 0), shapes=[(24, 24, 20)], ending=".nii.gz")
    config = tiny(training={"patch": [16, 16, 16], "tile": [16, 16, 16], "batch": 4}, augmentation={"rotation": 20})
    model = trustseg.train(study, out=tmp_path / "model", epochs=50, config=config)
    image, inside = blob(np.random.default_rng(99), (23, 27, 21))
    plain = model.predict(save(tmp_path / "plain.nii.gz", image))
    assert dice(plain.mask, inside > 0) > 0.8
    assert plain.sizes["ball"].unit == "mm³"

    # The same ball with its axes swapped, one reversed, one at half the resolution, and the whole slightly oblique.
    turn = nibabel.eulerangles.euler2mat(0.1, 0.05, 0)
    affine = nibabel.affines.from_matvec(turn @ np.array([[0, 0, -1], [2, 0, 0], [0, 1, 0]]), [5, -7, 9])
    stored = lambda array: array[::-1, ::2].transpose(1, 2, 0)  # noqa: E731
    odd = save(tmp_path / "odd.nii.gz", stored(image), affine)
    assert run("predict", tmp_path / "model", odd, "--out", tmp_path / "out").exit_code == 0
    for name in ("mask", "probability", "aleatoric", "epistemic"):
        written = nibabel.load(tmp_path / "out" / "odd" / f"{name}.nii.gz")
        assert written.shape == (14, 21, 23)
        np.testing.assert_allclose(written.affine, affine, atol=1e-5)
    assert dice(np.asarray(nibabel.load(tmp_path / "out/odd/mask.nii.gz").dataobj), stored(plain.mask)) > 0.85
