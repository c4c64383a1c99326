import random
from itertools import zip_longest

import pytest
from histories import batched, dealt, history, stream

from pytest_dataorder.checks.variety import clones, orders
from pytest_dataorder.records.history import Draw, Field, History
from pytest_dataorder.records.options import Allow


def run(seed, follows, ids):
    def order(epoch):
        key = str([{"seed": seed, "epoch": epoch}[name] for name in follows])
        return random.Random(key).sample(range(32), 32) if follows else list(range(32))

    return History([stream([batched(order(epoch)) for epoch in range(3)], ids=ids)], read=frozenset({"seed"}))


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    ("follows", "symptoms"),
    [
        (["seed", "epoch"], [None, None, "shuffled"]),
        (["seed"], ["same-every-epoch", "same-every-epoch", "shuffled"]),
        (["epoch"], ["seed-ignored", "seed-ignored", "shuffled"]),
        ([], [None, "same-every-epoch", None]),
    ],
)
def test_what_the_order_follows_against_what_the_test_says(follows, symptoms, ids):
    runs = [run(seed, follows, ids) for seed in (0, 1)]
    assert [orders.judge(*runs, [[0]], shuffled, Allow()).symptom for shuffled in (None, True, False)] == symptoms


def test_an_order_that_moves_once_it_is_told_the_epoch_was_stuck():
    moving, still = run(0, ["epoch"], True), run(0, [], True)
    assert [orders.has_one_order(each, [[0]]) for each in (moving, still)] == [False, True]
    assert orders.stuck(moving, [[0]]).symptom == "same-every-epoch"
    assert orders.stuck(still, [[0]]) is None


def test_batches_that_keep_their_members_are_noted():
    def notes(make):
        return orders.judge(make(0), make(1), [[0]], None, Allow()).notes

    groups = batched(range(32))
    assert len(notes(lambda seed: history(stream([random.Random(9 * seed + e).sample(groups, 8) for e in range(3)]))))
    assert not notes(lambda seed: run(seed, ["seed", "epoch"], True))


@pytest.mark.parametrize(
    ("first_state", "expected"),
    [
        (lambda epoch, worker: 100 * epoch + 10 * worker, []),
        (lambda epoch, worker: 100 * epoch, ["workers"]),
        (lambda epoch, worker: 10 * worker, ["epochs"]),
        (lambda epoch, worker: 0, ["workers", "epochs"]),
    ],
)
def test_generators_that_go_through_the_same_states(first_state, expected):
    (made,) = run(0, ["epoch"], True).streams
    for position, batch in enumerate(made.batches):
        epoch, (fetch, worker) = position // 8, divmod(position % 8, 2)
        fields = frozenset(field.digest for field in batch.fields.values())
        states = {"rng": first_state(epoch, worker) + fetch}
        made.facts.draws.append(Draw(worker, 2 * epoch + worker, False, states, fields))
    assert [clone.between for clone in clones.suspects({0: made})] == expected
    assert "ranks" in [clone.between for clone in clones.suspects({0: made, 1: made})]
    made.facts.draws[:] = [draw._replace(fields=frozenset({-1})) for draw in made.facts.draws]  # never recorded
    assert clones.suspects({0: made}) == []


