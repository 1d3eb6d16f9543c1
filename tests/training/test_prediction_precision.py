from dataclasses import replace

import numpy as np
import pytest
import torch
from method_samples import made

from trustseg.inference.torch_source import TorchSource
from trustseg.methods import NAMES
from trustseg.runtime.hardware import Hardware

IMAGE = np.random.default_rng(0).normal(size=(1, 24, 20)).astype(np.float32)


@pytest.fixture(autouse=True)
def processor(monkeypatch):
    """One that has bf16."""
    hardware = [Hardware(precision="bf16")]
    monkeypatch.setattr("trustseg.inference.torch_source.describe", lambda _: hardware[0])
    return hardware


def trained(name="tms", **training):
    method, network = made(name)
    training = method.plan.training.model_copy(update={"precision": "bf16"} | training)
    plan = method.plan.model_copy(update={"training": training})
    return TorchSource(plan, method.tasks, method, network, torch.device("cpu"))


def moved(source):
    found, exact = (
        own.maps_of_prepared(IMAGE).structures["ball"] for own in (source, replace(source, frozen_copy=None))
    )
    return np.abs(found.probability / exact.probability - 1).max()


@pytest.mark.parametrize("name", NAMES)
def test_every_method_predicts_in_bf16_nearly_as_in_float32(name):
    assert 3e-6 < moved(trained(name, predict_bf16=True).frozen()) < 0.1


def test_it_is_left_out_on_a_processor_without_it(processor):
    processor[0] = Hardware()
    assert moved(trained(predict_bf16=True).frozen()) < 3e-6


def test_a_network_that_was_trained_in_bf16_is_calibrated_in_float32_unless_the_plan_asks():
    assert moved(trained().frozen()) < 3e-6
