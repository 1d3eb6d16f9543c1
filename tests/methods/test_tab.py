import math

import pytest
import torch
from method_samples import made, sampled, task
from rival_samples import assert_as_varied_as_the_raters, taught

import trustseg
from trustseg.arrays import IGNORE
from trustseg.methods.tab import consensus_loss
from trustseg.plan.heads import Task


def test_raters_are_scored_by_whole_masks():
    foreground = torch.tensor([[0.9, 0.8, 0.5], [0.3, 0.1, 0.5]])
    logs, panel = torch.stack([1 - foreground, foreground], 1).log(), [[1, 1, IGNORE], [0, 0, IGNORE], [IGNORE] * 3]
    both = (0.9 * 0.8 + 0.3 * 0.1) / 2 * (0.1 * 0.2 + 0.7 * 0.9) / 2
    of_mean = 0.6 * 0.45 * 0.4 * 0.55
    dice = 1 - (2 * 1.7 + 1) / (1.7 + 2 + 1)  # of the first draw with the one rater who marked anything
    assert consensus_loss(logs[None], torch.tensor([panel]), 2).item() == pytest.approx(
        -math.log(both * of_mean) / 4 + 2 * dice
    )


def test_a_rater_keeps_one_query_across_structures():
    method, _ = made("tab", [Task(task("a").structure, ("x", "y")), Task(task("b").structure, ("z", "x"))], draws=2)
    foreground = torch.tensor([0.5] * 4 + [0.1, 0.2, 0.3, 0.4, 0.6, 0.7])  # two draws, then x, y and z; each of a and b
    first, second = method.maps(torch.stack([1 - foreground, foreground], 1).log().view(1, -1, 1, 1))
    assert first.heads.flatten().tolist() == pytest.approx([0.1, 0.3])
    assert second.heads.flatten().tolist() == pytest.approx([0.7, 0.2])


def test_queries_imitate_their_raters_and_the_consensus_varies_among_them():
    method, maps, masks = taught("tab")
    assert (maps.heads[:, 0] > 0.5).sum((1, 2)) == pytest.approx(masks.sum((1, 2)), rel=0.2)
    assert_as_varied_as_the_raters(sampled(method, maps), masks)


def test_anonymous_raters_are_refused():
    with pytest.raises(trustseg.InputError, match=r"tab .* anonymous"):
        made("tab", [task(anonymous=True)])