@pytest.mark.parametrize(
    ("rounds", "is_cloned"),
    [
        ([(0, 2), (1, 0)], False),  # labels
        ([(1, 0, 0, 0, 0, 1), (0, 1, 0, 1, 0, 0)], False),  # the same, one-hot
        ([(0.3, 0.9), (0.1, 0.5)], True),
        ([(0, 1, 1, 0), (1, 0, 0, 0), (1, 1, 0, 1), (0, 0, 1, 1)], True),  # flips
    ],
)
def test_a_field_that_workers_share_counts_only_if_luck_cannot_explain_it(rounds, is_cloned):
    recorded = stream([batched(range(8 * len(rounds)))])
    for position, batch in enumerate(recorded.batches):
        batch.fields["x"] = Field(hash(values := rounds[position // 2]), "tensor", values)
    assert bool(clones.in_a_field(0, recorded, workers=2)) == is_cloned


def permuted(items, *key):
    return random.Random(repr(key)).sample(list(items), len(items))


def judged(streams_for, allow=None):
    """`streams_for(seed)` gives the stream of each rank."""
    runs = [History(streams_for(seed)) for seed in (0, 1)]
    return orders.judge(*runs, [[rank] for rank in range(len(runs[0].streams))], None, allow or Allow())


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("keys", "pair"),
    [([0, 1, 2], None), ([0, 0, 1], "0 and 1"), ([0, 1, 1], "1 and 2"), ([0, 1, 2, 0], "0 and 3")],
)
def test_two_epochs_in_one_order_fail(keys, pair, ranks, ids):
    def streams_for(seed):
        return dealt([permuted(range(32), seed, key) for key in keys], ranks, ids=ids)

    result = judged(streams_for)
    assert result.headline == (f"the data is shuffled, but epochs {pair} have the same order" if pair else "")
    assert result.symptom == (pair and "same-every-epoch")
    assert judged(streams_for, Allow(order=True)).ok


def test_two_epochs_in_one_order_pass_if_another_seed_does_not_repeat_them():
    assert judged(lambda seed: dealt([permuted(range(32), seed, key) for key in (0, seed, 2)], 1)).ok


@pytest.mark.parametrize(("kept", "is_ok"), [(1, True), (8, False)])
def test_a_last_epoch_that_is_cut_short_counts_with_what_it_holds(kept, is_ok):
    first, second = permuted(range(32), 0), permuted(range(32), 1)
    assert judged(lambda seed: dealt([first, second, second[:kept]], 1, size=1, step_bound=True)).ok == is_ok


def in_turns(sequences):
    return [item for items in zip_longest(*sequences) for item in items if item is not None]


def joined(shards):
    return [sample for shard in shards for sample in shard]


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("workers", "read"),
    [
        (0, lambda shards: batched(joined(shards))),
        (0, lambda shards: batched(joined(shards))[:7]),
        (0, lambda shards: batched(in_turns(shards))),
        (2, lambda shards: in_turns(batched(joined(shards[worker::2])) for worker in range(2))),
        (3, lambda shards: in_turns(batched(joined(shards[worker::3]), 10) for worker in range(3))),
    ],
    ids=["one after another", "capped", "in turns", "two workers", "three workers"],
)
def test_a_few_shards_may_repeat_an_order_by_chance(workers, read, ranks, count):
    def streams(key, rank):
        shards = [range(1000 * shard + rank, 1000 * shard + 90 + 37 * shard, ranks) for shard in range(count)]
        epochs = [read(permuted(shards, key, epoch)) for epoch in range(4)]
        return stream(epochs, workers=workers)

    # The job ignores the seed, so only the number of blocks can excuse it.
    for key in range(25):
        made = History([streams(key, rank) for rank in range(ranks)])
        assert orders.judge(made, made, [[rank] for rank in range(ranks)], None, Allow()).ok


def test_many_shards_in_one_order_fail_although_workers_interleave_them():
    def streams_for(seed):
        shards = [range(100 * shard, 100 * shard + 12) for shard in range(32)]
        shuffles = [permuted(shards, seed, key) for key in (0, 0, 1)]
        epochs = [in_turns(batched(joined(order[worker::2])) for worker in range(2)) for order in shuffles]
        return [stream(epochs, workers=2)]

    assert judged(streams_for).symptom == "same-every-epoch"


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    ("share", "is_warned"),
    [
        (lambda rank, *key: permuted(range(rank, 36, 2), *key), True),
        (lambda rank, *key: permuted(range(rank, 36, 2), *key)[:16], True),
        (lambda rank, *key: permuted(range(36), *key)[rank::2], False),
        (lambda rank, *key: list(range(rank, 36, 2)), False),
    ],
)
def test_ranks_that_keep_their_samples_get_a_warning(share, is_warned, ids):
    def streams_for(seed):
        return [stream([batched(share(rank, seed, epoch)) for epoch in range(3)], ids=ids) for rank in range(2)]

    result = judged(streams_for)
    assert result.ok
    assert [warning.kind() for warning in result.warnings] == ["ranks-keep-their-samples"] * is_warned
