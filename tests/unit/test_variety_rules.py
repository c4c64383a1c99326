import random

import pytest
from histories import batched, history, stream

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
