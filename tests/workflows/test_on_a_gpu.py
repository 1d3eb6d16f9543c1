"""Every command that uses torch, on an imitated CUDA and an imitated MPS device. A broken rule fails the test."""

import signal

import numpy as np
import pytest
import torch
from imitated_gpu import imitated
from other_models import two_structures, write_outputs
from studies import blob, tiny, write_study

import trustseg
from trustseg.methods import NAMES
from trustseg.plan.schema import Plan
from trustseg.runtime.progress import Watcher, watched_by

pytestmark = pytest.mark.usefixtures("few_repeats")
on_both = pytest.mark.parametrize("kind", ["cuda", "mps"])

IMAGE = blob(np.random.default_rng(1), (45, 38))[0]


def config(**sections):
    """Small, but with the device's own precision, and all that computes on it: warps, resampling and tiles."""
    given = {
        "augmentation": {"rotation": 20, "intensity": 0.1},
        "input": {"position": True, "scale": 0.7},
        "method": {"presence": True},
    }
    settings = tiny(**given | sections)
    if "precision" not in sections.get("training", {}):
        del settings["training"]["precision"]
    return settings


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("small"), splits=(4, 2, 3))


@pytest.fixture(scope="module")
def trained(small):
    trustseg.train(small, small.parent / "model", epochs=20, config=config(), device="cpu")
    return small.parent / "model"


@pytest.mark.parametrize(
    ("kind", "capability", "precision"), [("cuda", 8, "bf16"), ("cuda", 7, "fp16"), ("mps", 0, "fp32")]
)
def test_train_is_stopped_and_resumed(small, tmp_path, kind, capability, precision):
    def stop(stage, share, detail):
        if stage == "Training" and share > 0:
            signal.raise_signal(signal.SIGINT)

    with imitated(kind, capability=capability) as gpu:
        with watched_by(Watcher(stop)), pytest.raises(KeyboardInterrupt):
            trustseg.train(small, tmp_path, epochs=3, config=config())
        gpu.operators.clear()
        model = trustseg.train(small, tmp_path, resume=True)
    assert "convolution_backward" in gpu.operators
    assert (model.provenance["device"], model.plan.training.precision) == (kind, precision)


@on_both
def test_train_with_folds_then_from_that_model_and_tune_it(small, tmp_path, kind):
    with imitated(kind):
        settings = config(training={"select": "last"})
        trustseg.train(small, tmp_path / "folds", epochs=1, folds=2, config=settings)
        model = trustseg.train(small, tmp_path / "from", epochs=1, start=tmp_path / "folds")
        trustseg.tune(tmp_path / "folds", small, tmp_path / "tuned", recipe="scale", steps=1)
    assert model.provenance["device"] == kind


@on_both
def test_studies_that_lack_a_structure_are_joined_and_trained_on_from_a_model(small, tmp_path, kind):
    other = write_study(tmp_path, two_structures, splits=(2, 2, 0), seed=1)
    settings = config(method={"loss": "paper", "evidence": "softplus", "fusion": "weighted", "sampling": "dirichlet"})
    with imitated(kind) as gpu:
        trustseg.train([small, other], tmp_path / "joined", epochs=1, config=settings)
        steered = {"training": {"select": "soft_dice"}}
        model = trustseg.train(small, tmp_path / "from", epochs=1, start=tmp_path / "joined", config=steered)
    assert "convolution_backward" in gpu.operators and len(model.source.structures) == 2


@pytest.mark.parametrize(
    ("kind", "slices", "used"), [("cuda", None, "cuda"), ("cuda", 0, "cuda"), ("mps", None, "cpu"), ("mps", 0, "mps")]
)
def test_volumes_are_trained_on_and_predicted(tmp_path, kind, slices, used):
    study = write_study(tmp_path, splits=(2, 2, 1), shapes=[(14, 18, 16)], ending=".nii.gz")
    settings = config(input={"slices": slices, "scale": 1.3, "position": True}, training={"batch": 2})
    with imitated(kind, capability=7):
        model = trustseg.train(study, tmp_path / "model", epochs=1, config=settings)
        result = trustseg.predict(tmp_path / "model", study, tmp_path / "review", split="test")
    assert model.provenance["device"] == used and len(result.rows) == 1 and not result.failures


@pytest.mark.parametrize(("kind", "encoder"), [("cuda", "test_vit"), ("mps", "test_vit"), ("mps", "test_convnext")])
def test_an_encoder_from_timm_is_trained(small, tmp_path, kind, encoder):
    with imitated(kind) as gpu:
        settings = config(network={"encoder": encoder, "pretrained": False})
        trustseg.train(small, tmp_path, epochs=1, config=settings)
    assert "native_layer_norm_backward" in gpu.operators


@on_both
def test_predict_gives_the_maps_of_the_cpu(small, trained, tmp_path, run, kind):
    wanted = trustseg.load(trained, device="cpu").predict(IMAGE, flips=True)
    with imitated(kind) as gpu:
        assert run("predict", trained, small, "--split", "test", "--out", tmp_path, "--device", kind).exit_code == 0
        assert "convolution" in gpu.operators
        found = trustseg.load(trained).predict(IMAGE, flips=True)
    np.testing.assert_allclose(found.probability, wanted.probability, atol=1e-4)


