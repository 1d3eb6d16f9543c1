"""What every method must do."""

import json
import math

import numpy as np
import pytest
import torch
from method_samples import batch, first_of, made, sampled, task
from studies import TINY, blob, write_study

import trustseg
from trustseg.arrays import IGNORE
from trustseg.methods import NAMES
from trustseg.runtime.device import autocast, place_images, place_network

CPU = torch.device("cpu")
ROUNDING = 1e-5

pytestmark = pytest.mark.usefixtures("few_repeats")
every_method = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("small"), splits=(16, 3, 2))


def assert_within(values, highest, shape):
    assert values.shape == shape
    assert values.min() >= -ROUNDING and values.max() <= highest + ROUNDING


def assert_valid(probability, aleatoric, epistemic, classes, shape):
    assert_within(probability, 1, (classes, *shape))
    np.testing.assert_allclose(probability.sum(0), 1, atol=ROUNDING)
    assert_within(aleatoric, math.log(classes), shape)
    assert_within(epistemic, 1, shape)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())


@every_method
def test_it_learns_a_small_task_and_loads_to_the_same_output(name, small, tmp_path, run):
    folder = tmp_path / "model"
    model = trustseg.train(small, out=folder, method=name, epochs=30, config=TINY)
    image, inside = blob(np.random.default_rng(99))
    result, again = model.predict(image), trustseg.load(folder).predict(image)
    assert_valid(result.probability, result.aleatoric, result.epistemic, 2, image.shape)
    assert dice(result.mask == 1, inside > 0) > 0.8
    assert result.aleatoric[abs(inside) < 1.5].mean() > result.aleatoric[inside < -5].mean()
    for kind in ("probability", "aleatoric", "epistemic"):
        np.testing.assert_array_equal(getattr(result, kind), getattr(again, kind))

    samples = result.sample(12, seed=0)
    assert samples.shape == (12, *image.shape) and set(np.unique(samples)) == {0, 1}
    assert np.mean([dice(sample == 1, inside > 0) for sample in samples]) > 0.7
    np.testing.assert_array_equal(samples, again.sample(12, seed=0))

    assert run("evaluate", folder, small, "--out", tmp_path / "scores").exit_code == 0
    assert json.loads((tmp_path / "scores" / "metrics.json").read_text())["split"] == "test"


@every_method
@pytest.mark.parametrize("shape", [(16, 24), (8, 16, 12)], ids=["2D", "3D"])
@pytest.mark.parametrize("anonymous", [False, True], ids=["named", "anonymous"])
def test_it_takes_awkward_data_or_refuses_it_before_training(name, shape, anonymous):
    """Two structures, three classes, a lone rater, skipped cases and ignored pixels."""
    tasks = [task("organ", 3, 3, anonymous), task("lesion", 2, 1, anonymous)]
    try:
        method, network = made(name, tasks, len(shape))
    except trustseg.InputError as error:
        assert name in str(error) and (anonymous or len(shape) == 3)
        return
    network = place_network(network, len(shape), CPU)
    images, masks = batch(method, shape)
    images = place_images(images, CPU)
    masks[0, 1] = masks[1, 3] = masks[..., :3] = IGNORE

    half = "bf16" if len(shape) == 2 else "fp32"  # as planned for a CPU
    for labels, progress, precision in [(masks, 0, "fp32"), (masks, 0.5, half), (masks | IGNORE, 0.5, "fp32")]:
        network.zero_grad()
        with autocast(CPU, precision):
            loss = method.step(network, images, labels, progress)
        loss.backward()
        gradients = torch.cat([p.grad.flatten() for p in network.parameters() if p.grad is not None])
        assert loss.isfinite() and gradients.isfinite().all()
        assert gradients.any() or (labels == IGNORE).all()

    with torch.inference_mode():
        with autocast(CPU, half):  # as in validation
            output = network.eval()(images)[0].float()
        assert method.loss(output, masks, 1.0).isfinite()

    random_state = torch.get_rng_state()
    with torch.inference_mode():
        output, features = network.eval()(images)
        all_maps = method.maps(output)
        assert torch.equal(torch.get_rng_state(), random_state)
        assert method.loss(output, masks, 1.0).isfinite()
    assert features and all(level.ndim == images.ndim for level in features)
    for each, batched in zip(tasks, all_maps, strict=True):
        maps = first_of(batched, each.classes)
        assert_valid(maps.probability, maps.aleatoric, maps.epistemic, each.classes, shape)
        assert_within(maps.heads.sum(1).max(0), 1, shape)
        samples = sampled(method, maps, 5)
        assert_within(samples, each.classes - 1, (5, *shape))
