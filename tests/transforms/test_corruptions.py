import colorsys

import numpy as np
import pytest

from trustseg.inference.corruption_response import stress
from trustseg.transforms.corruptions import CORRUPTIONS, brightness, contrast, corrupt, noise, pixelation

RNG = np.random.default_rng(0)


def test_brightness_raises_the_value_of_hsv():
    hue, saturation, value = colorsys.rgb_to_hsv(0.2, 0.4, 0.1)
    found = brightness(np.array([[0.2], [0.4], [0.1]]), 2, RNG)[:, 0]
    assert found == pytest.approx(colorsys.hsv_to_rgb(hue, saturation, value + 0.3), abs=1e-5)


def test_contrast_noise_and_pixelation_have_their_published_strengths():
    assert corrupt(np.array([[0, 200]], np.uint8), contrast, 0, RNG).tolist() == [[60, 140]]
    assert noise(np.zeros((1, 200, 200)), 1, RNG).std() == pytest.approx(0.12, rel=0.02)
    assert pixelation(np.arange(8.0).reshape(1, 2, 4), 1, RNG).tolist() == [[[2.5, 2.5, 4.5, 4.5]] * 2]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_a_volume_keeps_its_type_and_range(corruption, dtype):
    volume = RNG.integers(-1000, 2000, (2, 5, 6, 7)).astype(dtype)
    corrupted = corrupt(volume, corruption, 4, RNG)
    assert corrupted.dtype == dtype and corrupted.shape == volume.shape and (corrupted != volume).any()
    assert volume.min() <= corrupted.min() and corrupted.max() <= volume.max()


def test_a_flat_map_and_one_that_sees_every_change():
    image = RNG.integers(256, size=(1, 16, 16), dtype=np.uint8)
    assert stress(lambda array: np.ones((16, 16)), image, 0) == {"pr": 1, "pr_box": 1, "br": 1 / 16, "br_flat": 1 / 16}
    seeing = stress(lambda array: 1.0 + 15 * (array != image)[0], image, 0, [lambda values, *_: 1 - values])
    assert seeing == {"pr": 16, "pr_box": 31 / 16, "br": 16 / 31, "br_flat": 1 / 16}
