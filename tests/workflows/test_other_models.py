"""Another model's outputs in `evaluate`, `calibrate` and `predict`, and a trained model's second opinion on them."""

import json
from pathlib import Path

import numpy as np
import pytest
from other_models import pixels, run_without_torch, three_classes, two_structures, write_outputs
from scipy import ndimage
from studies import by_reach, read_rows, save, write_study

import trustseg
from trustseg.metrics import dice

STORED = Path(__file__).parents[1] / "stored"
pytestmark = pytest.mark.usefixtures("few_repeats")
VOLUMES = {"shapes": ((20, 22, 18),), "ending": ".nii.gz", "affine": np.diag([-1, 1, 2, 1])}
KINDS = {
    "bare masks": (by_reach, {}, {"bare": True}),
    "probabilities of classes in 3D": (three_classes, VOLUMES, {"classes": 3}),
    "bare masks of structures in 3D": (two_structures, VOLUMES, {"bare": True, "several": True}),
}


def succeed(run, *words):
    result = run(*words)
    assert result.exit_code == 0, result.output
    return result.output


def by_case(path):
    return {row["case"]: row for row in read_rows(path)}


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_are_scored_and_ranked_and_their_mask_never_changes(run, tmp_path, kind):
    draw, form, options = KINDS[kind]
    study, bare = write_study(tmp_path, draw, (0, 3, 2), **form), "bare" in options
    outputs = write_outputs(study, tmp_path / "outputs", level=100, **options)  # too wide, which calibrating corrects
    masks = write_outputs(study, tmp_path / "their masks", level=100, **options | {"bare": True})
    said = succeed(run, "evaluate", outputs, study, "--out", tmp_path / "scores")
    metrics, row = (
        json.loads((tmp_path / "scores/metrics.json").read_text()),
        read_rows(tmp_path / "scores/cases.csv")[0],
    )
    unknown = "expected_dice_error", "size_coverage", "outer_missed", "unfamiliar_share"
    assert metrics["cases"] == 2 and metrics["accepted_share"] == 0 and {metrics[key] for key in unknown} == {None}
    assert (metrics["ece_near"] is None) == (metrics["ged"] is None) == ("bare masks" in said) == bare
    theirs = pixels(next(masks.glob(f"{'ball/' * ('several' in options)}{row['case']}.*")))
    drawn = pixels(next(tmp_path.glob(f"masks/ball/[am]*/{row['case']}.*")))
    assert float(row["dice"]) == pytest.approx(dice(theirs, drawn), abs=1e-4)

    succeed(run, "calibrate", outputs, study, "--out", tmp_path / "checker")
    succeed(
        run,
        "predict",
        tmp_path / "checker",
        study,
        "--split",
        "test",
        "--predictions",
        outputs,
        "--out",
        tmp_path / "out",
    )
    folder = tmp_path / "out" / row["case"] / ("ball" * ("several" in options))
    np.testing.assert_array_equal(pixels(next(folder.glob("mask.*"))), theirs)
    assert {path.name.partition(".")[0] for path in folder.iterdir()} == {"mask"} | (
        {"probability", "aleatoric"} if not bare else set()
    )
    assert {
        (row["expected_dice_low"], row["expected_dice_high"]) for row in read_rows(tmp_path / "out/review.csv")
    } == {("0", "1")}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """Two folds, one of them given by a pattern, through all three commands in a process without torch."""
    here = tmp_path_factory.mktemp("checked")
    study = write_study(here, splits=(0, 16, 4), seed=1)
    study.write_text(study.read_text().replace("c19,", "left/c19,"))  # a name that no folder can have
    first = write_outputs(study, here / "first", level=120)
    write_outputs(study, here / "second", level=130, name="out-{case}")
    for folder, name in ((first, "c19.npy"), (here / "second", "out-c19.npy")):
        next(folder.rglob("c19.npy")).rename(folder / name)
    given = "--predictions", here / "second/out-{case}.npy"
    reader = "--reader", STORED / "export-2"
    run_without_torch(
        ("calibrate", first, study, *given, "--max-poor", "0.1", *reader, "--out", here / "checker"),
        ("evaluate", here / "checker", study, "--predictions", first, *given, "--out", here / "scores"),
        ("predict", here / "checker", study, "--split", "test", "--predictions", first, *given, "--out", here / "out"),
    )
    return here


def test_a_checker_accepts_good_outputs_and_cases_csv_joins_review_csv(checked):
    review, scores = by_case(checked / "out/review.csv"), read_rows(checked / "scores/cases.csv")
    assert sorted(review) == sorted(row["review_case"] for row in scores) and len(review) == 4
    for row in scores:
        own = review[row["review_case"]]
        assert (own["decision"], own["reason"], own["image"]) == (row["decision"], row["reason"], row["image"])
    assert sum(row["decision"] == "accept" for row in scores) >= 3
    assert json.loads((checked / "scores/metrics.json").read_text())["accepted_dice"] > 0.7
    assert (checked / "out/c16/epistemic.tif").exists() and (checked / "out/c16/outer.png").exists()


