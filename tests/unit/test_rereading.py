import pytest
from histories import distinct_epochs, history, stream

from pytest_dataorder.checks.runs import rereading
from pytest_dataorder.records.results import Reread, passed


@pytest.mark.parametrize(
    ("batches_read", "expected"),
    [
        (lambda position, step: position, (27, 27, False)),
        (lambda position, step: step, (7, 7, True)),
        (lambda position, step: 0, None),
        (lambda position, step: 9, None),  # a validation after each load
        (lambda position, step: step % 4, None),  # a snapshot every four steps
    ],
)
def test_only_a_count_that_grows_gets_a_warning(batches_read, expected):
    rereads = [Reread(batches_read(position, position % 10), position, position % 10) for position in (4, 7, 10, 27)]
    warning = rereading.warning_for(rereads)
    assert (warning and (warning.batches, warning.step, warning.is_per_epoch)) == expected


def test_one_restart_shows_no_growth():
    assert rereading.warning_for([Reread(5, 5, 5)]) is None


@pytest.mark.parametrize(
    ("fresh", "resumed", "replays", "count"),
    [(0, 5, False, 5), (2, 7, False, 5), (2, 2, False, 0), (None, 3, False, 0), (0, 5, True, 0)],
)
def test_only_what_a_fresh_run_does_not_read_counts(fresh, resumed, replays, count):
    (epoch,) = distinct_epochs(1, 8)
    reference = history(*[stream([epoch], read_before_training=fresh)] * 2)
    restarted = history(*[stream([epoch[5:]], read_before_training=resumed, replays=replays)] * 2)
    result = rereading.with_count(passed(), reference, [5, 5], restarted)
    assert (result.evidence.reread, result.rereads) == (2 * count, {Reread(count, 5, 5)})
