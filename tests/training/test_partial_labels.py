"""Studies that lack a class, and single corrections of an anonymous panel. The raters are simulated."""

import numpy as np
import pytest
import torch
from method_samples import made, task
from studies import TINY, blob, save, write_rows

import trustseg
from trustseg import metrics
from trustseg.inference.torch_source import TorchSource
from trustseg.training.marginal_loss import marginalised


def scene(rng):
    """A bright ball, which is class 1, and a dark square, which is class 2."""
    image, inside = blob(rng)
    mask, (row, column) = (inside > 0).astype(np.uint8), rng.choice([1, 25], 2)
    image[row : row + 6, column : column + 6], mask[row : row + 6, column : column + 6] = 0, 2
    return image, mask


def study_of(folder, count, seed, **structures):
    """Each structure is given as the classes of the scene that its masks show."""
    rng, rows = np.random.default_rng(seed), [["case", "image", "structure", "mask"]]
    for number in range(count):
        image, mask = scene(rng)
        for name, classes in structures.items():
            drawn = save(folder / f"{name}{number}.png", mask * np.isin(mask, classes))
            rows.append([f"{folder.name}{number}", save(folder / f"{number}.png", image), name, drawn])
    return write_rows(folder / "study.csv", rows)


def dice_of(model, label, structure="things", index=None):
    cases = [scene(np.random.default_rng(seed)) for seed in range(100, 106)]
    found = [model.predict(image)[structure].mask == (index or label) for image, _ in cases]
    return np.mean([metrics.dice(mask, truth == label) for mask, (_, truth) in zip(found, cases, strict=True)])


@pytest.mark.parametrize("name", ["softmax", "tms", "ensemble", "mc-dropout"])
def test_an_unlabelled_class_gives_its_probability_to_the_background_of_that_image_alone(name):
    method, network = made(name, [task(classes=3)])
    source = TorchSource(method.plan, method.tasks, method, network.eval(), torch.device("cpu"))
    images = torch.randn(2, 1, 16, 16)
    whole = method.maps(network(images)[0])[0].probability
    with marginalised(source.network, source.method, [{("ball", 2)}, set()]):
        merged = method.maps(network(images)[0])[0].probability
    torch.testing.assert_close(merged[1], whole[1])
    torch.testing.assert_close(merged[0, 1], whole[0, 1])
    assert (merged[0, 0] > whole[0, 0]).all() and (name == "tms" or merged[0, 2].max() < 1e-6)


def test_studies_that_each_lack_a_class_teach_both(tmp_path):
    data = [study_of(tmp_path / "a", 32, 0, things=[1]), study_of(tmp_path / "b", 8, 1, things=[2])]
    model = trustseg.train(data, tmp_path / "model", epochs=40, config=TINY)
    assert dice_of(model, 1) > 0.85 and dice_of(model, 2) > 0.85
    assert model.predict(scene(np.random.default_rng(5))[0]).decision == "review"


def test_training_on_keeps_a_class_and_a_structure_that_the_new_study_lacks(tmp_path):
    data = study_of(tmp_path / "a", 20, 0, things=[1, 2], square=[2])
    old = trustseg.train(data, tmp_path / "old", epochs=60, config=TINY)
    new = trustseg.train(
        study_of(tmp_path / "b", 30, 1, things=[1]), tmp_path / "new", start=tmp_path / "old", epochs=30
    )
    for asked in ((1,), (2,), (2, "square", 1)):
        assert dice_of(new, *asked) > dice_of(old, *asked) - 0.05 > 0.8


def test_single_corrections_leave_an_anonymous_panel_its_disagreement(study, tmp_path):
    rng, rows = np.random.default_rng(7), [["case", "image", "structure", "mask", "origin"]]
    for number in range(30):
        image, inside = blob(rng)
        mask = save(tmp_path / f"m{number}.png", (inside + 1 > 0).astype(np.uint8))
        rows.append([f"new{number}", save(tmp_path / f"{number}.png", image), "ball", mask, "corrected"])
    old = trustseg.train(study, tmp_path / "old", epochs=20, config=TINY, raters="anonymous")
    new = trustseg.train(write_rows(tmp_path / "fixed.csv", rows), tmp_path / "new", start=tmp_path / "old", epochs=20)
    image, inside = blob(rng)
    before, after = old.predict(image), new.predict(image)
    disputed = [np.count_nonzero(np.ptp(np.array(list(result.nested.values()), int), 0)) for result in (before, after)]
    assert disputed[1] > 0.7 * disputed[0] > 50
    assert metrics.dice(after.mask, inside + 1 > 0) > metrics.dice(before.mask, inside + 1 > 0) + 0.05
