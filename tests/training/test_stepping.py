"""One step of training: its result, what it reads back from a GPU, and batches that go in parts."""

import copy
import time
from dataclasses import replace

import pytest
import torch
from imitated_gpu import imitated
from studies import tiny, write_study

import trustseg
from trustseg.methods import NAMES
from trustseg.methods.tms import Tms
from trustseg.plan.config import check_config
from trustseg.plan.heads import assign_heads
from trustseg.plan.measure import measure
from trustseg.runtime.clock import Clock
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.training.batches import batches_ahead, training_batch
from trustseg.training.cache import Cache
from trustseg.training.checkpoint import Learner
from trustseg.training.distributed import ALONE
from trustseg.training.loop import Loop
from trustseg.training.new_network import new_source
from trustseg.training.stepping import Stepper
from trustseg.workflows.train import _plan

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
CHANGES = {"rotation": 30, "zoom": 0.2, "intensity": 0.2}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("small"), splits=(16, 3, 0))


@pytest.fixture(scope="module")
def begun(small):
    study = inspect(small, DataOptions()).study
    measured, tasks = measure(study), assign_heads(study)

    def begin(device=CPU, **sections):
        plan = _plan(study, measured, CPU, check_config(tiny(augmentation=CHANGES, **sections), ""))
        source = new_source(plan, tasks, device)
        return Learner(source, ""), Cache(
            study, study.split("train"), tasks, plan, small.parent, merge=source.method.merge
        )

    return begin


@pytest.fixture
def read_back(begun, tmp_path):
    """The shapes of what an ordinary step of the loop reads from a GPU."""

    def stop(*_):
        raise StopIteration

    def watch(name):
        with imitated("cuda") as gpu:
            training = {"epochs": 100, "precision": "bf16"}
            learner, train = begun(CUDA, method={"name": name}, training=training, input={"position": True})
            learner.state.step, learner.state.progress = 100, 0.55
            loop = Loop(learner, train, train, tmp_path, Clock(time.monotonic()), progress=stop, _saved_at=0)
            gpu.fetched.clear()
            with pytest.raises(StopIteration):
                loop.run()
        assert learner.state.step == 101 and {"convolution_backward", "_fused_adamw_"} <= gpu.operators
        return gpu.fetched

    return watch


@pytest.mark.parametrize("name", NAMES)
def test_a_step_keeps_to_one_device_and_reads_nothing_back(read_back, name):
    assert len(read_back(name)) == (name == "ensemble")  # whose turn it is


def test_reading_back_is_noticed(read_back, monkeypatch):
    def loss(method, output, masks, progress):
        return output.sum() * output.sum().item() * output.detach().sum().tolist()

    monkeypatch.setattr(Tms, "loss", loss)
    assert len(read_back("tms")) == 2


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("clip", [None, 0.01])
def test_a_step_is_torchs_own_and_one_that_is_not_finite_changes_no_weight(begun, clip, fused):
    learner, train = begun(training={"clip_gradient": clip})
    source, plain = learner.source, copy.deepcopy(learner)
    for settings in (learner.optimiser.defaults, *learner.optimiser.param_groups):
        settings["fused"] = fused
    stepper, batch = Stepper(learner, train, ALONE), training_batch(train, source.plan, 0, CPU)
    loss = stepper.step(batch, 0.5)
    assert stepper.step(replace(batch, images=batch.images * torch.nan), 0.5).isnan()
    wanted = source.method.step(
        plain.source.network, batch.images.to(memory_format=torch.channels_last), batch.masks, 0.5
    )
    wanted.backward()
    assert torch.nn.utils.clip_grad_norm_(plain.source.network.parameters(), clip or torch.inf) > 0.1
    plain.optimiser.step()
    torch.testing.assert_close(loss, wanted.detach())
    found, wanted = (
        (list(own.source.network.parameters()), own.optimiser.state_dict()["state"]) for own in (learner, plain)
    )
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-7)


@pytest.fixture
def room_for(monkeypatch):
    def limit(cases, error=None):
        sizes, loss = [], Tms.loss

        def short(method, output, masks, progress):
            if output.requires_grad and len(output) > cases:
                raise error or torch.OutOfMemoryError("CUDA out of memory.")
            sizes.extend([len(output)] * output.requires_grad)
            return loss(method, output, masks, progress)

        monkeypatch.setattr(Tms, "loss", short)
        return sizes

    return limit


@pytest.mark.parametrize("error", [None, RuntimeError("MPS backend out of memory (8 GB)")], ids=["CUDA", "MPS"])
def test_a_batch_that_does_not_fit_goes_in_parts_and_says_so(small, tmp_path, room_for, error):
    sizes = room_for(3, error)
    model = trustseg.train(small, out=tmp_path, epochs=2, config=tiny())
    assert sizes == [2] * 16 and model.provenance["steps"] == 4
    assert "A batch of 8 doesn't fit in the device's memory, so it now goes through the network 2 at a time" in (
        (tmp_path / "train.log").read_text(encoding="utf-8")
    )


def test_the_parts_gradients_add_up_to_their_mean(begun, room_for):
    """Of a batch that holds each case twice, either half has the whole's gradient."""
    gradients = []
    for cases in (8, 4):
        room_for(cases)
        learner, train = begun(training={"clip_gradient": None})
        batch = training_batch(train, learner.source.plan, 0, CPU)
        twice = replace(batch, images=batch.images[[0, 1, 2, 3] * 2], masks=batch.masks[[0, 1, 2, 3] * 2])
        Stepper(learner, train, ALONE).step(twice, 0.5)
        gradients.append([parameter.grad for parameter in learner.source.network.parameters()])
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_where_two_cases_do_not_fit_there_is_advice(small, tmp_path, room_for):
    room_for(1)
    with pytest.raises(trustseg.InputError, match=r"(?s)not enough memory.*training\.patch"):
        trustseg.train(small, out=tmp_path, epochs=1, config=tiny())


def test_batches_are_made_once_each_and_a_step_ahead():
    made = []
    with batches_ahead(lambda step: (made.append(step), -step)[1], CUDA) as batch_of:
        assert [batch_of(step) for step in (5, 6, 7)] == [-5, -6, -7]
    assert made == [5, 6, 7, 8]
