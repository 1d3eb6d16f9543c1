"""The public functions: their options, their results, and another model as a function."""

import inspect
import logging
import math
import pickle
from pathlib import Path

import nibabel
import numpy as np
import pandas
import pytest
import torch
import typer
from held_samples import blur, cases
from studies import TINY, read_rows

import trustseg
from trustseg import InputError, Study
from trustseg.cli.commands import app
from trustseg.workflows.messages import logged_to
from trustseg.workflows.second_reader import trained_reader

pytestmark = pytest.mark.usefixtures("few_repeats")
COMMANDS = typer.main.get_command(app).commands


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory, few_repeats):
    out = tmp_path_factory.mktemp("calibrated") / "checker"
    return trustseg.calibrate(blur, Study(cases(12)), out, max_miss=np.float64(0.2)), out


@pytest.mark.parametrize("name", sorted(set(COMMANDS) - {"demo", "review"}))
def test_a_function_takes_what_its_command_takes(name):
    taken = inspect.signature(getattr(trustseg, name)).parameters
    assert set(taken) == {one.name for one in COMMANDS[name].params}
    for one in COMMANDS[name].params:
        assert one.name == "start" or one.opts[0].lstrip("-").replace("-", "_") == one.name
        assert one.required or taken[one.name].default == one.default, one.name


@pytest.mark.parametrize("name", ["calibrate", "check", "compare", "evaluate", "export", "fuse", "predict"])
def test_a_command_hands_every_option_to_its_function(name, run, monkeypatch):
    def called(*arguments, **options):
        given = signature.bind(*arguments, **options).arguments
        raise InputError(" ".join(sorted(key for key, value in given.items() if value not in (None, False))))

    signature, parameters = inspect.signature(getattr(trustseg, name)), COMMANDS[name].params
    monkeypatch.setitem(vars(trustseg), name, called)
    words = [[one.opts[0], *["3"] * (not one.is_flag)] if one.opts[0][0] == "-" else ["3"] for one in parameters]
    said = run(name, *(word for part in words for word in part)).output
    assert said.split()[1:] == sorted(signature.parameters)


def test_a_function_becomes_a_model_that_is_stored(calibrated):
    result, folder = calibrated
    (case,) = cases(1, seed=5)
    own, again = result.model.predict(case["image"]), trustseg.load(folder, function=blur).predict(case["image"])
    assert np.array_equal(own.mask, blur(case["image"][None].astype(float)) > 0.5)
    assert np.array_equal(own.probability, again.probability) and own.expected_dice == again.expected_dice
    assert pandas.DataFrame(result.rows).set_index("figure").dtypes.tolist() == [float, float]
    with pytest.raises(InputError, match="function="):
        trustseg.load(folder).predict(case["image"])


def test_rows_are_those_of_the_files_with_numbers_as_numbers(calibrated, tmp_path):
    model, new = calibrated[0].model, cases(3, seed=9)
    study = Study(new, names=["<b>a</b>", "b", "c"], name="<i>site</i>")
    scored = trustseg.evaluate(model, study, tmp_path / "evaluation")
    table = pandas.DataFrame(scored.rows).set_index("case")
    mask, majority = model.predict(new[1]["image"]).mask > 0, new[1]["masks"]["middle"]
    assert table.dice["b"] == pytest.approx(2 * (mask & majority).sum() / (mask.sum() + majority.sum()))
    assert list(scored.rows[0]) == list(read_rows(tmp_path / "evaluation/cases.csv")[0]) and scored.report.is_file()
    assert table.outer_missed.dtype == table.expected_dice.dtype == float
    assert "&lt;b&gt;a" in scored._repr_html_() and "<b>" not in scored._repr_html_()

    np.save(tmp_path / "new.npy", new[0]["image"])
    (tmp_path / "bad.png").write_text("no picture")
    listed = trustseg.predict(model, [tmp_path / "new.npy", str(tmp_path / "bad.png")], tmp_path / "review")
    (row,), (stored,) = listed.rows, read_rows(tmp_path / "review/review.csv")
    assert list(row) == list(stored) and row["size"] == float(stored["size"]) and row["rank"] == 1
    assert [failure["case"] for failure in listed.failures] == ["bad"] and "could not be" in listed._repr_html_()

    fused = trustseg.fuse(study, tmp_path / "fused", method="union")
    assert np.array_equal(np.load(fused.folder / fused.rows[1]["mask"]), new[1]["masks"]["large"])
    assert trustseg.evaluate(fused.folder, study, reference="large").metrics["dice"] == 1
    checked = trustseg.check(study, tmp_path / "check")
    assert checked.ok and pandas.DataFrame(checked.raters).set_index("rater")["size"].idxmax() == "large"
    assert all("<table>" in result._repr_html_() for result in (fused, checked, calibrated[0]))


