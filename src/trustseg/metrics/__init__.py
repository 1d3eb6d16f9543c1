"""Scores for segmentations judged by several raters. Plain NumPy functions for 2D and 3D, any K and any R.

    probability   (K, *spatial) floats from 0 to 1; class 0 is the background
    masks         (R, *spatial) class indices, one mask per rater who rated; 255 marks an ignored pixel
    samples       (n, *spatial) class indices

Scores are means over the foreground classes. A class that neither side marks is left out of the mean; where neither
side marks anything, the match is perfect. Only the names listed here are public.
"""

from trustseg.metrics.anomaly import anomaly_scores, box_ratio, pixel_ratio
from trustseg.metrics.calibration import ece
from trustseg.metrics.confidence import confidence_mi, top_label_ece
from trustseg.metrics.distribution import ged, hm_iou, ncc
from trustseg.metrics.overlap import dice, soft_dice
from trustseg.metrics.ranking import aucref, aurc
from trustseg.metrics.surface import hd95, surface_dice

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
