"""`evaluate --reference`: scores against one simulated rater."""

import json
from pathlib import Path

import numpy as np
import pytest
from other_models import pixels, write_outputs
from studies import by_reach, read_rows, write_study

pytestmark = pytest.mark.usefixtures("few_repeats")
MODEL = Path(__file__).parents[1] / "stored" / "format-2" / "model"
NAME = "R&D"


def with_gaps(inside, number):
    """One more rater draws far too wide, skips the first case and ignores all of the second."""
    wide = np.full(inside.shape, 9) if number == 1 else inside + 5 > 0
    return by_reach(inside, number) | ({(NAME, "ball"): wide} if number else {})


def test_outputs_are_scored_against_that_rater_alone(run, tmp_path):
    study = write_study(tmp_path, with_gaps, (0, 0, 4), ((20, 22, 18),), ".nii.gz", np.diag([-1, 1.5, 2, 1]))
    outputs = write_outputs(study, tmp_path / "outputs", bare=True)
    result = run("evaluate", outputs, study, "--ignore", 9, "--reference", NAME, "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert [metrics[key] for key in ("reference", "reference_skipped", "cases", "volume_unit")] == [NAME, 2, 2, "mm³"]
    row = {row["case"]: row for row in read_rows(tmp_path / "out/cases.csv")}["c02"]
    ours, theirs = (int(pixels(folder / "c02.nii.gz").sum()) for folder in (outputs, tmp_path / "masks/ball" / NAME))
    found = [float(row[key]) for key in ("sensitivity", "precision", "volume_error")]
    assert found == pytest.approx([ours / theirs, 1, 3 * (ours - theirs)], rel=1e-3) and row["reference"] == NAME
    page = (tmp_path / "out/report.html").read_text()
    assert "Against R&amp;D, the model" in page and "leaves out 2 cases" in page and NAME not in page
    assert "Volume error (mm³)" in page and "promises" not in result.output


def test_no_promise_is_judged_against_one_rater(run, tmp_path):
    study = write_study(tmp_path, with_gaps, (0, 0, 5))
    words = "--ignore", 9, "--split", "test", "--reference", NAME, "--out", tmp_path / "out"
    result = run("evaluate", MODEL, study, *words)
    assert result.exit_code == 0, result.output
    for text in (result.output, (tmp_path / "out/report.html").read_text()):
        assert "Not judged against one rater" in text and "no promise is judged" in text
        assert not any(word in text for word in ("Held", "id not hold", "perhaps by chance"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--reference", "nobody"], "large, middle, small"),
        (["--reference", "rater-1", "--raters", "anonymous"], "named"),
    ],
)
def test_a_reference_must_be_a_named_rater(run, tmp_path, words, said):
    study = write_study(tmp_path, splits=(0, 0, 2))
    result = run("evaluate", write_outputs(study, tmp_path / "outputs"), study, *words, "--out", tmp_path / "out")
    assert result.exit_code != 0 and said in result.output and not (tmp_path / "out/metrics.json").exists()
