"""The thresholds of the `partition` check, each with a case on either side. `single` is the run on one rank."""

import random
from itertools import count

import pytest
from histories import batched, dealt, history, stream

from pytest_dataorder.checks.partition import coverage
from pytest_dataorder.records.history import INDICES, Source, View

NOT_COMPARED = ["samples-not-compared"]
_fresh_numbers = count(10**6)


def compared(ranks, single):
    return coverage.compare(history(*ranks), [[rank] for rank in range(len(ranks))], single, workers=0).result


def verdict(ranks, single):
    """Returns the symptom of a failure, or the warnings of a pass."""
    result = compared(ranks, single)
    return result.symptom or [warning.kind() for warning in result.warnings]


def augmented(samples, view=None, size=4, **facts):
    """One epoch in which no row looks like any other. Only `view` shows the samples."""
    run = stream([batched(list(samples), size)], ids=False, **facts)
    for position, batch in enumerate(run.batches):
        numbers = batch.views.pop(View(Source.NUMBERS, "id"))
        batch.views[View(Source.ROWS, "x")] = tuple(next(_fresh_numbers) for _ in numbers)
        run.digests[position] = next(_fresh_numbers)
        if view:
            batch.views[view] = numbers
    return run


def endless(samples, ranks, **more):
    return dealt([list(samples)], ranks, size=1, step_bound=True, **more)


@pytest.mark.parametrize(("repeats", "expected"), [(6, "overlap"), (5, ["few-repeats"])])
def test_repeats_fail_once_chance_would_give_them_less_than_once_in_10_000_runs(repeats, expected):
    # Each repeat has a chance of 1 in 5 to fall among these 200 samples, and not among the 400 of the single rank.
    (single,) = endless(range(400), 1)
    assert verdict(endless([*range(200 - repeats), *range(repeats)], 2), single) == expected


@pytest.mark.parametrize(("repeats", "expected"), [(4, "overlap"), (3, ["few-repeats"])])
def test_in_a_short_stream_40_percent_of_repeats_fail_whatever_their_chance(repeats, expected):
    (single,) = endless(range(20), 1)
    assert verdict(endless([*range(10 - repeats), *range(repeats)], 2), single) == expected


@pytest.mark.parametrize(("repeats", "expected"), [(40, "overlap"), (39, NOT_COMPARED)])
def test_in_periodic_data_without_ids_only_40_percent_of_repeats_fail(repeats, expected):
    (single,) = endless([*range(200), *range(200)], 1, ids=False)
    assert verdict(endless([*range(100 - repeats), *range(repeats)], 2, ids=False), single) == expected


@pytest.mark.parametrize(("foreign", "expected"), [(10, "overlap"), (11, ["epoch-leaves-samples-out"])])
def test_an_epoch_is_a_fixed_set_if_the_single_rank_lacks_at_most_a_tenth_of_it(foreign, expected):
    (single,) = dealt([list(range(100))], 1)
    with_repeats_at_the_end = [*range(foreign, 100 + foreign), *range(50, 58)]
    assert verdict(dealt([with_repeats_at_the_end], 2), single) == expected


@pytest.mark.parametrize(("per_rank", "expected"), [(55, "missing"), (56, NOT_COMPARED)])
def test_rows_that_cannot_be_recognised_fail_if_45_percent_are_gone(per_rank, expected):
    ranks = [augmented(range(per_rank), size=1) for _ in range(2)]
    assert verdict(ranks, augmented(range(200), size=1)) == expected


@pytest.mark.parametrize(("kept", "expected"), [(110, "missing"), (112, ["epoch-is-shorter"])])
def test_batches_of_varying_shapes_fail_if_45_percent_of_the_samples_are_gone(kept, expected):
    epochs = [random.Random(epoch).sample(range(200), 200) for epoch in range(3)]
    (single,) = dealt(epochs, 1)
    first = single.batches[0]
    first.fields["x"] = first.fields["x"]._replace(kind="another shape")
    assert verdict(dealt([order[:kept] for order in epochs], 2), single) == expected


@pytest.mark.parametrize(("per_rank", "expected"), [(75, "overlap"), (76, NOT_COMPARED)])
def test_a_rank_with_over_three_quarters_of_the_indices_may_have_a_dataset_of_its_own(per_rank, expected):
    shares = range(per_rank), range(100 - per_rank, 100)
    ranks = [augmented(share, INDICES, dataset_size=100) for share in shares]
    assert verdict(ranks, augmented(range(100), INDICES, dataset_size=100)) == expected


@pytest.mark.parametrize(("total", "expected"), [(126, "overlap"), (125, NOT_COMPARED)])
def test_a_field_that_counts_up_may_be_each_ranks_own_counter_up_to_a_quarter_more_rows(total, expected):
    counter = View(Source.NUMBERS, "number")
    ranks = [augmented(range(63), counter), augmented(range(163 - total, 100), counter)]
    assert verdict(ranks, augmented(range(100), counter)) == expected


@pytest.mark.parametrize(("recognised", "asks_for_a_fixed_rng"), [(91, False), (90, True)])
def test_a_pass_is_tried_again_with_a_fixed_rng_unless_over_90_percent_are_recognised(recognised, asks_for_a_fixed_rng):
    (single,) = dealt([list(range(100))], 1, ids=False)
    rows = [row if row < recognised else row + 1000 for row in range(100)]
    result = compared(dealt([rows], 2, ids=False), single)
    assert (result.status, result.samples_unidentified) == ("passed", asks_for_a_fixed_rng)


@pytest.mark.parametrize(("moved", "expected"), [(20, "overlap"), (18, ["rows-may-be-samples"])])
def test_rows_are_samples_if_a_quarter_of_them_change_their_place_in_the_batch(moved, expected):
    (single,) = dealt([list(range(80))], 1, ids=False)
    rows = [row ^ 1 if row < moved else row for row in range(80)]  # swaps neighbours
    rows[-1] = 43  # which has come before, also as the last of its batch
    batches = batched(rows)
    assert verdict([stream([batches[rank::2]], ids=False) for rank in range(2)], single) == expected
