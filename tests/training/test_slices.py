"""A volume that a 2D network takes slice by slice is a volume to the user."""

import json

import nibabel
import numpy as np
import pytest
from studies import blob, save, tiny, write_study

import trustseg
from trustseg.methods import NAMES
from trustseg.metrics import dice
from trustseg.plan.schema import InputPlan
from trustseg.transforms.preprocess import network_input

THICK = np.diag([1.0, 3.0, 1.0, 1.0])
SLICES = {"input": {"slices": 1, "context": 1}}


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thick")
    return write_study(folder, splits=(8, 4, 2), shapes=[(24, 12, 28)], ending=".nii.gz", affine=THICK)


@pytest.fixture(scope="module")
def sliced(volumes):
    trustseg.train(volumes, out=volumes.with_name("model"), epochs=80, config=tiny(**SLICES))
    return volumes.with_name("model")


def test_neighbouring_slices_are_channels_and_blank_past_the_ends():
    image = np.arange(1, 9, dtype=np.float32).reshape(2, 4, 1, 1)
    plan = InputPlan(ndim=3, channels=2, slices=0, context=1)
    assert network_input(image, [1, 0, 0], [1, 1], plan).ravel().tolist() == [1, 2, 3, 5, 6, 7]
    assert network_input(image, [3, 0, 0], [1, 1], plan).ravel().tolist() == [3, 4, 0, 7, 8, 0]


def test_the_maps_are_the_same_however_the_volume_is_stored(sliced, tmp_path):
    model, (image, inside) = trustseg.load(sliced), blob(np.random.default_rng(99), (23, 14, 27))
    plain = model.predict(save(tmp_path / "plain.nii.gz", image, THICK))
    assert dice(plain.mask, inside > 0) > 0.85 and plain.sizes["ball"].unit == "mm³"
    stored = lambda array: array[:, ::-1].transpose(1, 2, 0)  # noqa: E731
    affine = nibabel.affines.from_matvec(np.array([[0, 0, 1], [-3, 0, 0], [0, 1, 0]]))
    turned = model.predict(save(tmp_path / "turned.nii.gz", stored(image), affine))
    np.testing.assert_allclose(turned.probability[1], stored(plain.probability[1]), atol=1e-5)
    assert dice(model.predict(tmp_path / "plain.nii.gz", flips=True).mask, inside > 0) > 0.85


@pytest.mark.usefixtures("few_repeats")
def test_it_is_exported_tuned_trained_on_and_evaluated(sliced, volumes, tmp_path, run):
    scan = volumes.with_name("images") / "c13.nii.gz"
    before = trustseg.load(sliced).predict(scan)
    assert run("export", sliced, "--out", tmp_path / "export").exit_code == 0
    np.testing.assert_allclose(
        trustseg.load(tmp_path / "export").predict(scan).probability, before.probability, atol=1e-3
    )
    for reward in ("calibration", "ood"):
        tuned = trustseg.tune(sliced, volumes, out=tmp_path / reward, reward=reward, steps=2)
        assert dice(tuned.predict(scan).mask, before.mask) > 0.9
    assert run("train", volumes, "--from", sliced, "--out", tmp_path / "on", "--epochs", 5).exit_code == 0
    assert run("evaluate", tmp_path / "on", volumes, "--out", tmp_path / "scores").exit_code == 0
    assert json.loads((tmp_path / "scores" / "metrics.json").read_text())["dice"] > 0.8


@pytest.mark.parametrize("method", NAMES)
def test_every_method_takes_slices(method, tmp_path):
    study = write_study(tmp_path, splits=(2, 0, 0), shapes=[(16, 3, 16)], ending=".nii.gz", affine=THICK)
    model = trustseg.train(study, out=tmp_path / "model", method=method, epochs=1, config=tiny(**SLICES))
    result = model.predict(tmp_path / "images" / "c00.nii.gz")
    assert result.sample(2, seed=0).shape == (2, 16, 3, 16)
    np.testing.assert_allclose(result.probability.sum(0), 1, atol=1e-4)


def test_its_weights_are_refused_for_a_3d_network(sliced, volumes, tmp_path):
    with pytest.raises(trustseg.InputError, match=r"weights of --from are for input\.slices 1"):
        trustseg.train(volumes, out=tmp_path, start=sliced, config={"input": {"slices": None}})
