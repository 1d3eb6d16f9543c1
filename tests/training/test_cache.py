import shutil
import time

import numpy as np
import pytest
from studies import TINY, save, tiny, write_study

import trustseg
from trustseg.plan.config import check_config
from trustseg.plan.heads import assign_heads
from trustseg.plan.measure import measure
from trustseg.plan.planner import make_plan
from trustseg.runtime.hardware import Hardware
from trustseg.study import loading
from trustseg.study.checks import case_facts
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.training import prepared
from trustseg.training.cache import Cache
from trustseg.training.loop import Loop


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("TRUSTSEG_CACHE", str(tmp_path / "cache"))
    manifest = write_study(tmp_path / "study", splits=(6, 3, 0))
    time.sleep(0.06)  # until then a file is too new to be kept
    return manifest


def test_training_decodes_each_image_once_and_a_second_run_none(data, tmp_path, monkeypatch):
    calls = []
    for module, name in ((case_facts, "read_image"), (loading, "read_image"), (prepared, "prepare")):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, f=function: (calls.append(f.__name__), f(*given))[1])
    monkeypatch.setattr(Loop, "run", lambda loop: 1 / 0)
    for run, reads in (("first", 9), ("second", 0)):
        calls.clear()
        with pytest.raises(ZeroDivisionError):
            trustseg.train(data, out=tmp_path / run, epochs=1, config=TINY)
        assert calls.count("read_image") == reads and ("prepare" in calls) == bool(reads)


def contents(data, options=(), **sections):
    study = inspect(data, DataOptions(**dict(options))).study
    plan = make_plan(measure(study), 6, Hardware(), check_config(tiny(**sections), ""))
    cache = Cache(study, study.cases, assign_heads(study), plan, data.parent)
    return [(case.image, case.masks, case.heads, case.locations) for case in map(cache.__getitem__, range(len(cache)))]


def swap_two_raters(data):
    data.write_text(data.read_text().replace(",small,", ",x,").replace(",large,", ",small,").replace(",x,", ",large,"))


CHANGES = {
    "scale": lambda data: {"input": {"scale": 0.5}},
    "normalisation": lambda data: {"input": {"normalisation": "fixed", "mean": [7.0]}},
    "labels": lambda data: {"options": {"labels": "background=1, ball=0"}},
    "anonymous": lambda data: {"options": {"raters": "anonymous"}},
    "raters": swap_two_raters,
    "mask": lambda data: shutil.copy(*(data.parent / f"masks/ball/{own}/c00.png" for own in ("large", "small"))) and {},
    "image": lambda data: save(data.parent / "images/c08.png", np.eye(32, dtype=np.uint8)) and {},
}


@pytest.mark.parametrize("change", CHANGES)
def test_after_any_change_the_cases_are_those_of_a_run_without_a_cache(data, monkeypatch, change):
    before, settings = contents(data), CHANGES[change](data) or {}
    time.sleep(0.06)
    after = contents(data, **settings)
    monkeypatch.setenv("TRUSTSEG_CACHE_GB", "0")
    np.testing.assert_equal(after, contents(data, **settings))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(after, before)
