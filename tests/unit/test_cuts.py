import pytest
from histories import distinct_epochs, stream

from pytest_dataorder.checks.runs import cuts
from pytest_dataorder.checks.runs.cuts import Point
from pytest_dataorder.checks.runs.requests import Blocked
from pytest_dataorder.checks.sweep import in_ranges
from pytest_dataorder.records.history import Cut


def points(made):
    def place(point):
        try:
            return cuts.cut_of(made, point.offer_in(made))
        except Blocked as blocked:
            return blocked.result.status

    return [place(point) for point in Point if point is not Point.EPOCH_0_END]


@pytest.mark.parametrize(
    ("epochs", "size", "offers", "expected"),
    [
        (3, 8, None, [(0, 5), (1, 5), (1, 8), (2, 0)]),
        (3, 2, None, [(0, 1), (1, 1), (1, 2), (2, 0)]),
        (3, 8, range(2, 25, 2), [(0, 4), (1, 4), (1, 8), (1, 8)]),
        (3, 8, [8, 16, 24], ["inconclusive", "inconclusive", (1, 8), (1, 8)]),
        (3, 8, [3, 11], [(0, 3), (1, 3), "inconclusive", "inconclusive"]),
        (2, 8, None, [(0, 5), (1, 5), "inconclusive", "inconclusive"]),
        (1, 20, None, [(0, 5), (0, 15), "skipped", "skipped"]),
    ],
)
def test_points(epochs, size, offers, expected):
    assert points(stream(distinct_epochs(epochs, size), offers=offers)) == expected


def test_every_offer_has_a_cut_that_leads_back_to_it():
    made = stream(distinct_epochs(3, 4))
    offers = cuts.every_offer(made)
    assert len(offers) == 1 + 5 + 5 + 3
    assert [cuts.offer_at(made, cuts.cut_of(made, offer)) for offer in offers] == offers


def test_a_sample_of_cuts_has_the_boundaries():
    made = stream(distinct_epochs(3, 100))
    chosen = [cuts.cut_of(made, offer) for offer in cuts.boundaries_first(made, cuts.every_offer(made), 20)]
    assert len(set(chosen)) == 20
    assert {(0, 0), (0, 1), (0, 99), (0, 100), (1, 0), (2, 99)} <= set(chosen)


@pytest.mark.parametrize(
    ("fails", "text"),
    [
        (lambda cut: cut.step in (7, 8), "steps 7 to 8 of every epoch"),
        (lambda cut: cut == (0, 0), "a save before the first batch"),
        (lambda cut: cut.epoch and not cut.step, "the end of every epoch"),
        (lambda cut: cut in [(1, 2), (1, 4), (2, 0)], "steps 2 and 4 of epoch 1 and the end of epoch 1"),
    ],
)
def test_failing_cuts_are_told_as_ranges(fails, text):
    made = stream(distinct_epochs(3, 8))
    tried = [cuts.cut_of(made, offer) for offer in cuts.every_offer(made)]
    assert in_ranges(made, tried, set(filter(fails, tried))) == text


def test_a_drawn_cut_wraps_to_a_real_one():
    made = stream(distinct_epochs(3, 8))
    assert [cuts.wrapped(made, Cut(*drawn)) for drawn in [(4, -1), (0, 9), (2, -1)]] == [(1, 8), (0, 0), (2, 7)]
