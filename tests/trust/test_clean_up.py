import numpy as np
import pytest

from trustseg.geometry import Geometry
from trustseg.trust.clean_up import CleanUp, choose_clean_up, cleaned, measure_parts
from trustseg.trust.maps import Maps

ORGAN, LESION, SPECK, TWIN = np.s_[2:12, 2:12], np.s_[20:23, 20:24], np.s_[28, 2], np.s_[15:24, 2:11]


def drawn(*boxes):
    mask = np.zeros((30, 30), np.uint8)
    for box in boxes:
        mask[box] = 1
    return mask


def maps_of(*boxes, spacing=None):
    inside = 0.1 + 0.8 * drawn(*boxes)
    return Maps.of(Geometry((30, 30), spacing=spacing), np.stack([1 - inside, inside]))


def chosen(pairs):
    cases = [measure_parts(maps_of(*found), drawn(*true)[None], str(n))[0] for n, (found, true) in enumerate(pairs)]
    return choose_clean_up(cases)


def test_dice_under_a_rule_is_that_of_the_cleaned_mask():
    masks = drawn(ORGAN)[None]
    masks[0, 20] = 255
    (parts,) = measure_parts(maps_of(ORGAN, LESION, SPECK, spacing=(2.0, 1.0)), masks, "a")
    assert parts.dice(CleanUp()) == pytest.approx(200 / 209)
    assert parts.dice(CleanUp(least_size=2.5)) == pytest.approx(200 / 208)
    assert parts.dice(CleanUp(largest=True)) == parts.dice(CleanUp(least_size=1e6)) == 1


def test_an_organ_keeps_its_largest_part_but_a_rival_and_the_probability_stay():
    rule = chosen([((ORGAN, LESION, np.s_[26:30, 8:23]), (ORGAN,)), ((ORGAN, np.s_[26:30, 8:20]), (ORGAN,))] * 3)
    assert rule.kept(np.array([100, 49, 12])).tolist() == [True, False, False]
    before = maps_of(ORGAN, LESION, TWIN)
    after = cleaned(before, [CleanUp(largest=True)])
    assert np.array_equal(after.mask, drawn(ORGAN, TWIN)) and after.probability is before.probability
    assert np.array_equal(before.mask, drawn(ORGAN, LESION, TWIN))


def test_lesions_of_a_size_that_raters_draw_stay_even_where_dice_would_drop_them():
    pairs = [((ORGAN, LESION, SPECK), (ORGAN,))] * 8 + [((ORGAN, LESION), (ORGAN, LESION))] * 2
    assert np.array_equal(cleaned(maps_of(ORGAN, LESION, SPECK), [chosen(pairs)]).mask, drawn(ORGAN, LESION))


def test_no_rule_without_a_gain_or_from_few_groups():
    assert chosen([((ORGAN,), (ORGAN,))] * 9) == chosen([((ORGAN, SPECK), (ORGAN,))] * 4) == CleanUp()


@pytest.mark.parametrize(
    ("learned", "given", "kept"),
    [
        (None, (0.01, 0.01), (ORGAN, LESION)),
        ((9.0, 9.0), (9.0, 9.0), (ORGAN, LESION)),
        ((9.0, 9.0), (1.0, 1.0), (ORGAN,)),
        ((9.0, 9.0), None, (ORGAN, LESION, SPECK)),
    ],
)
def test_a_least_size_keeps_the_unit_that_it_was_learned_in(learned, given, kept):
    found, true = maps_of(ORGAN, LESION, SPECK, spacing=learned), drawn(ORGAN, LESION)[None]
    rule = choose_clean_up([measure_parts(found, true, group)[0] for group in "abcde"])
    assert np.array_equal(cleaned(maps_of(ORGAN, LESION, SPECK, spacing=given), [rule]).mask, drawn(*kept))


def test_a_speck_inside_another_class_leaves_no_hole():
    labels = drawn(ORGAN) + 2 * drawn(TWIN)
    specked = labels.copy()
    specked[5, 5:7] = specked[29, 0] = 2
    maps = Maps.of(Geometry((30, 30)), np.eye(3)[specked].transpose(2, 0, 1))
    assert np.array_equal(cleaned(maps, [CleanUp(), CleanUp(largest=True)]).mask, labels)
