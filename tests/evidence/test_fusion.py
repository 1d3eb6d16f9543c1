import itertools
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from trustseg import evidence as ev
from trustseg.evidence.fusion import FUSIONS

PUBLISHED = [[1 / 3, 1], [2, 1], [7, 1]]
LENIENT = partial(ev.discounted_fusion, leniency=3)
EVERY = {**FUSIONS, "lenient": LENIENT, "harsh": partial(ev.discounted_fusion, leniency=0.1)}
every_fusion = pytest.mark.parametrize("fuse", EVERY.values(), ids=EVERY)


def panel(rows):
    return torch.tensor([rows], dtype=torch.float64)


def random_panel(raters=4, classes=3):
    generator = torch.Generator().manual_seed(raters * classes)
    return (3 * torch.randn(2, raters, classes, 25, generator=generator, dtype=torch.float64)).exp()


@pytest.mark.parametrize(
    ("fuse", "expected"),
    [
        (ev.cumulative_fusion, [0.651163, 0.209302, 0.139535, 0.720930]),
        (ev.weighted_fusion, [0.562162, 0.145946, 0.291892, 0.708108]),
        (ev.averaging_fusion, [0.509091, 0.163636, 0.327273, 0.672727]),
        (ev.constraint_fusion, [0.737864, 0.184466, 0.077670, 0.776699]),
        (ev.discounted_fusion, [0.371480, 0.150213, 0.478307, 0.610633]),
        (LENIENT, [0.508300, 0.163645, 0.328055, 0.672328]),
        (ev.pooled_fusion, [0.4, 0.2, 0.4, 0.6]),
    ],
)
def test_the_three_sources_of_josang_2017(fuse, expected):
    fused = fuse(panel(PUBLISHED))
    found = [*ev.belief(fused)[0].tolist(), ev.epistemic(fused).item(), ev.probability(fused)[0, 0].item()]
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "vacuity"),
    [("averaging", 0.1), ("weighted", 0.1), ("cumulative", 0.052632), ("constraint", 0.052632), ("discounted", 0.7561)],
)
def test_pure_conflict(name, vacuity):
    assert ev.epistemic(FUSIONS[name](panel([[18, 0], [0, 18]]))).item() == pytest.approx(vacuity, abs=1e-6)


def test_five_against_one():
    sources = panel([[98, 0]] * 5 + [[0, 98]])
    cases = [(ev.discounted_fusion, 0.524, 0.95), (LENIENT, 0.743, 0.5)]
    for fuse, share, vacuity in [*cases, (ev.averaging_fusion, 0.827, 0.02), (ev.weighted_fusion, 0.827, 0.02)]:
        assert ev.probability(fuse(sources))[0, 0].item() == pytest.approx(share, abs=5e-4)
        assert ev.epistemic(fuse(sources)).item() == pytest.approx(vacuity, abs=5e-3)
    assert ev.probability(ev.constraint_fusion(sources))[0, 0].item() == pytest.approx(0.9999998, abs=5e-8)
    assert ev.constraint_fusion(panel([[100, 0]] * 6))[0, 0].item() == pytest.approx(2 * (51**6 - 1))


@pytest.mark.parametrize(("alpha", "expected"), [((1, 1), 0.5), ((4, 2), 0.561111), ((10, 10), 0.668771)])
def test_aleatoric_values(alpha, expected):
    assert ev.aleatoric(torch.tensor([alpha]) - 1.0).item() == pytest.approx(expected, abs=1e-6)


@every_fusion
def test_the_order_of_raters_and_classes_is_irrelevant(fuse):
    sources = random_panel()
    assert_close(fuse(sources[:, [2, 0, 3, 1]][:, :, [1, 2, 0]]), fuse(sources)[:, [1, 2, 0]])


@every_fusion
def test_one_source_is_returned_however_strong(fuse):
    source = torch.tensor([[0, 0], [1e-9, 0], [3, 1], [1e8, 2], [1e30, 1e29]])
    assert_close(fuse(source[:, None]), source, rtol=2e-5, atol=0)


@every_fusion
def test_vacuous_sources_give_a_vacuous_opinion(fuse):
    sources = torch.zeros(1, 3, 2, requires_grad=True)
    fused = fuse(sources)
    fused.sum().backward()
    assert not fused.any()
    assert sources.grad.isfinite().all()


@pytest.mark.parametrize("name", FUSIONS)
def test_one_vacuous_source_is_neutral_or_dilutes(name):
    sources = random_panel()
    without, among = FUSIONS[name](sources), FUSIONS[name](torch.cat([sources, 0 * sources[:, :1]], 1))
    if name in ("weighted", "cumulative", "constraint"):
        assert_close(among, without)
    else:
        assert (among < without).all()


@pytest.mark.parametrize("name", EVERY)
def test_copies_change_nothing_or_add_confidence(name):
    source = random_panel(1)
    fused = EVERY[name](source.expand(-1, 5, -1, -1))
    if name in ("cumulative", "constraint"):
        assert (ev.epistemic(fused) < ev.epistemic(source[:, 0])).all()
    else:
        assert_close(fused, source[:, 0])


@pytest.mark.parametrize("fuse", [ev.cumulative_fusion, ev.constraint_fusion])
def test_associativity(fuse):
    sources = random_panel()
    assert_close(fuse(torch.stack([fuse(sources[:, :3]), sources[:, 3]], 1)), fuse(sources))


@pytest.mark.parametrize("name", ["weighted", "averaging", "pooled", "cumulative", "constraint", "discounted"])
def test_bounds_on_vacuity(name):
    sources = random_panel()
    each, fused = 3 / (sources.sum(2) + 3), ev.epistemic(FUSIONS[name](sources))
    adds = name in ("cumulative", "constraint")
    assert (fused <= each.amin(1)).all() if adds else (fused >= each.amin(1)).all()
    assert (fused <= (1 if name == "discounted" else each.amax(1))).all()


def test_constraint_fusion_is_dempsters_rule():
    first, second = random_panel(2).unbind(1)
    b1, b2, u1, u2 = ev.belief(first), ev.belief(second), ev.epistemic(first), ev.epistemic(second)
    kept = 1 - sum(b1[:, i] * b2[:, j] for i, j in itertools.permutations(range(3), 2))
    fused = ev.constraint_fusion(random_panel(2))
    assert_close(ev.belief(fused), (b1 * b2 + b1 * u2[:, None] + b2 * u1[:, None]) / kept[:, None])
    assert_close(ev.epistemic(fused), u1 * u2 / kept)


def test_pooled_probability_is_the_raters_mean():
    sources = random_panel()
    assert_close(ev.probability(ev.pooled_fusion(sources)), ((sources + 1) / (sources + 1).sum(2, True)).mean(1))


def test_weighted_is_averaging_at_equal_confidence():
    sources = panel([[5, 1], [2, 4], [0, 6]])
    assert_close(ev.weighted_fusion(sources), ev.averaging_fusion(sources))


def test_leniency_must_be_positive():
    with pytest.raises(ValueError, match="above 0"):
        ev.discounted_fusion(panel(PUBLISHED), 0)
