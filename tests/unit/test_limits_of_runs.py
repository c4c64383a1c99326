"""The limits on the runs that the checks ask for, and on placing a restart. Each has a case on either side.

No process starts. A job here is a function that returns the history of a plan.
"""

from itertools import count

import pytest
from histories import batched, dealt, distinct_epochs, history, stream

from pytest_dataorder.checks.partition import Partition
from pytest_dataorder.checks.preempt import Preempt
from pytest_dataorder.checks.progress import stale_restarts
from pytest_dataorder.checks.runs.copies import resumed_copies
from pytest_dataorder.checks.runs.cuts import Point
from pytest_dataorder.checks.runs.requests import Blocked
from pytest_dataorder.checks.runs.restart import Restart
from pytest_dataorder.checks.runs.trial import Needs, Trial
from pytest_dataorder.checks.sweep import Sweep
from pytest_dataorder.checks.variety import Variety
from pytest_dataorder.engine.judge import judge
from pytest_dataorder.records.history import History
from pytest_dataorder.records.options import Cell, Options
from pytest_dataorder.records.settings import Settings
from pytest_dataorder.records.training import ScriptFacts, StepRecord, Write


class MadeUpRuns:
    def __init__(self, job):
        self.job, self.histories = job, {}

    def history_of(self, plan):
        if plan not in self.histories:
            self.histories[plan] = self.job(plan)
        return self.histories[plan]

    def ask_for(self, plans, side_by_side=True):
        pass


def trial_of(job, ranks=1, **options):
    cell = Cell(ranks, 0, Options(skip=("state",), **options))
    return Trial(None, Settings(), cell, Needs(offers=True), MadeUpRuns(job))


# Loaders


@pytest.mark.parametrize(
    ("batches", "headline"),
    [(200, "200 checkpoints"), (201, "200 checkpoints (sampled from 201, since max_cuts=200)")],
)
def test_a_sweep_says_so_if_it_tries_only_200_checkpoints(batches, headline):
    (epoch,) = distinct_epochs(1, batches)

    def job(plan):
        return history(stream([epoch[plan.start[0] :]], saved=set(plan.saves)))

    result = judge(Sweep(), trial_of(job))
    assert (result.status, result.headline) == ("passed", headline)


def test_the_reference_is_run_again_twice_if_its_epochs_change_in_length():
    def trial_with(*lengths):
        in_turn = iter(lengths)  # the first is that of the discovery run
        return trial_of(lambda plan: history(stream(distinct_epochs(3, next(in_turn)))))

    assert trial_with(10, 20, 40, 40).reference.offer_for(Point.LAST_BATCH)
    with pytest.raises(Blocked, match="the number of batches changes from run to run"):
        trial_with(10, 20, 40, 90, 90).reference.offer_for(Point.LAST_BATCH)


@pytest.mark.parametrize(("first_new_order", "symptom"), [(15, None), (16, "same-every-epoch")])
def test_an_order_that_repeats_gets_13_more_epochs_to_change(first_new_order, symptom):
    def job(plan):
        # Two shards, whose order may well repeat by chance.
        shards = [list(range(16)), list(range(16, 32))]
        firsts = [(plan.seed + (epoch >= first_new_order)) % 2 for epoch in range(plan.epochs)]
        return history(*dealt([shards[first] + shards[1 - first] for first in firsts], 1))

    result = judge(Variety(), trial_of(job, epochs=3))
    assert (result.ok, result.symptom) == (symptom is None, symptom)


@pytest.mark.parametrize(("step", "status"), [(499, "failed"), (500, "passed")])
def test_partition_compares_the_first_500_steps_of_a_stream(step, status):
    def job(plan):
        ranks = dealt([range(8 * plan.ranks * plan.steps)], plan.ranks, size=8)
        batches = [list(rank.samples()) for rank in ranks]
        if plan.ranks > 1:
            batches[1][step] = batches[0][0][::-1]
        return history(*(stream([share], step_bound=True) for share in batches))

    result = judge(Partition(), trial_of(job, ranks=2, steps=600))
    assert result.status == status
    assert ("only in the first 500 steps" in "".join(result.notes)) == (status == "passed")


@pytest.mark.parametrize(("lines", "expected"), [(24, "overlap"), (25, ["samples-not-compared"])])
def test_augmentation_is_fixed_if_at_most_24_lines_use_random_numbers(lines, expected):
    noise = count(1000, 1000)

    def job(plan):
        def rows():
            offset = 0 if "data.py:0" in plan.fixed_rng_lines else next(noise)
            return [offset + sample for sample in range(32)]  # every rank reads all samples

        drawing = frozenset(f"data.py:{line}" for line in range(lines))
        ranks = [[batched(rows()) for _ in range(plan.epochs)] for _ in range(plan.ranks)]
        return history(*(stream(epochs, ids=False, drawing_lines=drawing) for epochs in ranks))

    result = judge(Partition(), trial_of(job, ranks=2))
    assert (result.symptom or [warning.kind() for warning in result.warnings]) == expected


