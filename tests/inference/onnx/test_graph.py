"""Graphs of untrained networks."""

import os
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from method_samples import task

from trustseg import InputError
from trustseg.inference.model import Model
from trustseg.inference.onnx.graph import convert
from trustseg.inference.torch_source import TorchSource
from trustseg.io.read import from_array
from trustseg.methods import NAMES, method_class, method_for, with_defaults
from trustseg.networks.novelty_bank import NoveltyBank, cells, directions
from trustseg.plan.schema import Plan
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.calibration import Calibration
from trustseg.trust.novelty import fit_references
from trustseg.trust.settings import TrustSettings

FEW = {"members": 2, "draws": 4}


def source_of(name="tms", ndim=2, tasks=None, network=None, **settings):
    few = {key: value for key, value in FEW.items() if key in method_class(name).defaults.get("method", {})}
    sections = {
        "input": {"ndim": ndim, "channels": 1, "position": True, "scale": 0.8},
        "network": network or {"widths": [4, 6, 8]},
        "training": {"batch": 2, "patch": (16,) * ndim, "tile": (24, 20, 16)[:ndim]},
        "augmentation": {"flips": [0]},
        "method": {"name": name, **few, **settings},
    }
    method = method_for(Plan.model_validate(with_defaults(sections)), tasks or [task()])
    torch.manual_seed(0)
    built = method.build(pretrained=False)
    for key, values in built.named_parameters():  # an untrained network's maps would be nearly flat
        values.data += 0.2 * torch.randn_like(values) * ("encoder.body" not in key)
    return TorchSource(method.plan, method.tasks, method, built, torch.device("cpu"))


def with_novelty_bank(source):
    features = source.features(source.example_window())
    points = cells(features, level := len(features) - 1).flatten(0, -2)
    spread = points.std(0, correction=0) + 0.1
    numbers = torch.tensor(level), spread, directions(points, spread)[:4], torch.tensor(0.3), torch.tensor(0.2)
    return replace(source, novelty_bank=NoveltyBank(*numbers))


def assert_same_predictions(source, shapes):
    source, rng, ndim = with_novelty_bank(source), np.random.default_rng(0), source.plan.input.ndim
    images = [from_array(rng.normal(size=(1, *shape)).astype(np.float32), ndim, 1) for shape in shapes]
    references = fit_references([case.summaries for case in source.maps(images)], ["one group"] * len(images))
    fitted = {task.structure.name: StructureFit(Calibration(1.2)) for task in source.tasks}
    models = [
        Model(each, Assessor(fitted, 1e9, references=references), TrustSettings(measure="soft"))
        for each in (source, convert(source, "model")[0])
    ]
    for index, image in enumerate(images):
        wanted, found = (model.predict(image.array, flips=index == 0) for model in models)
        assert found.structures == wanted.structures
        for structure in wanted.structures:
            ours, theirs = (asdict(each.maps[structure]) for each in (found, wanted))
            for name, values in theirs.items():
                if isinstance(values, np.ndarray):
                    np.testing.assert_allclose(ours[name], values, atol=1e-4, rtol=0, err_msg=name)
                elif name != "grid":
                    assert ours[name] == values, name
            assert np.mean(found[structure].sample(4, 0) != wanted[structure].sample(4, 0)) < 0.001
        for score in ("expected_dice", "novelty", "patch_score"):
            assert getattr(found, score) == pytest.approx(getattr(wanted, score), abs=1e-3), score


@pytest.mark.parametrize("name", NAMES)
def test_every_method_predicts_the_same_whole_and_tiled(name):
    assert_same_predictions(source_of(name), [(21, 13), (45, 33)])


def test_volumes_with_thick_slices_and_several_structures():
    tasks = [task("organs", classes=3, raters=2), task("lesion")]
    source = source_of(ndim=3, tasks=tasks, network={"widths": [4, 6, 8], "strides": [[1, 2, 2], [2, 2, 2]]})
    assert_same_predictions(source, [(9, 14, 11), (1, 5, 3), (35, 28, 24)])


def test_the_default_encoder():
    assert_same_predictions(source_of(network={"encoder": "resnet18", "widths": [4] * 4}), [(5, 5), (45, 33)])


@pytest.mark.parametrize("fusion", ["weighted", "constraint", "discounted"])
@pytest.mark.parametrize("logit", [-15, 12])
def test_fusions_of_faint_and_of_strong_evidence(fusion, logit):
    source = source_of(fusion=fusion, network={"widths": [4, 4]}, tasks=[task(raters=2)])
    source.network.head.bias.data[::2] += logit
    assert_same_predictions(source, [(21, 13), (9, 20)])


@pytest.mark.parametrize(
    ("distort", "message"),
    [
        (lambda output: output + int(output.shape[2]) / 10 * torch.eye(2, 1)[..., None], r"gives a '0\.probability'"),
        (lambda output: output + torch.zeros(int(output.shape[2]), 1), "fails at 16×16"),
        (lambda output: torch.lgamma(output.abs() + 1), "can't turn .* into ONNX"),
    ],
    ids=["values depend on the size", "a size is fixed", "no such operator"],
)
def test_a_graph_that_is_not_right_at_every_size_is_refused(distort, message, capfd):
    source = source_of("softmax", network={"widths": [4, 4]})
    source.network.head.register_forward_hook(lambda module, inputs, output: distort(output))
    with pytest.raises(InputError, match=message):
        convert(source, "model")
    os.write(1, b"the next line")
    assert capfd.readouterr() == ("the next line", "")
