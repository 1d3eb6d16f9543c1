import numpy as np
import pytest
import torch
from method_samples import batch, made, task
from studies import tiny, write_study

import trustseg
from trustseg.methods.edl_mv import EdlMv

# Two raters agree on a long stretch, and two of the other three mark its end, each with faults of their own.
VOTES = np.array(
    [list(row) for row in ("111111110000", "111111110000", "111100001000", "111000001100", "000000001011")], np.uint8
)


def test_the_target_is_the_majority():
    method, _ = made("edl-mv")
    assert method.merge(VOTES, 2).tolist() == [1, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0]


def test_staple_targets_side_with_the_raters_who_agree():
    method, _ = made("edl-mv", targets="staple")
    assert method.merge(VOTES, 2).tolist() == VOTES[0].tolist()


@pytest.mark.parametrize("settings", [{}, {"evidence": "softplus", "loss": "paper", "sampling": "dirichlet"}])
def test_it_is_tms_with_one_rater_who_draws_the_merged_mask(settings):
    method, network = made("edl-mv", [task("a", 3, 4), task("b", 2, 2)], **settings)
    tms, same = made("tms", [task("a", 3, 1), task("b", 2, 1)], **settings)
    images, merged = batch(tms)
    assert method.step(network, images, merged[:, [0, 0, 0, 0, 1, 1]], 0.3) == tms.step(same, images, merged, 0.3)
    ours, theirs = method.maps(network(images)[0]), tms.maps(same(images)[0])
    torch.testing.assert_close([maps.named() for maps in ours], [maps.named() for maps in theirs])
    assert method.sampling == tms.sampling and not method.predicts_raters


def test_one_opinion_cannot_be_fused():
    with pytest.raises(trustseg.InputError, match="no opinions to fuse"):
        made("edl-mv")[0].check_fusion("weighted")


@pytest.mark.parametrize(("targets", "area"), [("majority", 5), ("staple", 8)])
def test_training_is_given_the_merged_mask(targets, area, tmp_path, monkeypatch):
    def draw(inside, number):
        return {(f"r{rater}", "ball"): np.tile(votes, (12, 1)) for rater, votes in enumerate(VOTES)}

    areas, real = set(), EdlMv.step

    def step(self, network, images, masks, progress):
        areas.update((masks == 1).sum((2, 3)).flatten().tolist())
        return real(self, network, images, masks, progress)

    monkeypatch.setattr(EdlMv, "step", step)
    study = write_study(tmp_path / "study", draw, splits=(4, 2, 0), shapes=((12, 12),))
    trustseg.train(study, out=tmp_path / "model", epochs=1, config=tiny(method={"name": "edl-mv", "targets": targets}))
    assert areas == {12 * area}
