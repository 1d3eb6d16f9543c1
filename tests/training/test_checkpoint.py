import pytest
import torch
from method_samples import batch, made

from trustseg.inference.torch_source import TorchSource
from trustseg.plan.heads import Task
from trustseg.study.cases import Structure
from trustseg.training.checkpoint import Learner, read_checkpoint, study_digest


def state_of(name, head_rate):
    method, network = made(name)
    plan = method.plan.model_copy(update={"training": method.plan.training.model_copy(update={"head_rate": head_rate})})
    return Learner(TorchSource(plan, method.tasks, method, network, torch.device("cpu")), "study")


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("tms", {"head"}),
        ("tab", {"backbone.head", "factor_head"}),
        ("mrnet", {"backbone.head", "reconstruction.head", "refining_head"}),
        ("mose", {"backbone.head"}),
    ],
)
def test_only_the_layers_that_give_logits_learn_faster(name, layers):
    learner = state_of(name, 20)
    names = {parameter: name for name, parameter in learner.source.network.named_parameters()}
    usual, fast = learner.optimiser.param_groups
    assert fast["lr"] == pytest.approx(20 * usual["lr"])
    assert {names[parameter].rpartition(".")[0] for parameter in fast["params"]} == layers


@pytest.mark.parametrize("head_rate", [1, 20])
def test_moments_are_numbered_as_format_1_has_it_and_return_to_their_parameters(head_rate, tmp_path):
    learner, resumed = state_of("tab", head_rate), state_of("tab", head_rate)
    method, network = learner.source.method, learner.source.network
    method.step(network, *batch(method), 0.0).backward()
    learner.optimiser.step()
    learner.save(tmp_path)
    checkpoint = read_checkpoint(tmp_path)
    resumed.restore(checkpoint)

    names = list(dict(network.named_parameters()))
    last = [name for name in names if "head" in name and head_rate != 1]  # with attention's "multihead"
    for index, name in enumerate([name for name in names if name not in last] + last):
        moment = learner.optimiser.state[network.get_parameter(name)]["exp_avg"]
        assert torch.equal(checkpoint.tensors[f"optimiser.{index}.exp_avg"], moment)
        assert torch.equal(resumed.optimiser.state[resumed.source.network.get_parameter(name)]["exp_avg"], moment)


def test_the_digest_of_a_study_is_the_one_that_0_2_0_gave():
    first = Task(Structure("Größe's", ("background", "a"), (0, 255)), ("anna",))
    second = Task(Structure("b", ("background", "c", "d"), (0, 1, 2)), ("slot 1", "slot 2"), anonymous=True)
    digest = "a55a4f0f0d55f803fc61edf943912fc98e41ed2f7b10e3477203687f176be95b"
    assert study_digest([first, second], ["c1"], {5, -3}, 7) == digest
