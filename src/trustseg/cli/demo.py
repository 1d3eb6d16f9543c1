"""`trustseg demo`: the commands one after another, each shown as a user would type it."""

import shlex
from pathlib import Path

import trustseg
from trustseg.cli.results import show_check, show_cohort, show_evaluation, show_predictions
from trustseg.cli.terminal import say
from trustseg.errors import InputError
from trustseg.io.atomic import write_text
from trustseg.outputs.folder import output_folder
from trustseg.study.problems import some
from trustseg.workflows.next_steps import unused_name
from trustseg.workflows.simulate import REVIEWER, simulate, simulate_review

_SETTINGS = """\
# A small network trained from scratch, so that nothing is downloaded.
network: {encoder: null, widths: [12, 24, 32, 48]}
# It counts epochs and not minutes, so that a slow machine takes as many steps as a fast one.
training: {epochs: 16, learning_rate: 0.005, precision: fp32}
"""


def _announce(*words: object) -> None:
    say("", f"$ trustseg {shlex.join(map(str, words))}")


def run_demo(out: Path | None) -> None:
    out = out or Path(unused_name("trustseg-demo"))
    names = ("data", "audit", "model", "evaluation", "review", "model-2", "results", "settings.yaml")
    data, audit, model, evaluation, review, second, results, config = parts = [out / name for name in names]
    if taken := [part for part in parts if part.exists()]:
        raise InputError(f"{taken[0]} exists already.", "Give --out a new or empty folder.")
    say("This demo uses generated images, outlined by four simulated raters. No real patient or expert is involved.")
    with output_folder(out, "demo"):
        study, new, outlines = simulate(data)
        write_text(config, _SETTINGS)
    _announce("check", study, "--out", audit)
    show_check(trustseg.check(study, audit))
    _announce("train", study, "--out", model, "--config", config)
    trustseg.train(study, model, config=config)
    _announce("evaluate", model, study, "--out", evaluation)
    show_evaluation(trustseg.evaluate(model, study, evaluation))
    _announce("predict", model, new, "--out", review, "--spot-checks", 8)
    show_predictions(trustseg.predict(model, new, review, spot_checks=8))
    corrections, redrawn = simulate_review(review, outlines)
    say(
        "", f"In place of a person, the rater {REVIEWER} has redrawn the listed cases and spot checks: {some(redrawn)}."
    )
    _announce("train", study, corrections, "--from", model, "--out", second, "--config", config)
    trustseg.train([study, corrections], second, config=config, start=model)
    _announce("cohort", review, "--out", results)
    show_cohort(trustseg.cohort(review, results))
    say("", f"That was the whole round. To look at the cases yourself, open {review / 'report.html'}.")
