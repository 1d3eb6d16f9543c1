"""How many cases are accepted though poor, with simulated patients of uneven size. promises.md has the figures.

    python benchmarks/promises.py

Each study fits the expected Dice and the threshold to the same patients, as `calibrate` does, and then meets new ones.
"""

import numpy as np
from scipy import special
from sets import table

from trustseg.trust.expected_dice import Example, cross_fit
from trustseg.trust.guarantees import CalibrationScores
from trustseg.trust.quality_features import DiceFeatures

MIN_DICE, MAX_POOR = 0.8, 0.05
STUDIES, NEW_PATIENTS = 200, 60
LARGE_PATIENTS = {"as good as others": 0, "worse": -1, "better": 1}


def patients(rng: np.random.Generator, count: int, large_are: int) -> list[Example]:
    """Draw cases. A patient's luck moves all their cases, and the model sees less than half of it."""
    luck = rng.normal(0, 1, count)
    sizes = np.ceil(np.exp(0.8 + 0.7 * (large_are * luck if large_are else rng.normal(0, 1, count)))).astype(int)
    group = np.repeat(range(count), sizes)
    seen = 2.2 + 0.2 * luck[group] + rng.normal(0, 0.5, group.size)
    dice = special.expit(seen + 0.3 * luck[group] + rng.normal(0, 0.3, group.size))
    features = (DiceFeatures(guess, rng.uniform(0.01, 0.05), 1000, 0.99) for guess in special.expit(seen + 0.4))
    return [Example(one, score, 0, str(own)) for one, score, own in zip(features, dice, group, strict=True)]


def study(rng: np.random.Generator, count: int, large_are: int) -> list[float]:
    """Return the shares of new cases that are poor, accepted, and both; and the last as a mean over patients."""
    rated, new = patients(rng, count, large_are), patients(rng, NEW_PATIENTS, large_are)
    estimator, expected = cross_fit(rated)
    group, dice = [int(case.group) for case in rated], [case.dice for case in rated]
    scores = CalibrationScores(count, tuple(group), tuple(expected), tuple(dice), len(rated), tuple(np.bincount(group)))
    accepted = np.array([estimator.estimate(case.dice_features) for case in new]) >= scores.accept_from(
        MIN_DICE, MAX_POOR
    )
    poor, patient = np.array([case.dice < MIN_DICE for case in new]), [int(case.group) for case in new]
    by_patient = np.bincount(patient, accepted & poor) / np.bincount(patient)
    return [poor.mean(), accepted.mean(), np.mean(accepted & poor), by_patient.mean()]


def main() -> None:
    rng, rows = np.random.default_rng(0), []
    for count in (19, 30, 100):
        for name, large_are in LARGE_PATIENTS.items():
            shares = np.array([study(rng, count, large_are) for _ in range(STUDIES)])
            poor, accepted, by_case, by_patient = shares.mean(0)
            rare = np.quantile(shares[:, 2], 0.9)
            rows.append(
                [count, name, f"{poor:.0%}", f"{accepted:.0%}", f"{by_case:.1%}", f"{by_patient:.1%}", f"{rare:.1%}"]
            )
    header = [
        "Patients",
        "Large patients are",
        "Poor",
        "Accepted",
        "Accepted and poor",
        "By patient",
        "9 studies in 10, under",
    ]
    print(table(header, rows))


if __name__ == "__main__":
    main()
