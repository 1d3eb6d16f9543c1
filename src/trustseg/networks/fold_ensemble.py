"""The networks of a cross-validation, kept together."""

from torch import nn


class Folds(nn.ModuleList):
    """Each runs on every window, and their maps are averaged. The first one's features stand for all."""