# Scripts


def weights_at(step):
    return (2 + step / 7, 3 - step / 7)


def script(plan, saves, *, length=40, size=9, name="step-{}", pick=None, weights=weights_at, restored=None):
    """The history of a script that saves after each step in `saves`.

    A restart loads the newest file, or the one that `pick` chooses from the paths. `restored` replaces its weights.
    """
    writes = [Write(step, f"output/{name.format(step)}", size, binary=True) for step in saves]
    start, read = 0, set()
    if plan.origin:
        there = {write.path: write.position for write in writes if write.position <= plan.start[0]}
        if paths := [path for path in there if path not in plan.origin.hidden]:
            chosen = pick(paths) if pick else paths[-1]
            start, read = there[chosen], {chosen}
        writes = []
    steps = []
    for step in range(start, length):
        values = restored if plan.origin and restored else weights(step)
        steps.append(StepRecord({"layer": (sum(values), *values)}, step - start, None))
    facts = ScriptFacts(steps, writes, saves_in_step=True)
    (batches,) = distinct_epochs(1, length)
    saved = {*plan.saves, length} if plan.interruption.signal else set(plan.saves)
    return History([stream([batches[start:]], script=facts, files_read=read, saved=saved)], is_script=True)


@pytest.mark.parametrize(
    ("saves", "headline"),
    [(24, "24 checkpoints"), (25, "24 checkpoints (sampled from 25 states of its folder)")],
)
def test_a_script_is_restarted_from_24_checkpoints(saves, headline):
    result = judge(Sweep(), trial_of(lambda plan: script(plan, range(1, saves + 1))))
    assert (result.status, result.headline) == ("passed", headline)


@pytest.mark.parametrize(
    ("size", "headline"),
    [
        (500_000_000, "5 checkpoints"),
        (500_000_001, "4 checkpoints (sampled from 5 states of its folder)"),
        (10**12, "3 checkpoints (sampled from 5 states of its folder)"),
    ],
)
def test_copies_take_2_gb_beyond_the_last_but_three_are_always_made(size, headline):
    result = judge(Sweep(), trial_of(lambda plan: script(plan, range(1, 6), size=size, name="last")))
    assert (result.status, result.headline) == ("passed", headline)


@pytest.mark.parametrize("older", [1, 20])
def test_progress_finds_a_newer_checkpoint_behind_any_number_of_older_ones(older):
    def newest_last(paths):
        return max(paths, key=lambda path: (path != f"output/step-{older + 1}", paths.index(path)))

    trial = trial_of(lambda plan: script(plan, range(1, older + 2), pick=newest_last))
    assert [failure.symptom for failure in stale_restarts(resumed_copies(trial))] == ["stale"]


def test_progress_finds_a_script_that_sorts_names_with_a_suffix():
    trial = trial_of(lambda plan: script(plan, range(1, 13), name="{}_model", pick=max))
    assert list(stale_restarts(resumed_copies(trial)))


@pytest.mark.parametrize(("delay", "reaction"), [(5, "saved and trained on"), (6, "ignored it and trained on")])
def test_a_save_counts_for_a_signal_within_six_batches(delay, reaction):
    def job(plan):
        signalled = plan.first.interruption
        return script(plan, [4, signalled.signal_at + delay] if signalled.signal else [4])

    result = judge(Preempt(), trial_of(job))
    assert result.status == "passed"
    assert reaction in result.headline


def restart_verdict(weights, restored):
    """Returns the symptom or the warnings of a restart from step 8 that has the right data and these weights."""
    trial = trial_of(lambda plan: script(plan, [8], weights=weights, restored=restored))
    result = Restart(trial, trial.run_chain().checkpoint(8)).result
    return result.symptom or [warning.kind() for warning in result.warnings]


@pytest.mark.parametrize(("fitting", "expected"), [(10, []), (9, "not-resumed")])
def test_a_tenth_of_the_weights_place_a_restart(fitting, expected):
    restored = (8.0,) * fitting + (-500.0,) * (100 - fitting)
    assert restart_verdict(lambda step: (float(step),) * 100, restored) == expected


@pytest.mark.parametrize(
    ("initial", "saved", "restored", "expected"),
    [
        (100, 0, -109, ["placed-by-time"]),  # 1.1 times the way from the initial weights
        (100, 0, -111, "not-resumed"),
        (1000, 1000, 1049, ["placed-by-time"]),  # 5% of the weights' size
        (1000, 1000, 1051, "not-resumed"),
    ],
)
def test_unknown_weights_may_be_an_average_if_they_are_near(initial, saved, restored, expected):
    assert restart_verdict(lambda step: (initial + (saved - initial) * step / 8,), (restored,)) == expected
