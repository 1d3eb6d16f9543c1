import numpy as np

from trustseg.trust.selection import choose_next, embedding

NONE = np.zeros((0, 2))


def clusters(*kinds):
    """Points around the given centres, in the order of their doubt."""
    return np.array(kinds, float) + np.random.default_rng(0).normal(0, 0.05, (len(kinds), 2))


A, B, C = (0, 0), (5, 0), (0, 5)


def test_each_kind_of_image_is_picked_before_a_second_of_any():
    kinds = [A] * 6 + [B] * 4 + [C] * 3
    picks = choose_next(clusters(*kinds), NONE, 3)
    assert [(kinds[index], stands_for) for index, stands_for in picks] == [(A, 6), (B, 4), (C, 3)]


def test_of_two_kinds_the_doubtful_comes_first_and_of_one_kind_the_doubtful_image():
    assert choose_next(clusters(*[B] * 5, *[A] * 5), NONE, 2) == [(0, 5), (5, 5)]


def test_a_kind_that_is_outlined_already_waits():
    kinds = [A] * 6 + [B] * 4
    assert kinds[choose_next(clusters(*kinds), clusters(A), 1)[0][0]] == B


def test_a_lone_outlier_does_not_come_before_a_doubtful_kind():
    assert choose_next(clusters((50, 50), *[A] * 8, *[B] * 8), NONE, 1)[0][0] == 1


def test_copies_are_never_both_picked():
    assert choose_next(np.array([A, A, B, B], float), NONE, 4) == [(0, 2), (2, 2)]


def test_an_image_whose_summary_is_no_number_has_no_embedding():
    assert embedding((), [np.array([1.0, np.nan])]) == () and len(embedding((), [np.ones(3)])) == 32


def test_a_source_without_summaries_has_no_embedding():
    assert embedding([], []) == ()


def test_a_long_list_is_weighed_as_a_whole():
    kinds = [A] * 700 + [B] * 500 + [C] * 300
    picks = choose_next(np.array(kinds, float), np.array([B] * 900, float), 3)
    assert picks == [(0, 700), (1200, 300)]
