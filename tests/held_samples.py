"""Generated cases in memory, with simulated raters, and a function that outlines them."""

import numpy as np
from scipy import ndimage, special
from studies import REACH, blob


def cases(number, shape=(32, 32), seed=0):
    """The same as `write_study` writes."""
    rng = np.random.default_rng(seed)
    made = (blob(rng, shape) for _ in range(number))
    return [{"image": image, "masks": {rater: inside + r > 0 for rater, r in REACH.items()}} for image, inside in made]


def blur(image):
    return special.expit((ndimage.gaussian_filter(image[0], 1) - 125) / 15)
