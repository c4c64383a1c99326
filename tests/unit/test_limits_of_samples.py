"""The thresholds by which samples and epochs are recognised without `ids=`, each with a case on either side."""

from collections import Counter
from dataclasses import replace

import pytest
from histories import batched, dealt, distinct_epochs, history, stream

from pytest_dataorder.checks.batches import samples
from pytest_dataorder.checks.batches.epochs import with_inferred_epochs
from pytest_dataorder.checks.batches.resume import continues
from pytest_dataorder.checks.batches.sanity import nothing_to_compare
from pytest_dataorder.checks.variety import clones, orders
from pytest_dataorder.records.history import Draw, Shuffle, Source, View
from pytest_dataorder.records.options import Allow
from pytest_dataorder.records.training import ScriptFacts, StepRecord


def run_of(*epochs, size=4, **facts):
    """A run on one rank without `ids=`. Each epoch is a list of rows."""
    return history(stream([batched(list(rows), size) for rows in epochs], ids=False, **facts))


def can_apply_allow(reference, restart):
    """`allow=` counts samples, so the message says if they could not be told apart."""
    result = continues(reference, [0], restart, Allow(lost=4), "after resuming")
    return "allow= cannot be applied" not in result.message


@pytest.mark.parametrize(("distinct", "applies"), [(50, True), (49, False)])
def test_half_of_the_rows_must_be_distinct(distinct, applies):
    rows = [row % distinct for row in range(100)]
    assert can_apply_allow(run_of(rows, rows), run_of(rows[4:], rows)) == applies


@pytest.mark.parametrize(("distinct", "applies"), [(8, True), (7, False)])
def test_a_stream_that_wraps_around_needs_eight_samples(distinct, applies):
    rows = [row % distinct for row in range(100)]
    assert can_apply_allow(run_of(rows), run_of(rows[4:])) == applies


@pytest.mark.parametrize(("recognised", "applies"), [(50, True), (49, False)])
def test_half_of_a_restarts_rows_must_be_recognised(recognised, applies):
    augmented = [row if row < recognised else row + 1000 for row in range(100)]
    assert can_apply_allow(run_of(range(100)), run_of(augmented)) == applies


@pytest.mark.parametrize(("recognised", "same"), [(90, True), (89, False)])
def test_rows_count_as_unaugmented_if_nine_in_ten_are_recognised(recognised, same):
    augmented = [row if row < recognised else row + 1000 for row in range(100)]
    assert samples.look_the_same(run_of(augmented), run_of(range(100))) == same


@pytest.mark.parametrize(("distinct_labels", "field"), [(95, "label"), (94, "id")])
def test_a_field_that_is_better_recognised_is_used_if_it_is_nearly_as_fine(distinct_labels, field):
    reference, restart = run_of(range(100)), run_of([*range(80), *range(1080, 1100)])
    for run in (reference, restart):
        for batch, labels in zip(run.streams[0].batches, batched(range(100)), strict=True):
            batch.views[View(Source.NUMBERS, "label")] = tuple(label % distinct_labels for label in labels)
    identified, _ = samples.identified(reference, restart)
    assert identified.streams[0].inferred_from.field == field


@pytest.mark.parametrize("sizes", [2, 17, 200])
@pytest.mark.parametrize(("last_batch", "status"), [((0, 0), "inconclusive"), ((0, 1), None)])
def test_equal_samples_are_noticed_in_batches_of_any_number_of_sizes(sizes, last_batch, status):
    batches = [(0,) * size for size in range(1, sizes + 1)]
    run = history(stream([[*batches, last_batch]], ids=False))
    result = nothing_to_compare(run, workers=0)
    assert (result and result.status) == status


@pytest.mark.parametrize(("matching", "symptom"), [(8, "wrong-epoch"), (7, "reshuffled")])
def test_eight_batches_must_match_before_another_epoch_is_named(matching, symptom):
    first, second, unknown = distinct_epochs(3, 20)
    restart = stream([first[5 : 5 + matching] + unknown[5 + matching :]])
    assert continues(history(stream([first, second])), [25], history(restart), Allow(), "").symptom == symptom


# The variety check


@pytest.mark.parametrize(("shared", "symptom"), [(70, "shuffled"), (69, None)])
def test_an_epoch_is_a_new_order_of_the_first_if_it_has_70_percent_of_its_samples(shared, symptom):
    run = run_of(range(100), reversed(range(100 - shared, 200 - shared)))
    assert orders.judge(run, run, [[0]], False, Allow()).symptom == symptom