def test_without_out_nothing_is_written_even_for_a_moment(calibrated, monkeypatch):
    monkeypatch.delenv("TRUSTSEG_CACHE")
    monkeypatch.setattr(Path, "mkdir", lambda path, *_, **__: pytest.fail(f"{path} was made"))
    assert trustseg.evaluate(calibrated[0].model, Study(cases(2, seed=9))).report is None
    assert trustseg.calibrate(blur, Study(cases(3))).report is None


def threshold_network():
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 1, 1), torch.nn.Sigmoid())
    network[0].load_state_dict({"weight": torch.full((1, 1, 1, 1), 0.1), "bias": torch.tensor([-12.55])})
    return network


@pytest.mark.parametrize(
    "function",
    [
        threshold_network().eval(),
        lambda image: np.uint8(image[0] > 125) * 255,
        lambda image, spacing: {"foreground": np.stack([image[0] < 125.5, image[0] > spacing[1] * 62.75], -1)},
    ],
)
def test_a_function_may_be_a_module_or_give_masks(function):
    (case,) = cases(1, (32, 40))
    study = Study([(case["image"], case["image"] > 125)], spacing=(1, 2))
    assert trustseg.evaluate(function, study).metrics["dice"] == 1


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize(
    "deployed",
    [
        lambda network: torch.jit.freeze(torch.jit.script(network)),
        lambda network: torch.export.export(network, (torch.zeros(1, 1, 32, 32),)).module(),
    ],
)
def test_a_module_may_be_frozen_or_exported(deployed):
    image = cases(1)[0]["image"]
    assert trustseg.evaluate(deployed(threshold_network().eval()), Study([(image, image > 125)])).metrics["dice"] == 1


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda image: 1 - blur(image), "look inverted"),
        (lambda image: blur(image).T, r"has the shape \(40, 32\)"),
        (lambda image: None, "Return probabilities"),
        (lambda image: {"cup": blur(image)}, "has no entry 'foreground'"),
        (lambda image: blur(image) * math.nan, "NaN"),
        (threshold_network(), "eval"),
    ],
)
def test_a_wrong_output_is_refused(function, words):
    with pytest.raises(InputError, match=words):
        trustseg.calibrate(function, Study(cases(3, (32, 40))))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: trustseg.check(cases(2)), r"trustseg.Study\(cases\)"),
        (lambda: trustseg.train(cases(2), "unused"), r"trustseg.Study\(cases\)"),
        (lambda: trustseg.check(Study(cases(2)), images="a", masks="b"), "Leave out images and masks"),
        (lambda: trustseg.evaluate(3, "study"), "a function from an image to probabilities"),
        (lambda: trustseg.predict(blur, "images"), "call trustseg.calibrate"),
        (lambda: trustseg.predict("model", np.zeros((8, 8))), "model.predict_many"),
        (lambda: trustseg.predict("model", Study(cases(2))), "model.predict_many"),
        (lambda: trustseg.calibrate(blur, "study", max_miss="10%"), "Give a number"),
        (lambda: trustseg.fuse("study", 3), "path of a folder"),
        (lambda: trustseg.load(None), "path of a model folder"),
    ],
)
def test_a_wrong_type_is_told_what_is_taken(call, words):
    with pytest.raises(InputError, match=words):
        call()


def test_many_images_give_what_each_gives_alone(model):
    images = [case["image"] for case in cases(3)]
    alone = [model.predict(image).probability for image in images]
    tensors = torch.from_numpy(np.stack(images))[:, None]
    for given in (images, tensors, iter(images), cases(3), Study(cases(3))):
        assert np.allclose([one.probability for one in model.predict_many(given)], alone, atol=1e-5)


