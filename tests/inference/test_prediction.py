from dataclasses import replace

import numpy as np
import pytest
from studies import REACH, blob, read_rows, save

import trustseg
from trustseg import metrics
from trustseg.evidence.fusion import FUSIONS
from trustseg.inference.source import maps_of
from trustseg.io.read import from_array
from trustseg.trust.quality_features import patch_score


@pytest.fixture
def case():
    image, inside = blob(np.random.default_rng(99))
    return image, np.array([inside + reach > 0 for reach in REACH.values()], np.uint8)


def test_maps_are_valid_and_match_the_raters(model, case):
    image, masks = case
    result = model.predict(image)
    assert result.probability.shape == (2, 32, 32)
    np.testing.assert_allclose(result.probability.sum(0), 1, atol=1e-5)
    assert 0 <= result.aleatoric.min() <= result.aleatoric.max() <= np.log(2)
    assert 0 <= result.epistemic.min() <= result.epistemic.max() <= 1
    assert metrics.dice(result.mask, masks[1]) > 0.88
    assert metrics.ncc(result.aleatoric, masks) > 0.7
    assert result.expected_dice == pytest.approx(metrics.soft_dice(result.probability, masks), abs=0.08)
    assert result.expected_dice_range[0] <= result.expected_dice <= result.expected_dice_range[1]


def test_heads_learn_who_draws_large(model, case):
    image, masks = case
    raters = model.predict(image).raters
    for rater, drawn in zip(REACH, masks, strict=True):
        assert np.count_nonzero(raters[rater]) == pytest.approx(np.count_nonzero(drawn), rel=0.2)


def test_samples_are_seeded_and_spread_like_the_raters(model, case):
    image, masks = case
    result = model.predict(image)
    samples = result.sample(30, seed=1)
    assert np.array_equal(samples, result.sample(30, seed=1))
    assert not np.array_equal(samples, result.sample(30, seed=2))
    assert samples.sum((1, 2)).std() == pytest.approx(masks.sum((1, 2)).std(), rel=0.3)
    assert metrics.ged(samples, masks) < 0.12


def test_a_file_and_its_array_agree(model, case, tmp_path):
    image = case[0]
    expected = model.predict(save(tmp_path / "a.png", image)).probability
    for array in (image, image[None], image.astype(float), np.dstack([image] * 3)):
        np.testing.assert_allclose(model.predict(array).probability, expected, atol=1e-4)


def test_sizes_are_physical_where_spacing_is_known(model, case):
    image, masks = case
    plain, scaled = model.predict(image).sizes["ball"], model.predict(image, spacing=(0.5, 0.5)).sizes["ball"]
    assert (plain.unit, plain.value) == ("px", model.predict(image).mask.sum())
    assert (scaled.unit, scaled.value) == ("mm²", plain.value / 4)
    assert (plain.low, plain.high) == pytest.approx(np.count_nonzero(masks[::2], axis=(1, 2)).tolist(), rel=0.3)


def test_the_outer_outline_grows_as_less_may_be_missed(model, case):
    loose, tight = (model.predict(case[0], max_miss=share) for share in (0.3, 0.07))
    assert (tight.outer >= loose.outer).all() and tight.outer.sum() > loose.outer.sum()
    assert model.predict(case[0], max_miss=0.01).outer is None
    assert "99 calibration groups" in model.promises(max_miss=0.01)[0]


@pytest.mark.parametrize("fusion", sorted(set(FUSIONS) - {"pooled"}))
def test_fusion_changes_without_retraining_and_withdraws_the_promises(model, case, fusion):
    own, other = model.predict(case[0]), model.predict(case[0], fusion=fusion)
    assert np.isfinite(other.probability).all() and not np.allclose(own.probability, other.probability, atol=0.01)
    assert other.outer is None and other.decision == "review"


def test_flip_averaging_is_symmetric(model, case):
    straight, mirrored = (model.predict(image, flips=True).probability for image in (case[0], case[0][:, ::-1]))
    np.testing.assert_allclose(straight, mirrored[..., ::-1], atol=1e-4)


