import time
from collections import Counter

import numpy as np
import pytest
from scipy import special

from trustseg.inference import trust_fitting
from trustseg.inference.source import Source
from trustseg.runtime.clock import Clock
from trustseg.study.checks.inspection import inspect
from trustseg.study.options import DataOptions
from trustseg.study.roles import Roles
from trustseg.trust.maps import CaseMaps, Maps
from trustseg.trust.novelty import image_summary
from trustseg.trust.settings import TrustSettings


class Threshold(Source):
    def __init__(self, structures):
        self.structures = structures
        self.shown = Counter()

    def maps(self, images):
        for image in images:
            self.shown[image.source] += 1
            inside = special.expit((image.array[0] - 125.0) / 5)
            maps = Maps.of(image.geometry, np.stack([1 - inside, inside]))
            yield CaseMaps({"ball": maps}, [image_summary(image.array)])


@pytest.mark.parametrize("most_familiar", [1000, 6])
def test_the_shipped_network_runs_once_on_each_case_and_is_paired_with_its_fold(study, monkeypatch, most_familiar):
    monkeypatch.setitem(trust_fitting._MOST_CASES, "familiar", most_familiar)
    checked = inspect(study, DataOptions()).study
    cases = list(checked.cases[:6])
    roles = [Roles(cases, [], []), Roles(cases[:3], [], cases[3:]), Roles(cases[3:], [], cases[:3])]
    sources = [Threshold(checked.structures) for _ in roles]
    fitter = trust_fitting.AssessorFitter(checked, roles, Clock(time.monotonic()))
    pairs = fitter.records(sources, TrustSettings()).pairs
    assert list(sources[0].shown.values()) == [1] * 6
    assert len(pairs) == 6 and all(by_fold == by_shipped for by_fold, by_shipped in pairs)
