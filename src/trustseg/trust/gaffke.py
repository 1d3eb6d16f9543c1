"""Whether scores show that their mean lies above a target, with nothing assumed of them but that none is negative."""

import numpy as np


def gaffke_p_value(scores: np.ndarray, target: float) -> float:
    """Gaffke's p-value (2005; Learned-Miller and Thomas, 2019) for "the true mean is at most `target`".

    It is the chance that the scores' mean is no higher than the target, with one more score of 0 among them and weights
    from a flat Dirichlet. That is the chance that Σ gain × E falls short of Σ loss × E for exponential E: a race
    between two queues of exponential waits, which is followed here exactly, from one ended wait to the next.
    """
    gains, losses = scores[scores > target] - target, np.append(target - scores[scores < target], target)
    reached = np.zeros(len(gains) + 1)  # by the number of gains that have ended; at the last, the gains fell short
    reached[0] = 1
    for ended in range(len(gains) + len(losses) - 1):
        at = np.arange(max(ended - len(losses) + 1, 0), min(ended + 1, len(gains)))
        moving = reached[at] * losses[ended - at] / (gains[at] + losses[ended - at])
        reached[at] -= moving
        reached[at + 1] += moving
    return float(reached[-1])