def test_unfamiliar_images_are_flagged(model, case):
    image = case[0]
    noisy = (image + np.random.default_rng(0).normal(0, 40, image.shape)).clip(0, 255)
    for strange in (noisy, 255 - image, image // 3 + 100, np.zeros_like(image)):
        result = model.predict(strange)
        assert result.unfamiliar and result.decision == "review" and result.expected_dice_range == (0, 1)
        assert np.isnan(result.expected_dice)
        assert result.novelty > model.predict(image).novelty


def test_a_large_image_is_tiled_onto_its_own_grid(model):
    rng = np.random.default_rng(5)
    parts = [[blob(rng) for _ in range(3)] for _ in range(2)]
    image, inside = (np.block([[part[kind] for part in row] for row in parts])[:61, :93] for kind in (0, 1))
    assert metrics.dice(model.predict(image).mask, inside > 0) > 0.85


@pytest.mark.parametrize("shape", [(1, 1), (5, 70), (33, 31)])
def test_any_size_comes_back_whole(model, shape):
    assert model.predict(np.full(shape, 60, np.uint8)).mask.shape == shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": np.full((32, 32), np.nan)}, "NaN"),
        ({"image": np.where(np.eye(32), np.finfo("f4").min, 60)}, "impossible value -3.4e"),
        ({"image": np.full((32, 32), 1e300)}, "impossible value"),
        ({"image": "nowhere.png"}, "nowhere.png"),
        ({"fusion": "best"}, "weighted"),
        ({"max_miss": 10}, "between 0 and 1"),
        ({"spacing": (1,)}, "each spatial axis"),
    ],
)
def test_bad_input_is_named(model, case, options, message):
    with pytest.raises(trustseg.InputError, match=message):
        model.predict(**{"image": case[0]} | options)


def test_memory_is_estimated_before_it_is_taken(model, monkeypatch):
    monkeypatch.setattr("trustseg.inference.network_source.available_memory", lambda: 10**8)
    with pytest.raises(trustseg.InputError, match=r"need about 0\.5 GB"):
        model.predict(np.zeros((3000, 3000), np.uint8))
    source = model.source
    drawing = source.plan.model_copy(update={"method": source.plan.method.model_copy(update={"draws": 50})})
    with pytest.raises(trustseg.InputError, match=r"need about 2\.2 GB"):
        maps_of(replace(source, plan=drawing), from_array(np.zeros((3000, 3000), np.uint8), 2, 1))


@pytest.mark.parametrize(("size", "window"), [(None, (4, 4)), ((32, 32), (8, 12)), ((16, 48), (16, 8))])
def test_the_patch_scores_window_is_measured_on_a_fixed_input_grid(model, case, size, window):
    plan = model.plan.model_copy(update={"input": model.plan.input.model_copy(update={"size": size})})
    settings = model.settings.model_copy(update={"patch_side": 4})
    result = replace(model, source=replace(model.source, plan=plan), settings=settings).predict(
        np.tile(case[0], (2, 3))
    )
    uncertainty = result.aleatoric + result.epistemic
    assert result.patch == window
    assert result.patch_score == pytest.approx(patch_score(uncertainty, window))


def test_a_prediction_shows_itself(model, case):
    result = model.predict(case[0])
    assert result._repr_png_().startswith(b"\x89PNG")
    assert len(result.plot().axes) >= 4
    assert "ball" in repr(result)


def test_the_kept_step_is_in_the_history(model_folder, model):
    history = read_rows(model_folder / "history.csv")
    assert float(history[-1]["loss"]) < float(history[0]["loss"]) / 2
    assert str(model.provenance["kept_step"]) in [row["step"] for row in history]


def test_a_network_that_gives_nan_fails_the_case(model_folder, case):
    import torch

    from trustseg.store.model_folder import load_torch_model

    model = load_torch_model(model_folder, torch.device("cpu"))
    model.source.network.head.bias.data[0] = np.nan
    with pytest.raises(trustseg.InputError, match="map of the array holds NaN"):
        model.predict(case[0])
