import pickle

import numpy as np
import pytest

from trustseg import InputError, metrics

DRAWN = np.array([[0, 255], [0, 255]])
EMPTY = np.zeros((2, 2), int)
NOTHING = np.stack([1.0 - EMPTY, EMPTY])
CALLS = {
    **dict.fromkeys(("dice", "hd95", "surface_dice"), (EMPTY, DRAWN)),
    **dict.fromkeys(("soft_dice", "ece", "top_label_ece", "confidence_mi"), (NOTHING, [DRAWN, EMPTY])),
    **dict.fromkeys(("ged", "hm_iou"), ([EMPTY], [DRAWN])),
    "ncc": (EMPTY, [DRAWN]),
}


@pytest.mark.parametrize("name", CALLS)
def test_masks_of_0_and_255_are_not_taken_for_empty(name):
    with pytest.raises(InputError, match=r"(?s)only 0 and 255.*> 0.*ignore=255"):
        getattr(metrics, name)(*CALLS[name])


def test_both_meanings_of_255_can_be_asked_for():
    assert metrics.dice(EMPTY, reference=DRAWN > 0) == 0
    assert metrics.dice(EMPTY, reference=DRAWN, ignore=255) == 1


def test_a_data_set_with_classes_may_hold_a_case_without():
    assert metrics.ece([NOTHING, NOTHING], [DRAWN[None], np.ones((1, 2, 2))]) == pytest.approx(4 / 6)


def test_a_metric_can_be_sent_to_a_worker_process():
    assert pickle.loads(pickle.dumps(metrics.dice)) is metrics.dice
