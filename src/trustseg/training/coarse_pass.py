"""Trying on held-out cases whether large scans need a close look only where a coarse pass finds something."""

import logging
import time
from dataclasses import replace

import numpy as np

from trustseg.inference.tiling import has_many_windows
from trustseg.inference.torch_source import TorchSource
from trustseg.training.cache import Cache

log = logging.getLogger(__name__)

_LEAST_CASES, _MOST_CASES = 2, 20
_COUNTS = 0.1  # a foreground probability from which a pixel has to come out the same
_SAME = 1e-3
_WORTH_IT = 0.9  # of the time


def with_coarse_pass(source: TorchSource, val: Cache, seconds: float) -> TorchSource:
    """Unless the plan has settled it: yes, if it saves time and loses nothing on the cases that `seconds` allow."""
    plan = source.plan
    tile, deadline = plan.input.on_grid(plan.training.tile), time.monotonic() + seconds
    marked = (case.image for at in range(len(val)) if (case := val[at]).spots)  # the others have nothing to lose
    images = [image for image in marked if has_many_windows(image.shape[1:], tile)]
    if plan.training.coarse_pass is not None or len(images) < _LEAST_CASES:
        return source
    training = plan.training.model_copy(update={"coarse_pass": True})
    coarse, spent = replace(source, plan=plan.model_copy(update={"training": training})), np.zeros(2)
    for count, image in enumerate(images[:_MOST_CASES], start=1):
        (whole, slow), (partly, quick) = _background(source, image), _background(coarse, image)
        if not all((np.abs(a - b)[a < 1 - _COUNTS] <= _SAME).all() for a, b in zip(whole, partly, strict=True)):
            return source
        spent += (slow, quick)
        if count >= _LEAST_CASES and time.monotonic() + slow + quick > deadline:
            break
    if spent[1] > _WORTH_IT * spent[0]:
        return source
    log.info("Large scans get a coarse pass first, which lost nothing on %d validation cases.", count)
    return coarse


def _background(source: TorchSource, image: np.ndarray) -> tuple[list[np.ndarray], float]:
    """Each structure's probability of it, and the seconds taken."""
    started = time.monotonic()
    found = [maps.probability[0].copy() for maps in source.maps_of_prepared(image).structures.values()]
    return found, time.monotonic() - started
