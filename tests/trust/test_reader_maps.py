import numpy as np
import pytest

from trustseg.geometry import Geometry
from trustseg.trust.diagnosis import mean_agreement
from trustseg.trust.reader_maps import Agreement, ReaderMaps


def test_a_mask_is_compared_on_the_readers_grid_and_measured_on_the_images():
    probability = np.zeros((4, 4, 6), np.float32)
    probability[1, :2, :3], probability[2, 2:, 3:] = 0.8, 1
    probability[0] = 1 - probability.sum(0)
    reader, mask = ReaderMaps(Geometry((8, 18)), probability), np.zeros((8, 18), np.uint8)
    mask[:4, :6] = 1

    found, missed, absent = reader.agreement(reader.on_reader_grid(mask))

    assert (found.shared, found.mask_size, found.reader_size) == pytest.approx((0.8 * 24, 24, 0.8 * 36))
    assert (found.dice, missed.dice, absent.dice) == pytest.approx((38.4 / 52.8, 0, 1))
    assert np.array_equal(reader.mask, np.kron(probability.argmax(0), np.ones((2, 3))))


def test_the_readers_haze_of_an_absent_class_is_no_disagreement():
    liver, haze, missed = Agreement(900, 1000, 1000), Agreement(0, 0, 3.5), Agreement(0, 0, 50)
    assert (haze.dice, missed.dice) == (1, 0)
    assert mean_agreement([liver, haze]) == pytest.approx(0.9) and mean_agreement([liver, missed]) == pytest.approx(
        0.45
    )
