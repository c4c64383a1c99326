import random

import pytest
from histories import batched, stream

from pytest_dataorder.checks.batches.allowance import measure
from pytest_dataorder.records.options import Allow

REFERENCE = stream([[(sample,) for sample in range(10)]])


@pytest.mark.parametrize(
    ("got", "enough", "too_little"),
    [
        ([6, 7, 8, 9], Allow(lost=2), Allow(lost=1, repeated=9, order=True, values=True)),
        ([2, 3, 4, 5, 6, 7, 8, 9], Allow(repeated=2), Allow(repeated=1, lost=9, order=True)),
        ([5, 4, 6, 7, 8, 9], Allow(order=True), Allow(values=True)),
        ([7, 6, 8, 9], Allow(lost=2, order=True), Allow(lost=9)),
        ([3, 5, 6, 7, 8, 9], Allow(lost=1, repeated=1), Allow(lost=1)),
        ([3, 9, 8, 7, 6, 5], Allow(lost=1, repeated=1, order=True), Allow(lost=1, repeated=1)),
    ],
)
def test_each_allowance_grants_its_own_kind_and_amount(got, enough, too_little):
    resumed = stream([[(sample,) for sample in got]])
    assert measure(enough, [REFERENCE], [4], [resumed]).within
    assert not measure(too_little, [REFERENCE], [4], [resumed]).within


def test_values_need_their_own_allowance():
    resumed = stream([[(sample,) for sample in range(5, 10)]], salt=lambda position: 1)
    assert measure(Allow(lost=1, values=True), [REFERENCE], [4], [resumed]).within
    assert not measure(Allow(lost=1, order=True), [REFERENCE], [4], [resumed]).within


def test_nothing_grants_a_foreign_sample():
    resumed = stream([[(sample,) for sample in range(4, 11)]])
    assert not measure(Allow(9, 9, True, True), [REFERENCE], [4], [resumed]).within


def numbers(*epochs, **facts):
    return stream([[(sample,) for sample in epoch] for epoch in epochs], **facts)


def test_under_a_step_count_a_budget_for_losses_hides_no_repeat():
    reference, generous = numbers(range(40), step_bound=True), Allow(lost=25, order=True)
    assert measure(generous, [reference], [10], [numbers(range(20, 50))]).within
    assert not measure(generous, [reference], [10], [numbers(range(30))]).within
    assert measure(Allow(repeated=10), [reference], [10], [numbers(range(30))]).within


def test_the_same_when_the_data_wraps_around():
    laps = [sample for lap in range(6) for sample in random.Random(lap).sample(range(24), 24)]
    reference, generous = stream([batched(laps[:96])], step_bound=True), Allow(lost=60, order=True)
    assert measure(generous, [reference], [5], [stream([batched(laps[28:104])])]).within
    assert not measure(generous, [reference], [5], [stream([batched(laps[:76])])]).within


def test_epochs_that_are_cut_from_one_iterator_may_each_have_another_order():
    def laps(*seeds):
        return [sample for seed in seeds for sample in random.Random(seed).sample(range(10), 10)]

    # A lap ends within a batch, and the run within a lap.
    reference = stream([batched(laps(0, 1, 2, 3, 4)[:44])], step_bound=True)
    assert measure(Allow(order=True), [reference], [5], [stream([batched(laps(7, 8, 9)[:24])])]).within
    assert not measure(Allow(order=True), [reference], [5], [stream([batched(laps(7, 8, 9)[4:28])])]).within


def test_a_repeat_in_one_epoch_does_not_make_up_for_a_loss_in_another():
    use = measure(Allow(order=True), [numbers(range(6), range(6))], [3], [numbers(range(2, 6), [0, 1, 3, 4, 5])])
    assert use.text.startswith("the resume skips 1 sample and repeats 1")


def test_ranks_stay_even():
    references = [numbers(range(10)), numbers(range(10, 20))]
    assert measure(Allow(lost=4), references, [4, 4], [numbers(range(5, 10)), numbers(range(15, 20))]).within
    assert not measure(Allow(lost=4), references, [4, 4], [numbers(range(5, 10)), numbers(range(14, 20))]).within


def test_a_budget_that_covers_the_whole_rest_shows_nothing():
    verdicts = [measure(Allow(lost=lost), [REFERENCE], [4], [numbers(range(6, 10))]).verdict for lost in (5, 6)]
    assert verdicts == ["within", "unsure"]


@pytest.mark.parametrize(("last_epoch", "within"), [([3, 1], True), ([3, 3], False)])
def test_an_epoch_that_a_step_count_ends_may_hold_any_samples_once(last_epoch, within):
    reference = stream([batched(order, 1) for order in ([0, 1, 2, 3], [2, 0, 3, 1], [0, 2])], step_bound=True)
    resumed = stream([batched(order, 1) for order in ([1, 3, 0, 2], last_epoch)])
    assert measure(Allow(order=True), [reference], [4], [resumed]).within == within
