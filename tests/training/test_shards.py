"""A batch's parts on threads of their own."""

import time

import numpy as np
import pytest
import torch
from studies import tiny, write_study

import trustseg
from trustseg.methods.protocol import Method
from trustseg.training import loop
from trustseg.training.stepping import Stepper
from trustseg.workflows.train import train_with


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("small"), splits=(16, 3, 0))


@pytest.fixture(autouse=True)
def three_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(threads)


def config(method="tms"):
    return tiny(training={"epochs": 3}, method={"name": method}, trust={"calibrate": False})


def same(first, second):
    torch.testing.assert_close(first.source.network.state_dict(), second.source.network.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("method", ["tms", "mc-dropout", "ensemble"])
def test_neither_the_threads_pace_nor_a_stop_changes_the_weights(small, tmp_path, monkeypatch, method):
    undisturbed = trustseg.train(small, tmp_path / "first", config=config(method))
    assert undisturbed.source.plan.training.shards == 3
    rng, step = np.random.default_rng(0), Method.step
    monkeypatch.setattr(Method, "step", lambda *given: (time.sleep(rng.uniform(0, 0.01)), step(*given))[1])

    def stop(stage, share, detail):
        if stage == "Training" and share > 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_with(small, tmp_path / "second", config(method), progress=stop)
    same(undisturbed, trustseg.train(small, tmp_path / "second", resume=True))


def test_shards_take_the_step_that_their_parts_would_take_in_turn(small, tmp_path, monkeypatch):
    def in_turn(learner, train, processes, shards):
        stepper = Stepper(learner, train, processes)
        stepper.parts = 3
        return stepper

    at_once = trustseg.train(small, tmp_path / "at once", config=config()).source.network
    monkeypatch.setattr(loop, "Stepper", in_turn)
    one_by_one = trustseg.train(small, tmp_path / "in turn", config=config()).source.network
    torch.testing.assert_close(list(at_once.parameters()), list(one_by_one.parameters()), atol=0, rtol=0)
