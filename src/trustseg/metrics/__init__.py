"""Scores for segmentations judged by several raters. Plain NumPy functions for 2D and 3D, any K and any R.

    probability   (K, *spatial) floats from 0 to 1; class 0 is the background
    masks         (R, *spatial) class indices, one mask per rater who rated; 255 marks an ignored pixel
    samples       (n, *spatial) class indices

Scores are means over the foreground classes. A class that neither side marks is left out of the mean; where neither
side marks anything, the match is perfect. Masks of only 0 and 255 are refused unless `ignore=255` is passed.
Only the names listed here are public.
"""

from trustseg.metrics import calibration, confidence, distribution, overlap, surface
from trustseg.metrics.anomaly import anomaly_scores, box_ratio, pixel_ratio
from trustseg.metrics.arguments import unambiguous
from trustseg.metrics.ranking import aucref, aurc

dice = unambiguous(overlap.dice)
soft_dice = unambiguous(overlap.soft_dice)
hd95 = unambiguous(surface.hd95)
surface_dice = unambiguous(surface.surface_dice)
ged = unambiguous(distribution.ged)
hm_iou = unambiguous(distribution.hm_iou)
ncc = unambiguous(distribution.ncc)
ece = unambiguous(calibration.ece)
top_label_ece = unambiguous(confidence.top_label_ece)
confidence_mi = unambiguous(confidence.confidence_mi)

__all__ = [
    "anomaly_scores",
    "aucref",
    "aurc",
    "box_ratio",
    "confidence_mi",
    "dice",
    "ece",
    "ged",
    "hd95",
    "hm_iou",
    "ncc",
    "pixel_ratio",
    "soft_dice",
    "surface_dice",
    "top_label_ece",
]