def test_changed_outputs_are_predicted_again_and_missing_ones_fail_alone(run, checked, tmp_path):
    outputs = write_outputs(checked / "study.csv", tmp_path / "outputs")
    images = [checked / f"images/c{number}.png" for number in (16, 17, 18)]
    words = "predict", checked / "checker", *images, "--predictions", outputs, "--out", tmp_path / "out"
    succeed(run, *words)
    shrunk = np.load(outputs / "c16.npy")[1] * ndimage.binary_erosion(pixels(images[0]) > 125, iterations=5)
    np.save(outputs / "c16.npy", np.stack([1 - shrunk, shrunk]))
    (outputs / "c17.npy").unlink()
    result, rows = run(*words), read_rows(tmp_path / "out/review.csv")
    assert result.exit_code == 2 and "Kept 1 case" in result.output and [row["case"] for row in rows] == ["c16", "c18"]
    assert rows[0]["decision"] == "review" and "second reader" in rows[0]["reason"]
    assert rows[1]["decision"] == "review" and "outputs of 2 models" in " ".join(result.output.split())
    assert "holds no prediction" in by_case(tmp_path / "out/failed.csv")["c17"]["cause"]
    said = succeed(run, "evaluate", outputs, checked / "study.csv", "--split", "test", "--out", tmp_path / "scores")
    assert "of 4 cases have a prediction" in said


def test_evaluate_accepts_no_case_of_a_batch_that_predict_refuses(run, checked, tmp_path):
    study, given = checked / "study.csv", []
    for name in ("first", "second"):
        outputs = write_outputs(study, tmp_path / name)
        given += ["--predictions", outputs]
        for path in sorted(outputs.iterdir())[:10]:
            np.save(path, np.roll(np.load(path), 9, 2))
    for command in ("evaluate", "predict"):
        said = succeed(run, command, checked / "checker", study, "--split", "all", *given, "--out", tmp_path / command)
        assert "none of it is accepted" in " ".join(said.split())
    assert {row["decision"] for row in read_rows(tmp_path / "evaluate/cases.csv")} == {"review"}
    metrics = json.loads((tmp_path / "evaluate/metrics.json").read_text())
    assert metrics["accepted_share"] == 0 and not any("accepted" in one["subject"] for one in metrics["promises"])


def test_what_a_checker_cant_do_is_explained(run, checked, tmp_path):
    checker, study, image = checked / "checker", checked / "study.csv", checked / "images/c16.png"
    for words, said in (
        (("predict", checker, image), "Add --predictions"),
        (("evaluate", checker, study), "--predictions"),
        (("predict", checked / "first", image), "make a checker"),
        (("predict", checker, image, "--predictions", checked / "masks/ball/small"), "is a bare mask"),
        (("predict", checker, image, "--predictions", checked / "first", "--flips"), "Drop --fusion and --flips"),
        (("evaluate", checked / "first", study, "--corruptions"), "Drop --corruptions"),
        (("evaluate", checked / "first", study, "--min-dice", "raters"), "before calibrating"),
        (("export", checker), "has no network"),
    ):
        result = run(*words, "--out", tmp_path / words[0])
        assert result.exit_code == 2 and said in result.output, result.output


def test_a_structure_that_nobody_rated_gets_no_promise(run, tmp_path):
    study = write_study(tmp_path, two_structures, (0, 3, 0))
    outputs = write_outputs(study, tmp_path / "outputs", several=True)
    succeed(run, "calibrate", outputs, study, "--out", tmp_path / "checker")
    study.write_text("".join(line for line in study.read_text().splitlines(True) if ",core," not in line))
    result = run("calibrate", tmp_path / "checker", study, "--predictions", outputs, "--out", tmp_path / "new")
    assert result.exit_code == 2 and "has a mask of core" in result.output, result.output


FAULTS = {
    "shifted": (lambda mask: np.roll(mask, 4, 1), "shifted"),
    "shrunk": (lambda mask: ndimage.binary_erosion(mask, iterations=3), "is smaller than the second"),
    "empty": (np.zeros_like, "is missing"),
    "right": (np.copy, "No warning signs"),
}


@pytest.mark.parametrize("released", [False, True])
def test_a_second_opinion_puts_faulty_masks_first_and_says_what_is_wrong(run, model_folder, study, tmp_path, released):
    model, image = STORED / "format-1/model" if released else model_folder, study.parent / "images/c62.png"
    drawn = pixels(study.parent / "masks/ball/middle/c62.png")
    for name, (spoil, _) in FAULTS.items():
        save(tmp_path / f"images/{name}.png", pixels(image))
        save(tmp_path / f"given/{name}.png", spoil(drawn).astype(np.uint8))
    said = succeed(
        run, "predict", model, tmp_path / "images", "--predictions", tmp_path / "given", "--out", tmp_path / "out"
    )
    rows = by_case(tmp_path / "out/review.csv")
    assert list(rows) == ["empty", "shifted", "shrunk", "right"] and "none of these masks is accepted" in " ".join(
        said.split()
    )
    for name, row in rows.items():
        assert FAULTS[name][1] in row["reason"] and row["decision"] == "review"
        given, truth = pixels(tmp_path / f"given/{name}.png"), trustseg.load(model).predict(image).mask
        np.testing.assert_array_equal(pixels(tmp_path / "out" / name / "mask.png"), given)
        np.testing.assert_array_equal(pixels(tmp_path / "out" / name / "second-opinion.png"), truth)
        assert float(row["expected_dice"]) == pytest.approx(dice(given, drawn), abs=0.15)


def test_a_second_opinion_is_evaluated_on_the_given_masks_and_claims_no_more(run, model_folder, study, tmp_path):
    succeed(run, "evaluate", model_folder, study, "--predictions", study.parent / "masks/ball/small", "--out", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["cases"] == 12 and 0.6 < metrics["dice"] < 0.8 and metrics["expected_dice_absolute_error"] < 0.08
    assert metrics["ece_near"] is metrics["expected_dice_coverage"] is None and metrics["accepted_share"] == 0
