"""Counting a mask's values."""

import numpy as np
import pytest

from trustseg.io.masks.values import value_sizes


@pytest.mark.parametrize("values", [[], [0, 0], [7, 7], [0, 255, 0], [-1, 0], [-1, -1], [-1, 0, 1], [2, 1, 0, 2]])
def test_each_value_is_counted_in_order(values):
    assert list(value_sizes(np.array(values, int)).items()) == [(one, values.count(one)) for one in sorted(set(values))]
