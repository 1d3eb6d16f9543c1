"""Whether a whole batch of images is unlike the calibration cases, even where few of them stand out alone."""

from collections.abc import Sequence

import numpy as np
import scipy

from trustseg.trust.assessor import Assessor

_LEAST_CASES = 8
_RISK = 0.001
# A large batch makes any difference significant, and a patient's slices are alike. So it must be large as well.
_UNFAMILIAR_SHARE = 0.4
_RANKED_ABOVE = 0.85


def batch_shift(trust: Assessor, novelties: Sequence[float], false_alarms: float) -> str:
    """How the batch differs, in words; nothing if it doesn't."""
    scores = np.nan_to_num(np.array(novelties), nan=np.inf)
    if len(scores) < _LEAST_CASES or not trust.references:
        return ""
    flagged = int(np.sum(scores > trust.alarm_level))
    many = flagged >= _UNFAMILIAR_SHARE * len(scores)
    if many and scipy.stats.binom.sf(flagged - 1, len(scores), false_alarms) < _RISK:
        return f"{flagged:,} of these {len(scores):,} images are unfamiliar, where about {false_alarms:.0%} should be"
    if len(trust.novelties) >= _LEAST_CASES:
        test = scipy.stats.mannwhitneyu(scores, trust.novelties, alternative="greater")
        if test.pvalue < _RISK and test.statistic >= _RANKED_ABOVE * len(scores) * len(trust.novelties):
            return f"taken together, these {len(scores):,} images have a clearly higher novelty"
    return ""
