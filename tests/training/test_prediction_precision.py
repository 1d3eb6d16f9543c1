from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from method_samples import made

from trustseg.inference.torch_source import TorchSource
from trustseg.methods import NAMES
from trustseg.runtime.hardware import Hardware
from trustseg.training.prediction_precision import frozen_in_best_precision

IMAGE = np.random.default_rng(0).normal(size=(1, 24, 20)).astype(np.float32)
VAL = [SimpleNamespace(image=IMAGE.astype(np.float16), spots=[np.array([[20, 3]])])]


@pytest.fixture(autouse=True)
def processor(monkeypatch):
    """One that has bf16, for networks of any size."""
    hardware = [Hardware(precision="bf16")]
    monkeypatch.setattr("trustseg.inference.torch_source.describe", lambda _: hardware[0])
    monkeypatch.setattr("trustseg.training.prediction_precision._LEAST_WEIGHTS", 0)
    return hardware


def trained(name="tms", **training):
    method, network = made(name)
    training = method.plan.training.model_copy(update={"precision": "bf16"} | training)
    plan = method.plan.model_copy(update={"training": training})
    return TorchSource(plan, method.tasks, method, network, torch.device("cpu"))


def moved(source):
    found, exact = (own.maps_of_prepared(IMAGE).structures["ball"] for own in (source, replace(source, faster=None)))
    return np.abs(found.probability / exact.probability - 1).max()


@pytest.mark.parametrize("name", NAMES)
def test_every_method_predicts_in_bf16_nearly_as_in_float32(name):
    assert 3e-6 < moved(trained(name, predict_bf16=True).frozen()) < 0.1


def test_bf16_is_chosen_and_stored_and_left_out_on_a_processor_without_it(processor):
    source = frozen_in_best_precision(trained(), VAL)
    assert source.plan.training.predict_bf16 and moved(source) > 3e-6
    processor[0] = Hardware()
    assert moved(source.frozen()) < 3e-6


@pytest.mark.parametrize("training", [{"predict_bf16": False}, {"precision": "fp32"}])
def test_the_plan_can_refuse_it(training):
    source = frozen_in_best_precision(trained(**training), VAL)
    assert not source.plan.training.predict_bf16 and moved(source) < 3e-6


def test_it_is_refused_where_it_would_move_the_maps():
    source = trained()
    with torch.no_grad():  # features near 300 come in steps of 2
        source.network.decode[0][1].bias += 300
        source.network.head.bias -= 300 * source.network.head.weight.flatten(1).sum(1)
    assert frozen_in_best_precision(source, VAL).plan.training.predict_bf16 is None
