import pytest
from histories import stream

from pytest_dataorder.compare.allowance import measure
from pytest_dataorder.model.options import Allow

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
