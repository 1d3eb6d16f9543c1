import math

import pytest
import torch
from studies import tiny, write_study

import trustseg
from trustseg.evidence.losses import revival_loss
from trustseg.methods.tms import Tms


def test_the_revival_term_by_hand():
    logits = torch.tensor([[0.0, -3.0], [math.log(7), -3.0], [0.0, 2.0], [0.0, -3.0]]).T[None, None].requires_grad_()
    loss = revival_loss(logits, logits.exp(), torch.tensor([[[1, 1, 1, 255]]]))
    vacuities = [2 / (3 + math.exp(-3)), 2 / (9 + math.exp(-3))]
    assert loss.item() == pytest.approx(3 * sum(vacuities) / 3)
    slopes = torch.tensor([[0, 0, 0, 0], [-vacuities[0] / 3, -vacuities[1] / 3, 0, 0]])
    torch.testing.assert_close(torch.autograd.grad(loss, logits)[0][0, 0], slopes)


@pytest.mark.parametrize("evidence", ["exp", "softplus"])
@pytest.mark.parametrize("cured", [False, True])
def test_evidence_that_was_pushed_to_nothing_comes_back_or_is_named(evidence, cured, tmp_path, monkeypatch, caplog):
    build = Tms.build

    def with_a_dead_head(method, pretrained):
        network = build(method, pretrained)
        network.head.bias.data[method.head_rows().index(("ball", "small", 1))] = -25
        return network

    monkeypatch.setattr(Tms, "build", with_a_dead_head)
    method = {"evidence": evidence} | ({} if cured else {"revival_weight": 0})
    config = tiny(method=method, training={"head_rate": 20}, trust={"calibrate": False})
    model = trustseg.train(write_study(tmp_path, splits=(16, 6, 0)), out=tmp_path / "model", epochs=30, config=config)
    raters = model.predict(tmp_path / "images" / "c20.png").raters
    assert raters["large"].any() and raters["small"].any() == cured
    assert ("no evidence for ball in the head 'small' in any" in caplog.text) != cured
