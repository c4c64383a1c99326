import random

import pytest
from histories import batched, dealt, history, stream

from pytest_dataorder.checks.batches import samples, sharing
from pytest_dataorder.checks.partition import coverage, repetition
from pytest_dataorder.records.history import History, Source, View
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
        result = sharing.shares(history(*streams), groups, Allow()) or sharing.twins(history(*streams), groups)
        return result and result.symptom

    first, second = dealt(orders(32), 2)
    assert symptom(first, second) is None
    assert symptom(first, first) == "overlap"
    assert symptom(first, stream([batched(range(12))] * 3)) == "uneven"
    assert [symptom(first, other, groups=[[0, 1]]) for other in (first, second)] == [None, "diverged"]


@pytest.mark.parametrize(("kept", "symptom"), [(64, None), (56, "missing")])
def test_samples_makes_it_strict(kept, symptom, ids):
    made = History(dealt([order[:kept] for order in orders(64)], 2, **ids))
    assert sharing.covers_declared(made, [[0], [1]], 64).symptom == symptom


def test_ranks_are_said_to_get_the_same_batches_only_if_they_do():
    def headline(*streams):
        return sharing.twins(history(*streams), [[0], [1]]).headline.removeprefix("ranks 0 to 1 get the same ")

    def salted(salt, **more):
        return alone(orders(32), salt=lambda position: salt, **more)

    assert headline(salted(0), salted(0)) == "batches"
    assert headline(salted(0), salted(1)) == "ids at every step, although their batches differ"
    inferred = [samples.seen_through(salted(salt, ids=False), View(Source.NUMBERS, "id")) for salt in (0, 1)]
    assert headline(*inferred) == "`id` at every step, although their batches differ"


def repeated(epochs, copies):
    return [[sample for sample in order for _ in range(copies)] for order in epochs]


def is_on_purpose(streams, single):
    result = repetition.judge(streams, history(single))
    assert result is None or [warning.kind() for warning in result.warnings] == ["repeated-augmentation"]
    return result is not None


@pytest.mark.parametrize(("ranks", "copies"), [(2, 2), (2, 3), (3, 3), (4, 3)])
@pytest.mark.parametrize("kept", [48, None], ids=["truncated", "whole"])
def test_repeated_augmentation_has_to_be_dealt_out(ranks, copies, kept, ids):
    def lists(key=0):
        return [order[:kept] for order in repeated(orders(48, key), copies)]

    single = alone(lists(), **ids)
    assert is_on_purpose(dealt(lists(), ranks, **ids), single)
    assert not is_on_purpose([single] * ranks, single)
    unsharded_but_shortened = alone([order[: len(order) // ranks] for order in lists()], **ids)
    assert not is_on_purpose([unsharded_but_shortened] * ranks, single)
    # With a seed for each rank, the copies are right only if every rank gets every sample once.
    seeded_apart = [dealt(lists(rank), ranks, **ids)[rank] for rank in range(ranks)]
    assert is_on_purpose(seeded_apart, single) == (ranks == copies and not kept)
    assert not is_on_purpose(dealt([order[: len(order) // 2] for order in lists()], ranks, **ids), single)


def test_repeated_augmentation_may_be_padded_and_may_repeat_whole_batches():
    lists = repeated(orders(15), 3)
    assert is_on_purpose(dealt([order + order[:1] for order in lists], 2), alone(lists))

    def in_chunks(size):  # as TRL's RepeatSampler with repeat_count=2
        return [[sample for chunk in batched(order, size) for sample in chunk * 2] for order in repeated(orders(16), 4)]

    assert is_on_purpose(dealt(in_chunks(16), 2, size=8), alone(in_chunks(8), size=8))


def test_an_endless_stream_of_repeated_samples_has_to_be_sharded():
    (laps,) = repeated([list(range(12)) * 20], 2)
    single = alone([laps], step_bound=True)
    assert is_on_purpose(dealt([laps[:240]], 2, step_bound=True), single)
    assert not is_on_purpose([alone([laps[:120]], step_bound=True)] * 2, single)


@pytest.mark.parametrize("rows", [lambda document: 2, lambda document: 1 + document % 3], ids=["equal", "unequal"])
def test_documents_that_span_rows_are_no_repeated_augmentation(rows):
    def packed(documents):
        return alone([[document for document in documents for _ in range(rows(document))]], step_bound=True)

    single = packed(range(160))
    assert not is_on_purpose([packed(range(40)), packed(range(39, 79))], single)
    assert not is_on_purpose([packed(range(40)), packed(range(40, 80))], single)
