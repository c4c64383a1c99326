import random

import pytest
from histories import batched, dealt, history, stream

from pytest_dataorder.checks.batches import sharing
from pytest_dataorder.checks.partition import coverage
from pytest_dataorder.records.history import History
from pytest_dataorder.records.options import Allow


def orders(size, key=0, epochs=3):
    return [random.Random(f"{key} {epoch}").sample(range(size), size) for epoch in range(epochs)]


def judged(streams, single, workers=0):
    return coverage.compare(History(streams), [[rank] for rank in range(len(streams))], single, workers).result


def verdict(streams, single, workers=0):
    result = judged(streams, single, workers)
    return result.symptom or ("noted" if result.notes else "clean")


def alone(epochs, **more):
    return dealt(epochs, 1, **more)[0]


@pytest.fixture(params=[True, False], ids=["ids", "rows"])
def ids(request):
    return {"ids": request.param}


@pytest.mark.parametrize(
    ("size", "change", "expected"),
    [
        (64, lambda order: order, "clean"),
        (61, lambda order: order + order[:1], "clean"),
        (61, lambda order: order + order[:3], "clean"),
        (61, lambda order: order[:56], "clean"),
        (64, lambda order: order + order[:8], "overlap"),
        (64, lambda order: order[:-1] + order[:1], "overlap"),
        (61, lambda order: order[:55] + order[:3], "overlap"),
        (64, lambda order: order[:56], "noted"),
        (64, lambda order: order[:42], "missing"),
        (64, lambda order: order[::2], "missing"),
    ],
)
def test_padding_loses_nothing_and_dropping_repeats_nothing(size, change, expected, ids):
    epochs = orders(size)
    assert verdict(dealt([change(order) for order in epochs], 2, **ids), alone(epochs, **ids)) == expected


def test_a_seed_per_rank_with_batches_larger_than_the_overlap(ids):
    streams = [dealt(orders(100, rank), 2, 16, **ids)[rank] for rank in range(2)]
    result = judged(streams, alone(orders(100), size=16, **ids))
    assert result.symptom == "overlap"
    assert "comes at rank 0 step" in result.message


def test_duplicates_in_the_data_are_no_overlap(ids):
    epochs = [[sample % 56 for sample in order] for order in orders(64)]
    assert verdict(dealt(epochs, 2, **ids), alone(epochs, **ids)) == "clean"
    assert verdict(dealt([order * 2 for order in epochs], 2, **ids), alone(epochs, **ids)) == "overlap"


def test_buckets_may_each_drop_a_tail_and_the_same_loss_without_them_fails(ids):
    def bucketed(order, keep):
        return [sample for key in range(3) for sample in [each for each in order if each % 3 == key][:keep]]

    epochs = orders(36)
    fewer = dealt([bucketed(order, 8) for order in epochs], 2, **ids)
    assert verdict(fewer, alone([bucketed(order, 12) for order in epochs], **ids)) == "noted"
    assert verdict(fewer, alone(epochs, **ids)) == "missing"


def test_a_cap_on_steps(ids):
    epochs = orders(100, epochs=16)
    single = alone([order[:32] for order in epochs], **ids)
    assert verdict(dealt([order[:64] for order in epochs], 2, **ids), single) == "noted"
    own_seeds = [alone([order[:32] for order in orders(100, rank, 16)], **ids) for rank in range(2)]
    assert verdict(own_seeds, single) == "overlap"


@pytest.mark.parametrize("pool", [50, 2000, 20_000])
def test_draws_with_replacement_never_fail(pool):
    for seed in range(50):
        rng = random.Random(seed)
        single, *ranks = (alone([rng.choices(range(pool), k=k) for _ in range(3)]) for k in (64, 32, 32))
        assert judged(ranks, single).status == "passed"


def test_an_endless_stream(ids):
    def endless(samples, ranks):
        return dealt([samples], ranks, step_bound=True, **ids)

    (single,), laps = endless(list(range(320)), 1), [sample for order in orders(64, epochs=6) for sample in order]
    assert verdict(endless(list(range(160)), 2), single) == "clean"
    assert verdict(endless([sample // 2 for sample in range(160)], 2), single) == "overlap"
    assert verdict(endless(laps[:192], 2), *endless(laps, 1)) == "clean"


def test_a_document_may_reach_into_the_next_batch():
    def packed(documents):
        return stream([list(zip(documents, documents[1:], documents[2:], strict=False))[::2]], step_bound=True)

    assert verdict([packed(range(rank, 80, 2)) for rank in range(2)], packed(range(160))) == "clean"
    assert verdict([packed(range(3 * rank, 40)) for rank in range(2)], packed(range(160))) == "overlap"


def test_what_needs_no_samples():
    def symptom(*streams, groups=([0], [1])):
        return (result := sharing.shares(history(*streams), groups, Allow())) and result.symptom

    first, second = dealt(orders(32), 2)
    assert symptom(first, second) is None
    assert symptom(first, first) == "overlap"
    assert symptom(first, stream([batched(range(12))] * 3)) == "uneven"
    assert [symptom(first, other, groups=[[0, 1]]) for other in (first, second)] == [None, "diverged"]


@pytest.mark.parametrize(("kept", "symptom"), [(64, None), (56, "missing")])
def test_samples_makes_it_strict(kept, symptom, ids):
    made = History(dealt([order[:kept] for order in orders(64)], 2, **ids))
    assert sharing.covers_declared(made, [[0], [1]], 64).symptom == symptom
