"""From a study whose simulated raters dispute some objects, to the files that a user gets."""

import numpy as np
import pytest
from PIL import Image
from studies import TINY

import trustseg
from trustseg.tuning.confirmation import Confirmation

SIDE = 48


def case(rng, number):
    """All three raters mark a bright ball, and only one a dim ball."""
    rows, columns = np.indices((SIDE, SIDE))
    centres = rng.permutation([[12, 12], [12, 36], [36, 12], [36, 36]])[:2] + rng.integers(-3, 4, (2, 2))
    bright, dim = (np.hypot(rows - y, columns - x) < rng.uniform(3.5, 5) for y, x in centres)
    image = (40 + 170 * bright + 70 * dim + rng.normal(0, 4, bright.shape)).astype(np.uint8)
    masks = [mask.astype(np.uint8) for mask in (bright, bright | dim, bright)]
    return {"image": image, "masks": masks, "split": "train" if number < 32 else "val" if number < 44 else "test"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("presence") / "model"
    cases = [case(rng, number) for number in range(48)]
    return trustseg.train(trustseg.Study(cases), folder, epochs=40, config=TINY), folder, cases


def test_each_object_is_outlined_by_as_many_raters_as_mark_it(trained, tmp_path):
    model, _, cases = trained
    assert model.plan.method.presence and all(own.by_presence for own in model.assessor.structures.values())
    result, (bright, both, _) = model.predict(cases[-1]["image"]), cases[-1]["masks"]
    assert list(result.nested) == [1, 2, 3] and np.array_equal(result.mask, result.nested[2])
    assert trustseg.metrics.dice(result.nested[1], both) > 0.85 < trustseg.metrics.dice(result.nested[3], bright)
    Image.fromarray(cases[-1]["image"]).save(tmp_path / "scan.png")
    model.predict(tmp_path / "scan.png").save(tmp_path / "out")
    assert np.array_equal(Image.open(tmp_path / "out" / "nested.png"), sum(result.nested.values()))


def test_an_evaluation_scores_the_nested_outlines_beside_the_probability(trained, few_repeats):
    model, _, cases = trained
    scores = []
    for one in cases[44:]:
        votes, nested = sum(one["masks"]), model.predict(one["image"]).nested
        scores.append([trustseg.metrics.dice(nested[k], votes >= k) for k in (1, 1, 2, 3, 3)])
    metrics = trustseg.evaluate(model, trustseg.Study(cases)).metrics
    assert metrics["nested_soft_dice"] == pytest.approx(np.mean(scores), abs=0.002)


def test_presence_carries_over_to_an_export_and_to_training_on(trained, tmp_path):
    model, folder, cases = trained
    trustseg.export(folder, tmp_path / "export")
    ours, exported = (one.predict(cases[-1]["image"]) for one in (model, trustseg.load(tmp_path / "export")))
    assert np.array_equal(ours.sample(6, 0), exported.sample(6, 0))
    slow = {"training": {"learning_rate": 1e-9}}
    again = trustseg.train(trustseg.Study(cases), tmp_path / "again", start=folder, epochs=1, config=slow)
    assert again.source.network.head.weight.allclose(model.source.network.head.weight, atol=1e-5)


def test_rescaling_the_head_leaves_presence_as_it_is(trained, tmp_path, monkeypatch):
    model, _, cases = trained
    monkeypatch.setattr("trustseg.tuning.confirmation.compare", lambda *_: Confirmation("helped", "", 1, 1, {}, {}))
    tuned = trustseg.tune(model, trustseg.Study(cases), tmp_path, recipe="scale", steps=5)
    changed = (tuned.source.network.head.weight != model.source.network.head.weight).flatten(1).any(1)
    assert changed.tolist() == [True] * 6 + [False] * 3


def test_a_structure_that_is_always_there_gets_no_presence(model):
    assert not model.plan.method.presence