@pytest.mark.parametrize(("distinct", "symptom"), [(80, "same-every-epoch"), (79, None)])
def test_a_field_shows_an_order_if_80_percent_of_its_rows_are_distinct(distinct, symptom):
    rows = [row % distinct for row in range(100)]
    nearly_the_same = [*rows[:0:-1], 1]  # as if another seed had dropped another tail
    run, with_another_seed = run_of(rows, rows), run_of(nearly_the_same, nearly_the_same)
    assert orders.judge(run, with_another_seed, [[0]], None, Allow()).symptom == symptom


def test_a_stuck_shuffle_shows_even_if_most_rows_are_equal():
    rows = [row % 10 for row in range(100)]
    stuck, shuffled = run_of(rows, rows), run_of(rows, sorted(rows))
    with_another_seed = run_of(rows[::-1], rows[::-1])
    assert orders.judge(stuck, with_another_seed, [[0]], None, Allow()).symptom == "same-every-epoch"
    assert orders.judge(shuffled, with_another_seed, [[0]], None, Allow()).ok


@pytest.mark.parametrize(("items", "warnings"), [(8, 1), (7, 0)])
def test_a_shuffle_without_effect_is_a_warning_from_eight_items(items, warnings):
    run = run_of(range(8), range(8), shuffles=Counter({Shuffle("data.py:3", items, True): 2}))
    assert len(list(orders.idle_shuffles(run))) == warnings


@pytest.mark.parametrize(("repeating_epoch", "suspects"), [(7, ["epochs"]), (8, [])])
def test_repeated_random_numbers_are_looked_for_in_eight_epochs(repeating_epoch, suspects):
    run = stream(distinct_epochs(10, 2), salt=lambda position: position)
    for position, batch in enumerate(run.batches):
        epoch, step = divmod(position, 2)
        state = step if epoch == repeating_epoch else position
        fields = frozenset(field.digest for field in batch.fields.values())
        run.facts.draws.append(Draw(None, epoch, False, {"rng": state}, fields))
    assert [clone.between for clone in clones.suspects({0: run})] == suspects


@pytest.mark.parametrize(("second_pass", "same_batches"), [((0, 1), True), ((0, 2), False)])
def test_a_pass_that_ends_early_has_the_same_batches_if_it_begins_alike(second_pass, same_batches):
    (batches,) = distinct_epochs(1, 3)
    run = stream([batches, [batches[step] for step in second_pass]])
    for epoch, span in enumerate(run.epochs):
        for state, position in enumerate(span):
            fields = frozenset(field.digest for field in run.batches[position].fields.values())
            run.facts.draws.append(Draw(None, epoch, True, {"rng": state}, fields))
    assert [clone.same_batches for clone in clones.suspects({0: run})] == [same_batches]


# The epochs of a script that has no DataLoader


def inferred_epochs(rows, size=10):
    """Returns the number of batches in each epoch."""
    (recorded,) = run_of(rows, size=size).streams
    steps = [StepRecord({}, step, None) for step in range(len(recorded))]
    recorded = replace(recorded, facts=replace(recorded.facts, script=ScriptFacts(steps)))
    return [len(epoch) for epoch in with_inferred_epochs(history(recorded), resumed=False).streams[0].epochs]


@pytest.mark.parametrize(("size", "epochs"), [(8, [8, 8]), (7, [14])])
def test_an_epoch_has_at_least_eight_samples(size, epochs):
    assert inferred_epochs([*range(size), *range(size)], size=1) == epochs


@pytest.mark.parametrize(("repeats", "epochs"), [(5, [2, 2]), (6, [4])])
def test_an_epoch_may_repeat_one_sample_in_twenty(repeats, epochs):
    rows = [row % (100 - repeats) for row in range(100)]
    assert inferred_epochs(rows + rows, size=50) == epochs


@pytest.mark.parametrize(("shared", "epochs"), [(56, [10, 10]), (54, [20])])
def test_epochs_share_more_than_55_percent_of_their_samples(shared, epochs):
    second = [row if row < shared else row + 1000 for row in range(100)]
    assert inferred_epochs([*range(100), *second]) == epochs


def test_an_epoch_without_a_loader_ends_once_the_ranks_have_seen_every_sample():
    """Here the first batch of the next epoch is new to each rank too."""
    ranks = dealt([[*range(first, 480), *range(first)] for first in (0, 1, 2)], 3, ids=False)
    steps = [StepRecord({}, step, None) for step in range(120)]
    ranks = [replace(rank, facts=replace(rank.facts, script=ScriptFacts(steps))) for rank in ranks]
    found = with_inferred_epochs(history(*ranks), resumed=False)
    assert [len(epoch) for epoch in found.streams[0].epochs] == [40, 40, 40]
