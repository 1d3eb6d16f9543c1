"""Another model's outputs: finding each case's files, and reading them as probabilities on the image's grid."""

from trustseg.io.predictions.match import Member, match_predictions
from trustseg.io.predictions.read import Predicted, read_prediction

__all__ = ["Member", "Predicted", "match_predictions", "read_prediction"]
