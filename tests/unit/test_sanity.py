from dataclasses import replace

import pytest
from histories import distinct_epochs, history, stream

from pytest_dataorder.checks.batches.sanity import nothing_to_check, of_run_error
from pytest_dataorder.records.history import RunError

EPOCHS = distinct_epochs(3, 4)


def reason(made, workers=0, needs_offers=True):
    result = nothing_to_check(made, workers=workers, epochs=3, needs_offers=needs_offers)
    assert result is None or result.status == "inconclusive"
    return result and result.message


@pytest.mark.parametrize(
    ("unfit", "fit", "message"),
    [
        (stream([]), stream(EPOCHS), "nothing was recorded on rank 0\nfix: return the loader"),
        (stream([], driver="replay"), stream(EPOCHS, driver="replay"), "the loader is empty"),
        (stream([[(1, 1)] * 4]), stream([[(1, 1)] * 3 + [(1, 2)]]), "all batches are equal"),
        (stream(EPOCHS, offers=(), offered_at_start=False), stream(EPOCHS, offers=[2]), "never calls job.checkpoint"),
        (stream(EPOCHS[:1], epochs_entered=3), stream(EPOCHS, epochs_entered=3), "only 1 of 3 epochs had any batch"),
        (
            stream([*EPOCHS[:2], EPOCHS[2][:1]], epochs_entered=3),
            stream([*EPOCHS[:2], EPOCHS[2][:1]]),  # a step count may end an own loop anywhere
            "epoch 2 has one batch",
        ),
    ],
)
def test_a_run_that_cannot_support_a_verdict_and_its_twin(unfit, fit, message):
    assert message in reason(history(unfit))
    assert reason(history(fit)) is None


def test_offers_matter_only_to_checks_that_resume():
    assert reason(history(stream(EPOCHS, offers=(), offered_at_start=False)), needs_offers=False) is None


@pytest.mark.parametrize(("has", "fits"), [(0, False), (2, True), (None, True)])
def test_a_cell_with_workers_needs_a_loader_with_some(has, fits):
    assert (reason(history(stream(EPOCHS, workers=has)), workers=2) is None) == fits


def test_an_own_loop_shows_empty_epochs_by_its_idle_offers():
    made = history(stream(EPOCHS[:1], offers=[1, 2, 3, 4, 4, 4, 4]))
    assert reason(made) is None
    assert "only 1 of 3 epochs" in reason(replace(made, read=frozenset({"epochs"})))


@pytest.mark.parametrize(
    ("kind", "expected"), [("crash", ("failed", "crash", 1, 3)), ("misuse", ("inconclusive", None, None, None))]
)
def test_a_fault_is_placed_in_the_reference(kind, expected):
    result = of_run_error(RunError(kind, 0, "it broke"), history(stream([EPOCHS[1][1:3]])), "then", 5, stream(EPOCHS))
    assert (result.status, result.symptom, result.epoch, result.step) == expected
