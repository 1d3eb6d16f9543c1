"""Dirichlet opinions, their fusion and their losses, as plain tensor functions for any training loop.

One opinion is evidence of shape (B, K, *spatial); a panel of them is (B, R, K, *spatial).
Half-precision input is computed, and returned, in float32. The submodules are private.
"""

from trustseg.evidence.fusion import (
    averaging_fusion,
    constraint_fusion,
    cumulative_fusion,
    discounted_fusion,
    pooled_fusion,
    weighted_fusion,
)
from trustseg.evidence.losses import expected_cross_entropy, misleading_evidence_kl, tms_loss
from trustseg.evidence.opinion import aleatoric, belief, epistemic, probability, to_evidence

__all__ = [
    "aleatoric",
    "averaging_fusion",
    "belief",
    "constraint_fusion",
    "cumulative_fusion",
    "discounted_fusion",
    "epistemic",
    "expected_cross_entropy",
    "misleading_evidence_kl",
    "pooled_fusion",
    "probability",
    "tms_loss",
    "to_evidence",
    "weighted_fusion",
]
