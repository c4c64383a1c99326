import pytest
from histories import dealt, stream

from pytest_dataorder.checks.elastic import Layouts, judge_layouts
from pytest_dataorder.records.options import Allow

ORDER = list(range(48))
REST = ORDER[16:]  # two ranks have had two batches of four


def verdict(rest, later=(ORDER,), ranks=1, allow=Allow(), in_order=False, order=ORDER):
    result = judge_layouts(
        Layouts(dealt([order] * 2, 2), [2, 2], dealt([rest, *later], ranks)), allow, in_order, "then"
    )
    return result.symptom or result.status


@pytest.mark.parametrize(
    ("rest", "ranks", "expected"),
    [
        (REST, 1, "passed"),
        (REST, 4, "passed"),
        (REST + ORDER[:1], 3, "passed"),
        (REST[:-2], 3, "passed"),
        (REST[2:], 3, "skipped"),
        (REST[1:], 1, "skipped"),
        (ORDER[8:], 1, "repeated"),
        (ORDER[15:], 1, "repeated"),
    ],
)
def test_the_rest_of_the_epoch(rest, ranks, expected):
    assert verdict(rest, ranks=ranks) == expected


def test_later_epochs():
    assert verdict(REST, later=[ORDER[4:]]) == "skipped"
    assert verdict(REST, later=[ORDER + ORDER[:4]]) == "repeated"
    assert verdict(REST, later=[ORDER, ORDER]) == "overran"


def test_the_order_counts_only_on_request():
    assert verdict(REST, in_order=True) == verdict(REST[::-1]) == "passed"
    assert verdict(REST[::-1], in_order=True) == "reshuffled"


def test_allow_grants_a_loss():
    assert [verdict(REST[4:], allow=Allow(lost=lost)) for lost in (4, 3)] == ["passed", "skipped"]


def test_new_ranks_have_to_be_even():
    new = [stream([[tuple(REST[:16])], [tuple(ORDER[:24])]]), stream([[tuple(REST[16:24]), tuple(REST[24:])], [()]])]
    assert judge_layouts(Layouts(dealt([ORDER] * 2, 2), [2, 2], new), Allow(), False, "then").symptom == "uneven"


def test_a_reference_that_repeats_samples_has_no_fixed_rest():
    assert verdict(REST, order=ORDER[:24] * 2) == "inconclusive"