def test_a_fault_that_is_planted_in_a_command_is_caught_with_its_place(small, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: tensor)
    with pytest.raises(AssertionError, match=r"NumPy is given a tensor of the GPU, at .*\.py:\d+"), imitated("cuda"):
        trustseg.predict(trained, small, tmp_path, split="test")


@on_both
def test_calibrate_and_evaluate(small, trained, tmp_path, kind):
    with imitated(kind) as gpu:
        trustseg.calibrate(trained, small, tmp_path / "calibrated", split="test")
        result = trustseg.evaluate(trained, small, corruptions=True)
    assert "convolution" in gpu.operators and len(result.rows) == 3


@on_both
def test_calibrate_trains_a_second_reader(small, tmp_path, reader_is_trained, monkeypatch, kind):
    with_training = Plan.with_training

    def with_one_epoch(plan, **changes):
        return with_training(plan, **changes | {"epochs": 1})

    monkeypatch.setattr(Plan, "with_training", with_one_epoch)
    outputs = write_outputs(small, tmp_path / "outputs")
    with imitated(kind) as gpu:
        checker = trustseg.calibrate(outputs, small, tmp_path / "checker").model
        result = trustseg.predict(tmp_path / "checker", small, tmp_path / "review", split="test", predictions=outputs)
    assert "convolution_backward" in gpu.operators and checker.source.reader and not result.failures


@on_both
def test_a_users_own_module_runs_on_its_device(small, kind):
    with imitated(kind) as gpu:
        module = torch.nn.Sequential(torch.nn.BatchNorm2d(1), torch.nn.Sigmoid()).eval()
        module[0].running_mean.fill_(125)
        result = trustseg.evaluate(module.to(kind), small)
    assert "sigmoid" in gpu.operators and len(result.rows) == 3


@on_both
@pytest.mark.parametrize(("reward", "recipe"), [("calibration", "coded"), ("ood", "fisher"), ("ood", "branch")])
def test_tune(small, trained, tmp_path, kind, reward, recipe):
    with imitated(kind) as gpu:
        trustseg.tune(trained, small, tmp_path, reward=reward, recipe=recipe, steps=1)
    assert "convolution_backward" in gpu.operators


@on_both
def test_export_of_a_model_that_lies_on_the_gpu(trained, tmp_path, kind):
    with imitated(kind):
        model = trustseg.load(trained)
        trustseg.export(model, tmp_path)
        found, wanted = (one.predict(IMAGE).probability for one in (trustseg.load(tmp_path), model))
    np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize(("kind", "methods"), [("mps", NAMES), ("cuda", ("tms", "tab"))])
def test_compare(tmp_path, monkeypatch, kind, methods):
    """On CUDA, test_stepping.py and test_batches.py take every method through a step and a prediction."""
    monkeypatch.setattr("trustseg.metrics.paired.REPEATS", 2)
    monkeypatch.setattr("trustseg.report.comparison.page._write_figures", lambda *_: [])
    study = write_study(tmp_path, splits=(2, 1, 1))
    with imitated(kind) as gpu:
        settings = config(method={}, training={"batch": 2})
        rows = trustseg.compare(study, tmp_path / "out", methods=methods, epochs=2, config=settings).rows
    assert "convolution_backward" in gpu.operators
    assert {row["method"]: row["failed"] for row in rows} == dict.fromkeys(methods, 0)


@on_both
def test_a_batch_that_does_not_fit_goes_in_parts(small, tmp_path, caplog, kind):
    settings = config(training={"batch": 32, "precision": "fp32"})
    with imitated(kind) as roomy:
        trustseg.train(small, tmp_path / "whole", epochs=1, config=settings)
    with imitated(kind, memory=0.6 * roomy.peak):
        model = trustseg.train(small, tmp_path / "parts", epochs=1, config=settings)
    assert "it now goes through the network 16 at a time" in caplog.text and model.provenance["device"] == kind


@on_both
def test_an_image_that_does_not_fit_gets_the_same_maps(trained, kind):
    image = np.tile(IMAGE, (3, 3))
    with imitated(kind) as gpu:
        model = trustseg.load(trained)
        wanted = model.predict(image).probability
        gpu.memory = 0.3 * gpu.peak
        found = model.predict(image).probability
    assert gpu.refusals == 2  # one for each fallback
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@on_both
@pytest.mark.parametrize("command", ["train", "train --from", "calibrate", "evaluate", "predict", "tune", "compare"])
def test_a_gpu_that_is_nearly_full_is_explained(small, trained, tmp_path, run, kind, command):
    words = {
        "train": ["train", small, "--config", trained / "plan.yaml"],
        "train --from": ["train", small, "--from", trained],
        "compare": ["compare", small, "--methods", "softmax", "--epochs", 1, "--config", trained / "plan.yaml"],
    }
    with imitated(kind, memory=1000):
        result = run(*words.get(command, [command, trained, small]), "--out", tmp_path)
    assert result.exit_code == 2 and "not enough memory on the GPU" in result.output and "--device cpu" in result.output
