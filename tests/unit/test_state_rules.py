"""The comparison of the training state, on histories that are built by hand."""

import pytest
from histories import distinct_epochs, stream

from pytest_dataorder.compare import state
from pytest_dataorder.model.history import History
from pytest_dataorder.model.state import Forward, Parameter, Sketch, Step, TrainingState

(BATCHES,) = distinct_epochs(1, 8)
CUT = 4


def sketch(value):
    return None if value is None else Sketch(hash(value), 1, (value,))


def rank(start, every=1, buffer=1.0, **changes):
    """A change is a function of the position and the right value."""

    def value(name, at, right):
        return changes[name](at, right) if name in changes else right

    steps = []
    for at in range(start + every, len(BATCHES) + 1, every):
        moment, gradient = sketch(value("moment", at, at / 3)), value("gradient", at, at / 5)
        buffers = {"exp_avg": moment} if moment else {}
        parameter = Parameter("w", sketch(value("weights", at, at / 7)), buffers, sketch(gradient))
        steps.append(Step(at - start, "Adam", {(0, "lr"): (value("rate", at, 1 / at),)}, [parameter], gradient))
    forwards = [Forward(at - start, "Net", {"mean": sketch(buffer * at)}) for at in range(start, len(BATCHES))]
    return stream([BATCHES[start:]], state=TrainingState(steps, forwards))


def compared(*resumed, reference=None):
    reference = reference or [rank(0)] * len(resumed)
    return state.compare(History(reference), [CUT] * len(resumed), History(resumed), "then")


def times(factor, since=0):
    return lambda at, right: right * factor if at >= since else right


@pytest.mark.parametrize(
    ("changes", "symptom", "said"),
    [
        ({"weights": times(1 + 1e-7)}, "weights", "`w` is"),
        ({"buffer": 0.0}, "weights", "`mean` is 0, and was 4"),
        ({"rate": times(2)}, "schedule", "the learning rate of group 0 is 0.4, and was 0.2"),
        ({"rate": times(2, since=8)}, "schedule", "is 0.25, and was 0.125"),
        ({"moment": lambda at, right: None}, "optimizer", "`exp_avg` of Adam for `w` is missing"),
        ({"gradient": times(1.001)}, "gradients", "the gradient of `w`"),
        ({"gradient": times(float("nan"))}, "gradients", "the gradient of `w` is nan"),
        ({"every": 2}, "gradients", "Adam steps after batch 6, and did so after batch 5"),
        ({"weights": times(2), "rate": times(2), "gradient": times(2)}, "weights", "`w` is"),
    ],
)
def test_the_first_difference_is_named(changes, symptom, said):
    result = compared(rank(CUT, **changes))
    assert (result.symptom, said in result.headline) == (symptom, True), result.headline


@pytest.mark.parametrize("changes", [{}, {"rate": times(1 + 1e-7)}, {"gradient": times(1 + 1e-5)}])
def test_rounding_is_no_difference(changes):
    assert compared(rank(CUT, **changes)) is None


def test_after_rounding_only_a_gross_error_counts():
    def drifting(jump):
        return rank(CUT, gradient=lambda at, right: right * (jump if at == 8 else 1 + 1e-6), weights=times(1.01, 6))

    assert compared(drifting(1.1)) is None
    assert compared(drifting(2)).symptom == "gradients"


def test_three_ranks_sum_their_gradients_in_another_order():
    slightly = rank(CUT, gradient=times(1.01))
    assert compared(slightly, slightly).symptom == "gradients"
    assert compared(slightly, slightly, slightly) is None


def test_what_one_rank_has_lost_comes_before_the_gradients_of_all():
    result = compared(rank(CUT, gradient=times(2)), rank(CUT, gradient=times(2), moment=times(0)))
    assert (result.symptom, result.rank) == ("optimizer", 1)


def test_a_buffer_may_be_that_of_any_rank():
    reference = [rank(0), rank(0, buffer=2.0)]
    assert compared(rank(CUT), rank(CUT), reference=reference) is None
    assert compared(rank(CUT), rank(CUT, buffer=3.0), reference=reference).symptom == "weights"


def test_the_curves_start_at_the_cut():
    rate, norm = compared(rank(CUT, rate=times(2))).curves
    assert (rate.cut, rate.reference[CUT], rate.resumed[0], norm.resumed[0]) == (CUT, (5, 0.2), (5, 0.4), (5, 1.0))
