"""Which cases train the model, which choose it, and which are kept for its guarantees."""

import logging
from dataclasses import dataclass

import numpy as np

from trustseg.data.measure import spread_over_groups
from trustseg.data.study import Case, Study

log = logging.getLogger(__name__)

_LEAST_TO_CHOOSE = 5
_LEAST_TO_CALIBRATE = 10


@dataclass(frozen=True)
class Roles:
    """Any first part of each list is spread over its groups, so that it can be cut short for time."""

    train: list[Case]
    choose: list[Case]  # pick the checkpoint, and fit the calibration and the expected Dice
    calibrate: list[Case]  # touch nothing but thresholds and intervals


def assign_roles(study: Study) -> Roles:
    """Without a calibration split, half of val's groups become one, if there are enough for both jobs."""
    train, val, calibrate = (study.split(name) for name in ("train", "val", "calibration"))
    groups = sorted({case.group for case in val})
    if not calibrate and len(groups) >= _LEAST_TO_CHOOSE + _LEAST_TO_CALIBRATE:
        shuffled = np.random.default_rng(0).permutation(len(groups))
        kept = {groups[index] for index in shuffled[: max(_LEAST_TO_CALIBRATE, len(groups) // 2)]}
        calibrate, val = [case for case in val if case.group in kept], [case for case in val if case.group not in kept]
    if not val:
        log.warning("There are no validation cases, so training cases stand in: expected Dice and novelty will be off.")
    return Roles(*(spread_over_groups(cases) for cases in (train, val or train, calibrate)))
