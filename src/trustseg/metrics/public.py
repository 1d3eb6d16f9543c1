"""The public face of the metrics that take raters' masks, where 255 may be meant as foreground."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from trustseg.arrays import IGNORE, foreground
from trustseg.errors import InputError
from trustseg.metrics.arguments import as_labels


def unambiguous(metric: Callable[..., float]) -> Callable[..., float]:
    """Refuse masks of only 0 and 255, on which an empty prediction would be perfect, unless `ignore=255` is passed."""
    signature = inspect.signature(metric)
    name = "reference" if "reference" in signature.parameters else "masks"

    @functools.wraps(metric)
    def checked(*arguments: Any, ignore: int | None = None, **options: Any) -> float:
        if ignore not in (None, IGNORE):
            raise InputError(f"`ignore` is {ignore}, but only 255 marks ignored pixels.", "Set those pixels to 255.")
        score = metric(*arguments, **options)  # first, since it checks the shapes
        drawn = signature.bind(*arguments, **options).arguments[name]
        masks = [as_labels(np.atleast_1d(mask), name) for mask in ([drawn] if name == "reference" else drawn)]
        two_valued = any(mask.min() == 0 and mask.max() == IGNORE for mask in masks)
        if ignore is None and two_valued and not any(foreground(mask).any() for mask in masks):
            raise InputError(
                f"`{name}` holds only 0 and 255. Since 255 marks ignored pixels, it would be scored as empty.",
                f"For masks stored as 0/255, pass `{name} > 0`. If those pixels are to be ignored, add `ignore=255`.",
            )
        return score

    keyword = inspect.Parameter("ignore", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=int | None)
    checked.__module__ = "trustseg.metrics"  # where pickle finds it, for worker processes
    vars(checked)["__signature__"] = signature.replace(parameters=[*signature.parameters.values(), keyword])
    return checked
