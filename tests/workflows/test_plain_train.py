"""A plain `train` puts enough patients behind its promises, and what follows it keeps them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from launches import launch
from studies import TINY, blob, read_rows, save, write_rows, write_study

import trustseg
from trustseg.image import ImageRef
from trustseg.inference import trust_fitting
from trustseg.inference.trust_fitting import AssessorFitter
from trustseg.plan.backing import backing
from trustseg.runtime.progress import silent
from trustseg.study.cases import Case, CheckedStudy, Rating, identities
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import with_fair_splits
from trustseg.training import loop
from trustseg.training.fine_tuning import fold_models
from trustseg.trust.settings import TrustSettings
from trustseg.tuning.confirmation import Confirmer
from trustseg.tuning.rescaling import rescale_alike
from trustseg.workflows import old_against_new
from trustseg.workflows.train import train_with
from trustseg.workflows.training_data import TrainingData

PLAIN = TINY | {"training": {key: value for key, value in TINY["training"].items() if key != "select"} | {"epochs": 8}}


def patients(**splits):
    cases = (
        Case(f"{split}{group}-{index}", ImageRef(()), (), f"{split}{group}", split)
        for split, count in splits.items()
        for group in range(count)
        for index in range(2)
    )
    return CheckedStudy("", tuple(cases), (), ())


@pytest.mark.parametrize(
    ("splits", "groups", "trained"),
    [
        ({"train": 91, "val": 35}, 39, 87),
        ({"train": 300, "val": 60}, 60, 300),
        ({"train": 30, "val": 19}, 49, None),
        ({"train": 50, "val": 13}, 19, 44),
        ({"train": 30, "val": 6}, 36, None),
        ({"train": 50, "val": 5, "calibration": 20}, 20, 50),
        ({"train": 50, "val": 15, "calibration": 5}, 20, 50),
        ({"train": 10, "val": 2}, 12, None),
        ({"train": 6, "val": 10}, 10, 6),
        ({"train": 6, "val": 2}, 0, 6),
    ],
)
def test_patients_are_held_out_where_few_must_leave_training_and_else_folds_use_all(splits, groups, trained):
    found = backing(patients(**splits, test=30), TrustSettings(), minutes=2)
    assert found.groups == groups and (found.roles is None) == (trained is None)
    if found.roles:
        train, choose, held = ({case.group for case in cases} for cases in vars(found.roles).values())
        assert (len(train), len(held)) == (trained, groups) and not held & (train | choose)
        assert not any(group.startswith("test") for group in train | choose | held)


@pytest.mark.parametrize(("minutes", "groups"), [(6, 19), (7, 63), (None, 63)])
def test_with_time_to_spare_folds_put_all_patients_behind_the_promises(minutes, groups):
    assert backing(patients(train=50, val=13), TrustSettings(), minutes=minutes).groups == groups


def test_a_stricter_promise_asks_for_more_patients():
    assert backing(patients(train=200, val=20), TrustSettings(max_poor=0.02)).groups == 49


def corrections(folder):
    rng, rows = np.random.default_rng(7), [["case", "image", "rater", "structure", "mask", "origin"]]
    for number in range(3):
        image, inside = blob(rng)
        paths = save(folder / f"n{number}.png", image), save(folder / f"m{number}.png", (inside > 0).astype("u1"))
        rows.append([f"new{number}", paths[0].name, "middle", "ball", paths[1].name, "corrected"])
    return write_rows(folder / "manifest.csv", rows)


def mark(network):
    """A number that tells networks apart, and that neither 16 bits nor a tuning of the head changes."""
    return float(next(network.parameters()).detach().half().double().sum())


@pytest.fixture(scope="module")
def learned():
    """By `mark`, the cases that a network or its ancestors took steps on. No network may score one of its own."""
    names, training_batch, whole, rated = {}, loop.training_batch, loop.Loop.run, AssessorFitter._rated

    def run(self):
        met = set(names.get(mark(self.learner.source.network), ()))
        patch.setattr(loop, "training_batch", lambda *a: (met.update((b := training_batch(*a)).names), b)[1])
        whole(self)
        names[mark(self.learner.source.network)] = met

    def fairly_rated(self, source, cases):
        for loaded, case in rated(self, source, cases):
            assert loaded.case.name not in names.get(mark(source.network), ())
            yield loaded, case

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop.Loop, "run", run)
        patch.setattr(AssessorFitter, "_rated", fairly_rated)
        yield names


@pytest.fixture(scope="module", params=[(21, 16, 2), (16, 3, 2)], ids=["held out", "short folds"])
def plain(request, learned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    data = write_study(folder / "study", splits=request.param)
    trustseg.train(data, folder / "model", config=PLAIN)
    return data, folder / "model", trustseg.load(folder / "model")


def test_nineteen_patients_back_the_promises_and_the_test_split_stays_out(plain, learned):
    data, folder, model = plain
    assert model.assessor.results.groups == 19
    assert model.seen.isdisjoint(identities(inspect(data, DataOptions()).study.split("test")))
    assert len(learned[mark(model.source.network)]) == (19 if model.assessor.folds else 18)
    assert model.provenance["kept_step"] == model.provenance["steps"]
    assert not list(folder.rglob("checkpoint*")) and not folder.with_name("model-by-case").exists()


@pytest.mark.parametrize(("splits", "compared"), [((21, 16, 2), 0), ((16, 3, 2), 19)])
def test_only_a_network_that_backs_no_promise_itself_is_held_to_its_folds(tmp_path, monkeypatch, splits, compared):
    def marked(assessor, pairs):
        return replace(assessor, typical_dice=len(pairs))

    monkeypatch.setattr("trustseg.training.fitting.carried_over", marked)
    config = PLAIN | {"training": PLAIN["training"] | {"epochs": 1}}
    model = trustseg.train(write_study(tmp_path / "study", splits=splits), tmp_path / "model", config=config)
    assert model.assessor.typical_dice == compared


def test_training_on_with_corrections_keeps_them(plain, learned, tmp_path, caplog):
    data, folder, old = plain
    new = trustseg.train([data, corrections(tmp_path)], tmp_path / "new", start=folder, epochs=2)
    assert new.assessor.results.groups == 19 and "can rest on at most" not in caplog.text
    assert learned[mark(new.source.network)] == learned[mark(old.source.network)] | {"new0", "new1", "new2"}
    assert len(new.source.kept_folds) == old.assessor.folds


@pytest.mark.parametrize("reward", ["ood", "calibration"])
def test_tuning_keeps_them(plain, tmp_path, monkeypatch, reward):
    data, folder, old = plain
    confirm = Confirmer.confirm
    monkeypatch.setattr(
        "trustseg.workflows.tune.Confirmer.confirm", lambda *given: replace(confirm(*given), outcome="helped")
    )
    trustseg.tune(folder, data, tmp_path, reward=reward, steps=2)
    new = trustseg.load(tmp_path)
    assert new.assessor.results.groups == 19 and mark(new.source.network) == mark(old.source.network)
    assert new.provenance["never_trained_on"] == old.provenance["never_trained_on"]
    assert [fold.unseen for fold in new.source.kept_folds] == [fold.unseen for fold in old.source.kept_folds]


@pytest.mark.parametrize("plain", [(16, 3, 2)], indirect=True, ids=["short folds"])
def test_a_rescaling_carries_over_from_a_fold(plain):
    model = plain[2]
    before, after, other = (fold.source.network for fold in (fold_models(model)[0], *fold_models(model)))
    after.head.weight.data *= 1.5
    after.head.bias.data = 1.5 * after.head.bias.data - 0.25
    wanted = 1.5 * other.head.weight, 1.5 * other.head.bias - 0.25
    rescale_alike(before, after, [other])
    torch.testing.assert_close((other.head.weight, other.head.bias), wanted)


@pytest.mark.parametrize("plain", [(16, 3, 2)], indirect=True, ids=["short folds"])
def test_a_run_that_stopped_while_finishing_resumes_to_the_same_weights(plain, tmp_path):
    def stop(stage, share, detail):
        if stage == "All cases" and share > 0.4:
            raise KeyboardInterrupt

    data, _, model = plain
    with pytest.raises(KeyboardInterrupt):
        train_with(data, tmp_path, PLAIN, progress=stop)
    resumed = trustseg.train(data, tmp_path, resume=True)
    torch.testing.assert_close(resumed.source.network.state_dict(), model.source.network.state_dict())


def test_short_folds_and_the_finish_share_a_time_limit(learned, tmp_path, monkeypatch):
    now, step = [0.0], loop.Loop._step
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(loop.Loop, "_step", lambda self: (now.__setitem__(0, now[0] + 2), step(self)))
    model = trustseg.train(write_study(tmp_path, splits=(8, 2, 0)), tmp_path / "model", config=PLAIN, minutes=4)
    steps = {row["fold"]: int(row["step"]) for row in read_rows(tmp_path / "model/history.csv")}
    assert list(steps.values()) == pytest.approx([32, 32, 52], abs=2) and now[0] <= 240
    assert model.assessor.results.groups == 10


def test_two_processes_train_a_fold_each_and_finish_together(tmp_path):
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(PLAIN))
    data = write_study(tmp_path, splits=(8, 2, 0))
    words = ["train", data, "--out", tmp_path / "model", "--config", tmp_path / "plan.yaml"]
    ended = launch(tmp_path, 2, "launched_jobs:command", words)
    assert [one.code for one in ended] == [0, 0], ended[0].output
    assert trustseg.load(tmp_path / "model").assessor.results.groups == 10


def rated_in_part(folder, splits, whole):
    """Every case has a mask of the ball, and those whose number is among `whole` have one of its core."""

    def draw(inside, number):
        return {("anna", "ball"): inside > 0} | ({("anna", "core"): inside > 2} if number in whole else {})

    return write_study(folder, draw, splits)


def test_a_structure_that_few_patients_have_a_mask_of_bars_accepting(tmp_path, run):
    data = rated_in_part(tmp_path, (17, 3, 0), range(5))
    assert "every structure outside the test split, and it has 5." in " ".join(run("check", data).output.split())
    model = trustseg.train(data, tmp_path / "model", config=PLAIN, epochs=1)
    said = " ".join(model.promises())
    assert "needs 19 calibration groups with masks of every structure, and the model has 5." in said
    assert "The outer outline of ball misses at most" in said and "like those of the 20 calibration groups" in said


def test_patients_who_lack_a_structure_are_made_up_for(tmp_path):
    study = inspect(rated_in_part(tmp_path, (16, 19, 0), range(33)), DataOptions()).study
    assert backing(study, TrustSettings()).groups == 21


@pytest.mark.parametrize("plain", [(21, 16, 2)], indirect=True, ids=["held out"])
def test_it_warns_when_a_new_structure_that_few_cases_have_ends_the_accepting(plain, tmp_path, caplog):
    trustseg.train(rated_in_part(tmp_path, (21, 16, 2), range(3)), tmp_path / "new", start=plain[1], epochs=1)
    assert "rest on 19 groups, but the new one's can rest on at most" in caplog.text


def rewritten(data, rows):
    return write_rows(data, [list(rows[0]), *(list(row.values()) for row in rows)])


def corrected(folder, patient):
    """Corrections of new images, all of one patient."""
    data = corrections(folder)
    return rewritten(data, [row | {"group": patient} for row in read_rows(data)])


def new_site(folder):
    data = write_study(folder, splits=(5, 0, 0), seed=1)
    return rewritten(data, [row | {"case": f"site-{row['case']}"} for row in read_rows(data)])


@pytest.mark.parametrize("spell", [str, str.upper], ids=["same name", "in capitals"])
@pytest.mark.parametrize("plain", [(21, 16, 2)], indirect=True, ids=["held out"])
def test_correcting_a_patient_costs_the_promises_that_patient_alone(plain, tmp_path, spell):
    data, folder, _ = plain
    new = trustseg.train([data, corrected(tmp_path, spell("c30"))], tmp_path / "new", start=folder, epochs=1)
    assert new.assessor.results.groups == 18


def test_a_test_patient_who_was_corrected_is_not_new_to_the_model(plain, tmp_path):
    data, folder, _ = plain
    test = inspect(data, DataOptions()).study.split("test")
    new = trustseg.train([data, corrected(tmp_path, test[0].group)], tmp_path / "new", start=folder, epochs=1)
    assert new.seen & identities(test) == identities(test[:1])


@pytest.mark.parametrize("plain", [(16, 3, 2)], indirect=True, ids=["short folds"])
def test_calibrating_leaves_out_a_patient_who_was_learned_from_a_reviewed_case(plain, tmp_path):
    data, folder, _ = plain
    site = new_site(tmp_path)
    rows = [row | {"group": row["case"], "origin": ""} for row in read_rows(site)]
    known = read_rows(data)[0]
    paths = {key: data.parent / known[key] for key in ("image", "mask")}
    rows.append(known | paths | {"case": "reviewed", "group": "site-c00", "origin": "corrected"})
    assert trustseg.calibrate(folder, rewritten(site, rows)).model.assessor.results.groups == 4


@pytest.mark.parametrize("plain", [(16, 3, 2)], indirect=True, ids=["short folds"])
def test_it_is_said_when_the_promises_go_back_from_a_new_site_to_the_study(plain, tmp_path, caplog):
    data, folder, _ = plain
    site, moved = new_site(tmp_path / "site"), tmp_path / "moved"
    trustseg.calibrate(folder, site, moved)
    trustseg.tune(moved, data, tmp_path / "tuned", reward="ood", steps=1)
    trustseg.train(data, tmp_path / "new", start=moved, epochs=1)
    assert caplog.text.count("For their site, calibrate again") == 2
    groups = trustseg.load(moved).assessor.results.groups
    for name in ("tuned", "new"):
        assert trustseg.calibrate(tmp_path / name, site).model.assessor.results.groups == groups
    trustseg.train(site, tmp_path / "at-site", start=moved, epochs=1)
    assert caplog.text.count("For their site, calibrate again") == 2


@pytest.mark.parametrize("plain", [(16, 3, 2)], indirect=True, ids=["short folds"])
def test_refusals_name_a_fix_that_fits(plain, tmp_path):
    data, folder, _ = plain
    with pytest.raises(trustseg.InputError, match="finished, so use it as it is"):
        trustseg.train(data, folder, resume=True)
    with pytest.raises(trustseg.InputError, match="Give the study that backs"):
        trustseg.tune(folder, corrections(tmp_path), tmp_path / "tuned", reward="ood", steps=1)


@pytest.mark.parametrize(("loss", "warns"), [(0.001, False), (0.05, True)])
def test_a_new_model_is_called_worse_only_beyond_chance(tmp_path, caplog, loss, warns):
    after = [0.9 - loss + 0.02 * (-1) ** number for number in range(30)]
    rows = [{"case": n, "group": n, "old_dice": 0.9, "new_dice": d, "corrected": False} for n, d in enumerate(after)]
    old_against_new._report(rows, tmp_path / "model")
    assert ("is worse" in caplog.text) == warns


def test_a_test_patient_stays_out_though_another_study_has_more_of_their_scans(tmp_path, caplog):
    first = write_study(tmp_path / "first", splits=(4, 2, 6))
    later = write_study(tmp_path / "later", splits=(8, 4, 0), seed=1)  # whose cases, and so groups, have the same names
    study = TrainingData([first, later], {}, False).study(tmp_path, silent)
    set_aside = {f"c{number:02}" for number in range(6, 12)}
    assert [case.split == "test" for case in study.cases] == [case.group in set_aside for case in study.cases]
    assert len(study.split("test")) == 12 and "6 cases whose groups are in another study's test split" in caplog.text
    assert "Different images of one name count as one patient: c00, c01" in caplog.text


def test_the_alarm_of_short_folds_suits_the_shipped_network_but_not_its_corrections(plain, monkeypatch, tmp_path):
    def novelties(summaries, groups):
        return [900.0 if group.startswith("new") else 50.0 for group in groups]

    monkeypatch.setattr(trust_fitting, "left_out_novelty", novelties)
    data, folder, model = plain
    new = trustseg.train([data, corrections(tmp_path)], tmp_path / "model", start=folder, epochs=1)
    assert (50 <= new.assessor.alarm_level < 60) == bool(model.assessor.folds)


def test_corrected_patients_who_choose_the_weights_leave_their_test_cases_where_they_are():
    study = patients(test=10)
    mask = (Rating("anna", "ball", None, provenance="corrected"),)
    reviewed = [Case(f"later{group}", ImageRef(()), mask, f"test{group}", "train") for group in range(10)]
    study = replace(study, cases=(*study.cases, *reviewed))
    fair = with_fair_splits(study)
    assert len(fair.split("val")) == 2 and fair.split("test") == study.split("test")


@pytest.mark.parametrize("plain", [(16, 3, 2)], indirect=True, ids=["short folds"])
def test_tuning_on_a_part_of_the_study_says_so_and_the_folds_remember_the_rest(plain, tmp_path, caplog):
    data, folder, old = plain
    rows = [row for row in read_rows(data) if row["case"] >= "c07"]
    part = write_rows(data.with_name("part.csv"), [list(rows[0]), *(row.values() for row in rows)])
    tuned = trustseg.tune(folder, part, tmp_path / "tuned", reward="ood", steps=1)
    assert "lacks 7 cases that backed the old promises" in caplog.text
    assert [fold.unseen for fold in tuned.source.kept_folds] == [fold.unseen for fold in old.source.kept_folds]
