"""Made-up records of held-out cases, from networks and raters that are simulated."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from trustseg.metrics.calibration import CalibrationBins
from trustseg.study.cases import Structure
from trustseg.trust.assessor import Assessor, StructureFit
from trustseg.trust.fit import HeldOut, fit_assessor
from trustseg.trust.guarantees import LEVELS
from trustseg.trust.intervals import Size
from trustseg.trust.novelty import Reference
from trustseg.trust.quality_features import DiceFeatures, QualityFeatures
from trustseg.trust.settings import TrustSettings
from trustseg.trust.true_scores import ObservedScores

ORGAN = Structure("organ", ("background", "head", "tail"), (0, 1, 2))
BASE = Assessor({"organ": StructureFit()}, 0, references=(Reference(np.zeros(2), np.eye(2), np.array([0, 1])),))
SETTINGS = TrustSettings()
HARDER = {"mask": 0.0, "class": 0.3, "soft": 0.15, "left-out": 0.1}  # in logits


def telling(rng, logit):
    """The network thinks too well of itself, but ranks its cases well."""
    return {key: special.expit(logit - 0.4 - harder + rng.normal(0, 0.2)) for key, harder in HARDER.items()}


@dataclass
class Site:
    """Each group is scored by one of five networks, which differ in quality. Its cases err together."""

    rng: np.random.Generator
    quality: object = telling
    networks: np.ndarray = field(init=False)

    def __post_init__(self):
        self.networks = self.rng.normal(0, 0.2, 5)

    def cases(self, groups, size=1):
        """`size` is each group's number of cases, or a function that gives those from the groups' luck."""
        shared = self.networks[np.arange(groups) % 5] + self.rng.normal(0, 0.25, groups)
        sizes = size(shared) if callable(size) else [size] * groups
        return [self._case(f"patient {group}", shared[group]) for group in range(groups) for _ in range(sizes[group])]

    def fitted(self, groups, size=1):
        return fit_assessor(BASE, [], self.cases(groups, size), SETTINGS)

    def _case(self, group, luck):
        rng = self.rng
        own, pixels = rng.normal(2.3, 0.6), rng.lognormal(7, 0.2, 2)
        signs = dict.fromkeys(HARDER, DiceFeatures(special.expit(own), rng.uniform(0.01, 0.05), pixels.sum(), 0.99))
        sizes = [Size(round(one), 0.4 * one, 1.9 * one) for one in pixels]  # far wider than the raters differ
        check = QualityFeatures(signs, sizes, [(np.log(one), 0.0, 0.5, 0.5) for one in pixels], {})
        drawn = pixels[:, None] * np.exp(0.2 * luck + rng.normal(0, 0.05, (2, 2)))
        head, tail = LEVELS ** np.exp(luck + rng.normal([[0.5], [0]], 0.3))  # the small tail is missed more
        misses = {0: 0.95 * head + 0.05 * tail, 1: head, 2: tail}
        truth = ObservedScores(self.quality(rng, own + luck), dict.fromkeys(HARDER, 0.0), 0.8, drawn, misses)
        bins = CalibrationBins()
        return HeldOut(group, [], rng.normal(), {"organ": check}, {"organ": truth}, bins, bins)


def with_summaries(cases, summaries, scores):
    return [
        replace(case, summaries=own, novelty=score) for case, own, score in zip(cases, summaries, scores, strict=True)
    ]
