import random

from histories import history, stream
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_dataorder.checks.batches.resume import continues
from pytest_dataorder.checks.batches.symptoms import classify
from pytest_dataorder.records.options import Allow


@st.composite
def runs(draw):
    """Epochs that are shuffles of the same samples, and a cut with 3 or more batches of its epoch on each side."""
    rng, size = random.Random(draw(st.integers())), draw(st.integers(8, 20))
    orders = [rng.sample(range(6 * size), 6 * size) for _ in range(draw(st.integers(3, 5)) + 1)]
    *epochs, spare = [[tuple(order[6 * step : 6 * step + 6]) for step in range(size)] for order in orders]
    epoch, step = draw(st.integers(0, len(epochs) - 2)), draw(st.integers(3, size - 4))
    return epochs, spare, epoch, step


@st.composite
def planted(draw):
    epochs, spare, epoch, step = draw(runs())
    size, flat = len(spare), [batch for each in epochs for batch in each]
    cut, end = epoch * size + step, (epoch + 1) * size
    small = draw(st.integers(1, 2))
    other = draw(st.sampled_from([index for index in range(len(epochs)) if index != epoch]))
    faults = {
        "restarted": (epoch, flat[cut - step :]),
        "wrong-epoch": (other, epochs[other][step:] + flat[end:]),
        "repeated": (small, flat[cut - small :]),
        "skipped": (small, flat[cut + small :]),
        "ended-early": (small, flat[cut:-small]),
        "overran": (small, flat[cut:] + spare[:small]),
        "reshuffled": (None, spare[step:] + flat[end:]),
        "values": (None, flat[cut:]),
    }
    kind = draw(st.sampled_from(sorted(faults)))
    return epochs, cut, kind, *faults[kind]


@settings(max_examples=400)
@given(planted(), st.booleans())
def test_a_planted_fault_gives_back_its_kind_and_amount(fault, ids):
    epochs, cut, kind, amount, batches = fault
    resumed = stream([batches], ids=ids, salt=lambda position: int(kind == "values" and position > 0))
    symptom = classify(stream(epochs, ids=ids), cut, resumed)
    assert (symptom.name, symptom.amount) == (kind, amount)


@given(runs(), st.booleans(), st.data())
def test_an_untouched_history_never_fails(run, ids, data):
    flat = [batch for epoch in run[0] for batch in epoch]
    cut = data.draw(st.integers(0, len(flat)))
    result = continues(history(stream(run[0], ids=ids)), [cut], history(stream([flat[cut:]], ids=ids)), Allow(), "")
    assert result.status == "passed"


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=4), min_size=1, max_size=3), st.data())
def test_any_difference_at_all_is_a_failure_with_a_message(numbers, data):
    epochs = [[(number,) for number in epoch] for epoch in numbers]
    flat, ids = [batch for epoch in epochs for batch in epoch], data.draw(st.booleans())
    cut, got = data.draw(st.integers(0, len(flat) - 1)), data.draw(st.lists(st.tuples(st.integers(0, 4)), max_size=9))
    result = continues(history(stream(epochs, ids=ids)), [cut], history(stream([got], ids=ids)), Allow(), "then")
    assert result.ok == (got == flat[cut:])
    assert result.ok or "on rank 0" in result.message


def test_in_an_unshuffled_stream_the_length_tells_the_symptoms_apart():
    epoch = [(step,) for step in range(8)]
    flat = epoch * 3
    found = [
        classify(stream([epoch] * 3), cut, stream([flat[start:]]))[::2]
        for cut, start in [(13, 8), (13, 12), (13, 15), (16, 8)]
    ]
    assert found == [("restarted", 1), ("repeated", 1), ("skipped", 2), ("restarted", 1)]


def test_under_a_step_count_the_length_is_no_clue():
    flat = [(step,) for step in range(40)]
    found = [classify(stream([flat[:24]]), 6, stream([flat[start : start + 18]]))[::2] for start in (0, 4, 9)]
    assert found == [("restarted", 0), ("repeated", 2), ("skipped", 3)]


def test_the_message_says_which_ranks_how_many_samples_and_whether_it_recovers():
    epochs = [[(8 * epoch + step, -1 - step) for step in range(8)] for epoch in range(3)]
    flat = [batch for epoch in epochs for batch in epoch]
    resumed = history(stream([flat[5:]]), stream([flat[3:]]), stream([flat[5:]]))
    message = continues(history(*[stream(epochs)] * 3), [5] * 3, resumed, Allow(), "then").message
    assert "rank 1 goes back by 2 batches" in message
    assert "4 samples were trained on twice\nfrom epoch 1 on, the right batches come 2 steps too late" in message
