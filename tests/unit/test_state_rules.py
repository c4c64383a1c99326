"""The comparison of the training state, on histories that are built by hand."""

import pytest
from histories import distinct_epochs, stream

from pytest_dataorder.checks.state import steps
from pytest_dataorder.records.history import History
from pytest_dataorder.records.state import Forward, Parameter, Part, SavedFile, SavedTensor, Sketch, Step, TrainingState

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


def compared(*resumed, reference=None, **options):
    reference = reference or [rank(0)] * len(resumed)
    return steps.compare(History(reference), [CUT] * len(resumed), History(resumed), "then", **options)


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
    assert compared(rank(CUT, **changes)).is_whole


def test_after_rounding_only_a_gross_error_counts():
    def drifting(jump):
        return rank(CUT, gradient=lambda at, right: right * (jump if at == 8 else 1 + 1e-6), weights=times(1.01, 6))

    assert compared(drifting(1.1)).is_whole
    assert compared(drifting(2)).symptom == "gradients"


def test_three_ranks_sum_their_gradients_in_another_order():
    slightly = rank(CUT, gradient=times(1.01))
    assert compared(slightly, slightly).symptom == "gradients"
    result = compared(slightly, slightly, slightly)
    assert result.ok
    assert "the gradients differ by 0.99%" in result.notes[0]
    assert compared(*[rank(CUT, gradient=times(1 + 1e-6))] * 3).notes == ()


def test_what_one_rank_has_lost_comes_before_the_gradients_of_all():
    result = compared(rank(CUT, gradient=times(2)), rank(CUT, gradient=times(2), moment=times(0)))
    assert (result.symptom, result.rank) == ("optimizer", 1)


def test_a_buffer_may_be_that_of_any_rank():
    reference = [rank(0), rank(0, buffer=2.0)]
    assert compared(rank(CUT), rank(CUT), reference=reference).is_whole
    assert compared(rank(CUT), rank(CUT, buffer=3.0), reference=reference).symptom == "weights"


def test_the_curves_start_at_the_cut():
    rate, norm = compared(rank(CUT, rate=times(2))).curves
    assert (rate.cut, rate.reference[CUT], rate.resumed[0], norm.resumed[0]) == (CUT, (5, 0.2), (5, 0.4), (5, 1.0))


def test_what_was_loaded_is_compared_whatever_data_follows():
    assert compared(rank(CUT, moment=times(0)), has_the_same_data=False).symptom == "optimizer"
    later = compared(rank(CUT, gradient=times(2), weights=times(2, since=6)), has_the_same_data=False)
    assert (later.ok, later.is_whole) == (True, False)


def test_allowing_other_values_grants_other_gradients_and_nothing_else():
    assert compared(rank(CUT, gradient=times(2)), grants_draws=True).ok
    assert compared(rank(CUT, gradient=times(2), rate=times(2)), grants_draws=True).symptom == "schedule"


def with_part(stream, kind, value, start=0):
    """`value` is a function of the position."""
    steps = stream.facts.state.steps
    for index, step in enumerate(steps):
        part = Part(kind, "`extra` (train.py:7)", {"value": sketch(value(start + step.position))}, "train.py:7")
        steps[index] = step._replace(parts={"extra": part})
    return stream


@pytest.mark.parametrize(
    ("kind", "in_the_reference", "in_the_restart", "symptom"),
    [
        ("module", float, float, None),
        ("module", float, lambda at: at - 4.0, "weights"),
        ("module", lambda at: 1.0, lambda at: 2.0, None),  # it never changes, so it is no training state
        ("module", float, lambda at: 0.0 if at == CUT + 1 else float(at), None),  # a scratch copy
        ("scaler", float, lambda at: 65536.0, "optimizer"),
        ("scores", float, lambda at: None, "schedule"),
        ("scheduler", float, lambda at: at - 4.0, None),  # only a forecast can tell
    ],
)
def test_objects_beside_the_model(kind, in_the_reference, in_the_restart, symptom):
    reference, restart = [with_part(rank(0), kind, in_the_reference)], with_part(rank(CUT), kind, in_the_restart, CUT)
    assert compared(restart, reference=reference).symptom == symptom


@pytest.mark.parametrize(("weights", "symptom"), [(times(1), None), (times(2), "weights")], ids=["replica", "shard"])
def test_rank_1_gets_the_averaged_weights_of_rank_0(weights, symptom):
    reference = [with_part(rank(0), "module", float), with_part(rank(0, weights=weights), "module", lambda at: -at)]
    restart = [with_part(each, "module", float, CUT) for each in (rank(CUT), rank(CUT, weights=weights))]
    assert compared(*restart, reference=reference).symptom == symptom


def with_save(stream, path, position, value, *, size=1, shape=(4, 4), is_like_a_parameter=True):
    tensor = SavedTensor(sketch(value)._replace(size=size), shape, is_like_a_parameter)
    stream.facts.state.saves.append(SavedFile(f"out/{path}", position, {"shadow[0]": tensor}))
    return stream


def test_saves_are_paired_by_step_and_keys_and_not_by_name():
    reference = [with_save(rank(0), "noon.pt", 8, 1.0)]
    assert compared(with_save(rank(CUT), "later.pt", 4, 1.0), reference=reference).is_whole
    assert compared(with_save(rank(CUT), "noon.pt", 3, 2.0), reference=reference).is_whole
    other = with_save(rank(CUT), "later.pt", 4, 2.0)
    assert "later.pt has other values in `shadow[0]`" in compared(other, reference=reference).headline
    assert all(compared(other, reference=reference, ignore=[name]).is_whole for name in ("shadow", "later.pt"))


@pytest.mark.parametrize(
    ("live", "size", "symptom"),
    [({"moment": times(-1, since=6)}, 1, None), ({"moment": times(-1, since=6)}, 16, "saved"), ({}, 1, "saved")],
    ids=["nothing but rounding", "of another size", "lost"],
)
def test_after_rounding_a_saved_tensor_may_drift_as_the_live_ones_of_its_size(live, size, symptom):
    restart = with_save(rank(CUT, gradient=times(1 + 1e-6), **live), "last.pt", 4, -1.0, size=size)
    assert compared(restart, reference=[with_save(rank(0), "last.pt", 8, 1.0, size=size)]).symptom == symptom


@pytest.mark.parametrize("looks", [{"is_like_a_parameter": False}, {"shape": (4,)}])
def test_a_saved_tensor_that_may_be_a_log_is_a_note(looks):
    reference = [with_save(rank(0), "last.pt", 8, 1.0, **looks)]
    result = compared(with_save(rank(CUT), "last.pt", 4, 2.0, **looks), reference=reference)
    assert (result.ok, len(result.notes)) == (True, 1)


def test_a_file_of_weights_that_the_reference_left_alone():
    reference = [with_save(rank(0), "best.pt", 2, 1.0)]
    assert compared(with_save(rank(CUT), "best.pt", 2, 2.0), reference=reference).symptom == "saved"
    assert compared(with_save(rank(CUT), "best.pt", 2, 1.0), reference=reference).is_whole