def test_many_images_may_come_in_one_buffer_and_their_predictions_be_pickled(model):
    image = cases(1)[0]["image"]
    images, buffer = [image // 8, image], np.empty_like(image)
    found = pickle.loads(pickle.dumps(list(model.predict_many(np.add(one, 0, out=buffer) for one in images))))
    assert [one.novelty for one in found] == pytest.approx([model.predict(one).novelty for one in images], rel=1e-3)
    assert np.array_equal(found[0].image.array[0], images[0])


def test_training_and_loading_leave_the_callers_random_numbers_and_default_dtype_alone(tmp_path, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(5)
    trustseg.train(Study(cases(8)), tmp_path / "model", epochs=1, config=TINY)
    assert trustseg.load(tmp_path / "model").predict(cases(1)[0]["image"]).probability.dtype == np.float32
    assert torch.get_default_dtype() == torch.float64
    assert torch.equal(torch.rand(3), torch.rand(3, generator=torch.Generator().manual_seed(5)))


@pytest.mark.parametrize("gradients_off", [torch.no_grad, torch.inference_mode])
def test_networks_are_trained_though_the_caller_has_turned_gradients_off(tmp_path, monkeypatch, gradients_off):
    monkeypatch.setattr("trustseg.workflows.calibrate.trained_reader", trained_reader)
    with gradients_off():
        trustseg.train(Study(cases(8)), tmp_path / "model", epochs=1, config=TINY)
        checker = trustseg.calibrate(lambda image: image.squeeze() > 125, Study(cases(8))).model
        assert not torch.is_grad_enabled()
    prediction = checker.predict(cases(1)[0]["image"])
    assert prediction.reader and pickle.loads(pickle.dumps(prediction)).reason == prediction.reason


def test_one_image_is_never_mistaken_for_many(model, caplog):
    images = [case["image"] for case in cases(3)]
    assert model.predict(images).mask.shape == (32, 32) and "predict_many" in caplog.text  # red, green and blue
    with pytest.raises(InputError, match="For several images, call predict_many"):
        model.predict(images[:2])
    with pytest.raises(InputError, match="could be one image, or 3"):
        model.predict_many(np.stack(images))
    with pytest.raises(InputError, match="gives batches"):
        model.predict_many(torch.utils.data.DataLoader(images, batch_size=3))
    with pytest.raises(InputError, match=r"images\[1\] is None"):
        list(model.predict_many([images[0], None]))
    with pytest.raises(InputError, match="an image of nibabel"):
        model.predict({"scan": images[0]})


def test_a_nibabel_image_is_predicted_and_saved_as_its_file_is(model, tmp_path):
    affine = np.array([[0, -2, 0, 5], [2, 0, 0, 7], [0, 0, 1, 9], [0, 0, 0, 1.0]])
    nibabel.save(image := nibabel.Nifti1Image(cases(1, (32, 40))[0]["image"], affine), tmp_path / "scan.nii")
    (held,), stored = model.predict_many([image]), model.predict(tmp_path / "scan.nii")
    assert np.array_equal(held.probability, stored.probability) and held.sizes["ball"].unit == "mm²"
    held.save(tmp_path / "saved")
    mask = nibabel.load(tmp_path / "saved/mask.nii.gz")
    assert np.allclose(mask.affine, affine) and np.array_equal(mask.dataobj, stored.mask)
    assert held.plot()


def test_a_study_in_memory_goes_wherever_data_goes(tmp_path):
    study, options = (
        Study(given := cases(8), splits=(splits := ["train"] * 4 + ["val"] * 4)),
        {"epochs": 1, "config": TINY},
    )
    first = trustseg.train(study, tmp_path / "first", **options)
    with pytest.raises(InputError, match="Every group in Study was used"):
        trustseg.evaluate(trustseg.train(study, tmp_path / "folds", folds=2, **options), study)
    more = trustseg.train([study, Study(cases(4, seed=1))], tmp_path / "more", start=tmp_path / "first", epochs=1)
    assert more.seen > first.seen
    assert trustseg.tune(first, study, tmp_path / "tuned", steps=1).seen == first.seen
    assert trustseg.export(first, tmp_path / "export").difference < 1e-3
    compared = trustseg.compare(study, tmp_path / "compared", methods=["softmax"], **options)
    assert [(row["method"], row["seeds"]) for row in compared.rows] == [("softmax", 1)]
    given[0]["masks"]["small"] = given[0]["masks"]["large"].copy()
    with pytest.raises(InputError, match="doesn't hold the cases"):
        trustseg.compare(Study(given, splits=splits), tmp_path / "compared", methods=["softmax"], **options)


def test_a_model_is_exported_under_the_callers_autocast(model_folder, tmp_path):
    with torch.autocast("cpu"):
        assert trustseg.export(model_folder, tmp_path / "export").graph.exists()
        assert torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize("has_handler", [False, True])
def test_a_log_file_takes_every_level_while_the_caller_gets_warnings_alone(tmp_path, monkeypatch, capsys, has_handler):
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler()] if has_handler else [])
    logger = logging.getLogger("trustseg.training.loop")
    with logged_to(tmp_path / "train.log"):
        logger.debug("a step")
        logger.warning("a warning")
    assert capsys.readouterr().err == "a warning\n" and "a step" in (tmp_path / "train.log").read_text()
    monkeypatch.setattr(logging.getLogger("trustseg"), "level", logging.ERROR)
    with logged_to(tmp_path / "train.log"):
        logger.warning("a warning")
        logging.getLogger("trustseg_job").warning("the caller's own")
    assert capsys.readouterr().err == "the caller's own\n"
