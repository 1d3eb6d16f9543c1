"""A checker's second reader: how it is trained or given, what it has seen, and that broken masks don't pass it."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from other_models import pixels, three_classes, write_outputs
from scipy import ndimage
from studies import read_rows, save, write_rows, write_study

import trustseg
from trustseg import InputError
from trustseg.inference.reader import HELD_OUT, Reader
from trustseg.io.read import read_image
from trustseg.metrics import dice
from trustseg.study.cases import Structure, identities
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions

STORED = Path(__file__).parents[1] / "stored"
pytestmark = pytest.mark.usefixtures("few_repeats", "reader_is_trained")
BREAKS = {
    "sound": np.copy,
    "shifted": lambda mask: np.roll(mask, 4, 1),
    "swapped": lambda mask: np.array([0, 2, 1], np.uint8)[mask],
    "eroded": lambda mask: ndimage.grey_erosion(mask, 5),
    "dilated": lambda mask: ndimage.grey_dilation(mask, 5),
    "with an extra object": lambda mask: np.maximum(mask, np.pad(np.full((6, 32), 2, np.uint8), ((0, 26), (0, 0)))),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory, few_repeats, reader_is_trained):
    """A checker of 20 cases, in a study with 4 more that have no output, and 3 to test on."""
    here = tmp_path_factory.mktemp("made")
    study = write_study(here, three_classes, (4, 20, 3))
    outputs = write_outputs(study, here / "outputs", bare=True, classes=3)
    for number in range(4):
        (outputs / f"c{number:02}.png").unlink()
    (here / "checker/.trustseg-reader-killed/folds").mkdir(parents=True)
    trustseg.calibrate(outputs, study, here / "checker", min_dice=0.7)
    return here


def test_every_calibration_case_is_read_by_a_network_that_never_saw_it(made):
    study, reader = inspect(made / "study.csv", DataOptions()).study, trustseg.load(made / "checker").source.reader
    first, second = map(set, reader.model.provenance[HELD_OUT])
    assert reader.model.seen == identities(study.split("train") + study.split("val"))
    assert first | second == identities(study.split("val")) and not first & second
    for case in (study.split("val")[0], study.split("test")[0]):
        image = read_image(case.image)
        by_fold = [next(reader.model.source.fold(number).maps([image])) for number in range(2)]
        unseen = [maps for maps, held in zip(by_fold, (first, second), strict=True) if identities([case]) <= held]
        expected = np.mean([maps.structures["ball"].probability[1:] for maps in unseen or by_fold], 0)
        read = reader.read(image).structures["ball"].probability[1:]
        np.testing.assert_allclose(read[read > 0], expected[read > 0], atol=1e-4)
    assert not list((made / "checker").glob(".trustseg-reader*"))


def test_a_broken_mask_is_never_accepted_and_is_expected_to_score_what_it_does(made, tmp_path):
    mask, drawn = pixels(made / "outputs/c25.png"), pixels(made / "masks/ball/anna/c25.png")
    for name, spoil in BREAKS.items():
        save(tmp_path / f"images/{name}.png", pixels(made / "images/c25.png"))
        save(tmp_path / f"outputs/{name}.png", spoil(mask))
    rows = trustseg.predict(
        made / "checker", tmp_path / "images", tmp_path / "out", predictions=tmp_path / "outputs"
    ).rows
    assert rows[-1]["case"] == "sound" and {row["decision"] for row in rows[:-1]} == {"review"}
    for row in rows:
        given = pixels(next(tmp_path.glob(f"out/{row['case']}/mask.png")))
        if row["expected_dice"] is not None and np.isfinite(row["expected_dice"]):
            weakest = min(dice(given == label, drawn == label) for label in (1, 2))
            assert row["expected_dice"] == pytest.approx(weakest, abs=0.15), row["case"]
    sound = trustseg.evaluate(made / "checker", made / "study.csv", predictions=made / "outputs")
    assert sound.metrics["accepted_share"] > 0.5


def test_a_checkers_reader_serves_again_but_not_for_cases_that_trained_both_its_networks(made, tmp_path, caplog):
    outputs = write_outputs(made / "study.csv", tmp_path / "outputs", classes=3)
    again = trustseg.calibrate(
        made / "checker", made / "study.csv", predictions=made / "outputs", reader=made / "checker"
    )
    assert again.model.assessor.structures == trustseg.load(made / "checker").assessor.structures
    result = trustseg.calibrate(outputs, made / "study.csv", tmp_path / "new", reader=trustseg.load(made / "checker"))
    assert result.evaluation.metrics["cases"] == 20 and "4 cases whose groups helped to make the second" in caplog.text
    assert (tmp_path / "new/reader/weights.safetensors").is_file()


def test_a_given_reader_judges_no_case_of_a_patient_that_it_saw_in_another_image(made):
    rows = read_rows(made / "study.csv")
    for row in rows:  # c00 has no output, and trained both networks
        row |= {"group": "one", "split": "val"} if row["case"] in ("c00", "c04") else {"group": row["case"]}
    grouped = write_rows(made / "grouped.csv", [list(rows[0]), *(row.values() for row in rows)])
    assert trustseg.calibrate(made / "outputs", grouped, reader=made / "checker").evaluation.metrics["cases"] == 19


def test_a_checker_whose_reader_is_gone_or_another_is_refused(made, tmp_path):
    shutil.copytree(made / "checker", tmp_path / "copy")
    description = tmp_path / "copy/reader/model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"provenance": {}}))
    with pytest.raises(InputError, match="belongs to another model"):
        trustseg.load(tmp_path / "copy")
    shutil.rmtree(description.parent)
    with pytest.raises(InputError, match="is missing"):
        trustseg.load(tmp_path / "copy")


def test_the_reader_of_a_stopped_run_does_not_stay_in_the_checker(made, tmp_path, monkeypatch):
    shutil.copytree(made / "checker", tmp_path / "copy")
    for name in ("model.json", "weights.safetensors"):  # which are written after the reader
        (tmp_path / "copy" / name).unlink()
    monkeypatch.setitem(sys.modules, "trustseg.training.reader", None)
    trustseg.calibrate(made / "outputs", made / "study.csv", tmp_path / "copy")
    assert not (tmp_path / "copy/reader").exists()


def test_a_damaged_output_is_met_before_the_reader_is_trained(made, tmp_path, monkeypatch):
    outputs = shutil.copytree(made / "outputs", tmp_path / "outputs")
    monkeypatch.setattr("trustseg.workflows.calibrate.trained_reader", lambda *_: pytest.fail("It was trained."))
    for path in sorted(outputs.iterdir())[:20]:
        content = path.read_bytes()
        path.write_bytes(content[:60])
        with pytest.raises(InputError, match=path.name):
            trustseg.calibrate(outputs, made / "study.csv")
        path.write_bytes(content)


@pytest.mark.parametrize(("cases", "words"), [(4, "takes 6 rated patients"), (6, "That needs")])
def test_without_a_reader_a_checker_says_why_and_accepts_nothing(tmp_path, caplog, monkeypatch, cases, words):
    monkeypatch.setitem(sys.modules, "trustseg.training.reader", None)
    study = write_study(tmp_path, splits=(0, cases, 0))
    model = trustseg.calibrate(write_outputs(study, tmp_path / "outputs"), study, max_poor=0.5, min_dice=0.1).model
    assert words in caplog.text and "has no second reader" in " ".join(model.promises())


def test_a_reader_that_is_too_poor_accepts_nothing(tmp_path):
    study = write_study(tmp_path, lambda inside, _: {("anna", "ball"): inside > 4}, (0, 5, 0), seed=4)
    given = tmp_path / "masks/ball/anna"
    result = trustseg.calibrate(given, study, reader=STORED / "export-2", max_poor=0.5, min_dice=0.1)
    assert "too poor to judge ball" in result.summary and result.evaluation.metrics["accepted_share"] == 0


@pytest.mark.parametrize(
    ("structure", "channels"),
    [
        (Structure("belly", ("background", "Kidney left", "Liver"), (0, 1, 2)), [("organs", 2), ("organs", 1)]),
        (Structure("organs", ("0", "7", "5"), (0, 7, 5)), [("organs", 2), ("organs", 1)]),
        (Structure("liver", ("background", "1"), (0, 1)), [("organs", 1)]),
        (Structure("organs", ("0", "5", "9"), (0, 5, 9)), None),
    ],
)
def test_classes_are_matched_by_name_or_else_by_value(structure, channels):
    class Source:
        structures = (Structure("organs", ("background", "liver", "left_kidney"), (0, 5, 7)),)

    model = trustseg.Model(Source(), None)
    if channels:
        assert Reader.of(model, [structure]).channels == {structure.name: channels}
    else:
        with pytest.raises(InputError, match="doesn't outline the class '9'"):
            Reader.of(model, [structure])


def test_classes_whose_names_differ_only_in_a_sign_are_kept_apart():
    class Source:
        structures = (Structure("cells", ("background", "CD8+", "CD8-"), (0, 1, 2)),)

    reader = Reader.of(trustseg.Model(Source(), None), Source.structures)
    assert reader.channels == {"cells": [("cells", 1), ("cells", 2)]}


def test_a_reader_is_for_checkers_and_has_a_network(made, model_folder, study):
    with pytest.raises(InputError, match="Drop --reader"):
        trustseg.calibrate(model_folder, study, reader=model_folder)
    with pytest.raises(InputError, match="has no network"):
        trustseg.calibrate(made / "outputs", made / "study.csv", reader=STORED / "checker-2/model")
