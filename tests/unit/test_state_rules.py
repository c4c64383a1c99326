"""The three questions about the training state, on histories that are built by hand."""

from dataclasses import replace

import pytest
from histories import distinct_epochs, stream

from pytest_dataorder.checks.state import loaded, saves, training
from pytest_dataorder.checks.state.comparison import Comparison
from pytest_dataorder.checks.state.pairing import rank_pairs
from pytest_dataorder.records.history import History, ModelFacts
from pytest_dataorder.records.plan import Plan
from pytest_dataorder.records.state import (
    Forward,
    Parameter,
    Part,
    SavedFile,
    SavedTensor,
    Sketch,
    Snapshot,
    Step,
    TrainingState,
)

(BATCHES,) = distinct_epochs(1, 16)
CUT = 4


def sketch(value, size=1, epsilon=0):
    return None if value is None else Sketch(hash(value), size, (value,), (value,), epsilon)


def rank(start, buffer=1.0, rng=0, in_eval_mode=(), has_accumulated=False, epsilon=0, model=None, **changes):
    """One weight that goes from 10 upwards by 1 a batch. A change is a function of the position and the right value."""

    def value(name, at, right):
        return changes[name](at, right) if name in changes else right

    state = TrainingState()
    weight = value("weights", start, 10.0 + start)
    for at in range(start, len(BATCHES)):
        moment = sketch(value("moment", at, 1 + at / 3))
        gradient = sketch(value("gradient", at, 1.0))
        buffers = {"exp_avg": moment} if moment else {}
        parameter = Parameter("w", sketch(weight, epsilon=epsilon), "Adam", buffers, has_accumulated, gradient)
        state.snapshots[at - start] = Snapshot(at - start, [parameter], {}, {"torch": at + rng + 0.5})
        state.steps.append(Step(at - start + 1, "Adam", {(0, "lr"): (value("rate", at, 1 / (1 + at)),)}))
        state.forwards.append(
            Forward(at - start, "Net", {"mean": sketch(buffer * at)}, {"torch": at + rng}, in_eval_mode)
        )
        weight += value("update", at, 1.0)
    return stream([BATCHES[start:]], state=state, model=model)


def comparison(*resumed, reference=None, ignore=()):
    reference = History(reference or [rank(0)] * len(resumed))
    plan = Plan(name="restart", ranks=len(resumed), workers=0, ignore=ignore)
    return Comparison(reference, (CUT,) * len(resumed), History(resumed), plan, None, "then", reference)


def compared(*resumed, noise=None, **more):
    restart = comparison(*resumed, **more)
    return restart.not_loaded() or restart.goes_on(noise)


def times(factor, since=0, until=99):
    return lambda at, right: right * factor if since <= at < until else right


def noise_of(**changes):
    """The errors between two equal restarts."""
    return training.measure(rank_pairs(History([rank(CUT)]), [0], History([rank(CUT, **changes)])))


@pytest.mark.parametrize(
    ("changes", "symptom", "said"),
    [
        ({"weights": times(1 + 1e-7)}, "weights", "`w` is"),
        ({"buffer": 0.0}, "weights", "`mean` is 0, and was 4"),
        ({"rate": times(2)}, "schedule", "the learning rate of group 0 is 0.4, and was 0.2"),
        ({"rate": times(2, since=7)}, "schedule", "is 0.25, and was 0.125"),
        ({"moment": lambda at, right: None}, "optimizer", "`exp_avg` of Adam for `w` is missing"),
        ({"moment": times(0), "rate": times(2)}, "optimizer", "`exp_avg` of Adam for `w` is 0"),
        ({"gradient": times(1.001)}, "gradients", "look for a loss weight"),
        ({"gradient": times(float("nan"))}, "gradients", "the gradient of `w` is nan"),
        ({"gradient": lambda at, right: None}, "gradients", "no gradient reaches `w`"),
        ({"gradient": times(2), "in_eval_mode": ("Net",)}, "gradients", "`Net` is in eval mode"),
        ({"gradient": times(2), "rng": 1}, "gradients", "never calls torch.set_rng_state"),
        ({"update": times(1.001)}, "gradients", "`w` gets another update, although the gradients agree"),
        ({"weights": times(2), "rate": times(2), "gradient": times(2)}, "weights", "`w` is"),
    ],
)
def test_the_first_difference_is_named(changes, symptom, said):
    result = compared(rank(CUT, **changes))
    assert (result.symptom, said in result.message) == (symptom, True), result.message


def test_dropped_gradients_are_named():
    result = compared(rank(CUT, gradient=times(0.5, until=5)), reference=[rank(0, has_accumulated=True)])
    assert "had accumulated before the checkpoint were dropped" in result.message


@pytest.mark.parametrize("changes", [{}, {"rate": times(1 + 5e-7)}, {"rng": 1}, {"in_eval_mode": ("Net",)}])
def test_what_changes_no_gradient_is_no_difference(changes):
    result = compared(rank(CUT, **changes))
    assert (result.status, result.notes) == ("passed", ())


@pytest.mark.parametrize(
    ("ranks", "model", "floor"),
    [
        (2, ModelFacts("DDP", "bfloat16", False), 1e-4),
        (1, ModelFacts("unwrapped", "float32", True), 1e-3),
        (1, ModelFacts("unwrapped", "bfloat16", True), 1e-2),
        (3, None, 2e-2),
    ],
)
def test_the_floor_goes_by_device_precision_and_ranks(ranks, model, floor):
    def symptom(error):
        restart = rank(CUT, gradient=times(1 + error))
        return compared(*[restart] * ranks, reference=[rank(0, model=model)] * ranks).symptom

    assert (symptom(0.95 * floor), symptom(1.05 * floor)) == (None, "gradients")


def test_the_tolerance_is_ten_times_the_noise_of_the_first_eight_batches():
    def symptom(error, noisy_from=CUT):
        noise = noise_of(gradient=times(1.001, since=noisy_from))
        return compared(rank(CUT, gradient=times(1 + error, until=CUT + 1)), noise=noise).symptom

    assert (symptom(0.0095), symptom(0.0105)) == (None, "gradients")
    assert (symptom(0.005, CUT + 7), symptom(0.005, CUT + 8)) == (None, "gradients")


@pytest.mark.parametrize(("noise", "warnings"), [(1.03, []), (1.032, ["noise-drowns-training"])])
def test_noise_that_drowns_the_comparison_is_a_warning(noise, warnings):
    result = compared(rank(CUT, gradient=times(1.01)), noise=noise_of(gradient=times(noise)))
    assert [warning.kind() for warning in result.warnings] == warnings


@pytest.mark.parametrize(
    ("factor", "epsilon", "symptom"),
    [(0.91, 0, None), (0.89, 0, "gradients"), (0.5, 0.007, None), (0.5, 0.006, "gradients")],
)
def test_after_noise_in_the_gradients_an_update_may_be_off_by_a_tenth_and_by_its_rounding(factor, epsilon, symptom):
    restart = rank(CUT, gradient=times(1 + 1e-6), update=times(factor, until=CUT + 1), epsilon=epsilon)
    assert compared(restart, reference=[rank(0, epsilon=epsilon)]).symptom == symptom


@pytest.mark.parametrize(
    ("earlier", "factor", "batches", "symptom"),
    [(1e-6, 0.69, 3, "gradients"), (1e-6, 0.71, 3, None), (1e-6, 0.1, 2, None), (0.04, 0.69, 3, None)],
    ids=["a bug", "not gross", "not lasting", "not sudden"],
)
def test_once_the_weights_differ_an_error_has_to_be_gross_sudden_and_lasting(earlier, factor, batches, symptom):
    def gradient(at, right):
        return factor if 8 <= at < 8 + batches else 1 - (earlier if at > CUT else 1e-6)

    assert compared(rank(CUT, gradient=gradient, update=times(1 + 1e-5))).symptom == symptom


def test_noise_may_grow_unseen_in_batches_that_were_not_recorded():
    restart = rank(CUT, gradient=lambda at, right: 0.1 if at >= 8 else 1 + 1e-6, update=times(1 + 1e-5))
    assert compared(restart).symptom == "gradients"
    del restart.facts.state.snapshots[3]
    assert compared(restart).ok


@pytest.mark.parametrize(("factor", "symptom"), [(1.0009, None), (1.0011, "schedule")])
def test_once_the_runs_differ_a_rate_may_follow_the_loss(factor, symptom):
    assert compared(rank(CUT, gradient=times(1 + 1e-6), rate=times(factor, since=8))).symptom == symptom


def test_what_one_rank_has_lost_comes_before_the_gradients_of_all():
    result = compared(rank(CUT, gradient=times(2)), rank(CUT, gradient=times(2), moment=times(0)))
    assert (result.symptom, result.rank) == ("optimizer", 1)


def test_a_buffer_may_be_that_of_any_rank():
    reference = [rank(0), rank(0, buffer=2.0)]
    assert compared(rank(CUT), rank(CUT), reference=reference).ok
    assert compared(rank(CUT), rank(CUT, buffer=3.0), reference=reference).symptom == "weights"


@pytest.mark.parametrize("name", ["v", "w"], ids=["by name", "by their weights"])
@pytest.mark.parametrize(("moment", "symptom"), [(7.0, None), (8.0, "optimizer")])
def test_parameters_are_paired_in_any_order(name, moment, symptom):
    reference, restart = rank(0), rank(CUT)
    reference.facts.state.snapshots[CUT].parameters.append(
        Parameter(name, sketch(5.0), "Adam", {"exp_avg": sketch(7.0)})
    )
    restart.facts.state.first.parameters.insert(0, Parameter(name, sketch(5.0), "Adam", {"exp_avg": sketch(moment)}))
    assert compared(restart, reference=[reference]).symptom == symptom


def test_an_optimizer_that_never_steps_again_has_nothing_to_lose():
    reference = rank(0)
    reference.facts.state.snapshots[CUT].parameters[0].optimizer = "Adam (optimizer 0)"
    assert compared(rank(CUT, moment=times(0)), reference=[reference]).ok


def test_parameter_groups_may_come_in_another_order():
    def with_rates(run, *rates):
        settings = {(group, "lr"): (rate,) for group, rate in enumerate(rates)}
        run.facts.state.steps[:] = [step._replace(settings=settings) for step in run.facts.state.steps]
        return run

    reference = [with_rates(rank(0), 0.1, 0.2)]
    assert compared(with_rates(rank(CUT), 0.2, 0.1), reference=reference).ok
    assert compared(with_rates(rank(CUT), 0.2, 0.2), reference=reference).symptom == "schedule"


def test_the_curves_start_at_the_cut():
    rate, norm = compared(rank(CUT, rate=times(2))).curves
    assert (rate.cut, rate.reference[CUT], rate.resumed[0], norm.resumed[0]) == (CUT, (5, 0.2), (5, 0.4), (4, 1.0))


def with_part(run, kind, value, start=0):
    """`value` is a function of the position."""
    for position, snapshot in run.facts.state.snapshots.items():
        snapshot.parts["extra"] = Part(kind, "`extra` (train.py:7)", {"value": sketch(value(start + position))})
    return run


@pytest.mark.parametrize(
    ("kind", "in_the_reference", "in_the_restart", "symptom"),
    [
        ("module", float, float, None),
        ("module", float, lambda at: at - 4.0, "weights"),
        ("module", lambda at: 1.0, lambda at: 2.0, None),  # it never changes, so it is no training state
        ("module", float, lambda at: at + (1 if at < 9 else 0.09), None),  # a scratch copy
        ("module", float, lambda at: at + (1 if at < 9 else 0.11), "weights"),
        ("module", float, lambda at: at + (0.2 ** (at - CUT) if at < 12 else 0), "weights"),  # its loss fades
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
    of_rank_1 = rank(0, weights=lambda at, right: weights(at, right + CUT) - CUT)
    reference = [with_part(rank(0), "module", float), with_part(of_rank_1, "module", lambda at: -at)]
    restart = [with_part(run, "module", float, CUT) for run in (rank(CUT), rank(CUT, weights=weights))]
    result = compared(*restart, reference=reference)
    assert (result.symptom, "`extra`" in result.headline) == (symptom, bool(symptom))


def with_save(run, path, position, value, *, size=1, shape=(4, 4), is_like_a_parameter=True):
    tensor = SavedTensor(sketch(value, size), shape, is_like_a_parameter)
    run.facts.state.saves.append(SavedFile(f"out/{path}", position, {"shadow[0]": tensor}))
    return run


def test_saves_are_paired_by_step_and_keys():
    reference = [with_save(rank(0), "noon.pt", 8, 1.0)]
    assert compared(with_save(rank(CUT), "later.pt", 4, 1.0), reference=reference).ok
    assert compared(with_save(rank(CUT), "noon.pt", 3, 2.0), reference=reference).ok
    other = with_save(rank(CUT), "later.pt", 4, 2.0)
    assert "later.pt has other values in `shadow[0]`" in compared(other, reference=reference).headline
    assert all(compared(other, reference=reference, ignore=[name]).ok for name in ("shadow", "later.pt"))


@pytest.mark.parametrize(("was_stopped_early", "named"), [(False, ("last.pt",)), (True, ())])
def test_a_file_that_is_unreadable_only_after_a_restart_is_named_unless_we_stopped_that(was_stopped_early, named):
    restart = rank(CUT)
    restart.facts.state.saves.append(SavedFile("out/last.pt", 4, {}, error="EOFError"))
    restart.facts.script.was_stopped_early = was_stopped_early
    runs = [History([with_save(rank(0), "last.pt", 8, 1.0)]), History([restart])]
    assert tuple(saves.unreadable(runs, ignore=())) == named
    assert saves.unreadable(runs, ignore=["last.pt"]) == {}


def test_files_with_the_same_keys_are_told_apart_by_name():
    def saving(run, position, first, second):
        return with_save(with_save(run, "ema_0.pt", position, first), "ema_1.pt", position, second)

    reference = [saving(rank(0), 8, 1.0, 2.0)]
    assert compared(saving(rank(CUT), 4, 1.0, 2.0), reference=reference).ok
    assert "ema_0.pt has other values" in compared(saving(rank(CUT), 4, 2.0, 2.0), reference=reference).headline


@pytest.mark.parametrize(
    ("saved", "gap", "symptom"),
    [(24.0, 1e-3, None), (24.0, 1.2e-3, "saved"), (17.0, 2e-3, "saved"), (16.0, 2e-3, None), (16.0, 0.02, "saved")],
)
def test_with_noise_an_average_follows_the_weights_and_other_tensors_the_gradients(saved, gap, symptom):
    """The last weight is 25, and has drifted by 1.1e-5. The gradients are off by 9e-5."""
    restart = rank(CUT, gradient=times(1 + 9e-5), update=times(1 + 1e-6))
    reference = [with_save(rank(0), "last.pt", 16, saved)]
    assert compared(with_save(restart, "last.pt", 12, saved + gap), reference=reference).symptom == symptom


@pytest.mark.parametrize("looks", [{"is_like_a_parameter": False}, {"shape": (4,)}])
def test_a_saved_tensor_that_may_be_a_log_is_a_warning(looks):
    reference = [with_save(rank(0), "last.pt", 8, 1.0, **looks)]
    result = compared(with_save(rank(CUT), "last.pt", 4, 2.0, **looks), reference=reference)
    assert (result.ok, len(result.notes)) == (True, 1)


def test_a_file_of_weights_that_the_reference_left_alone():
    reference = [with_save(rank(0), "best.pt", 2, 1.0)]
    assert compared(with_save(rank(CUT), "best.pt", 2, 2.0), reference=reference).symptom == "saved"
    assert compared(with_save(rank(CUT), "best.pt", 2, 1.0), reference=reference).ok


@pytest.mark.parametrize(("moments", "symptom"), [([3.0], None), ([4.0], "optimizer"), ([], "optimizer")])
def test_on_another_layout_a_buffer_may_come_from_any_rank(moments, symptom):
    def holding(position, moments):
        whole = [("w", "", sketch(1.0)), *(("w", "exp_avg", sketch(moment)) for moment in moments)]
        return stream([BATCHES], state=TrainingState({position: Snapshot(position, [], whole=whole)}))

    reference = History([holding(CUT, []), holding(CUT, [3.0])])
    difference, _ = loaded.on_another_layout(reference, CUT, History([holding(0, moments)]))
    assert (difference and difference.symptom) == symptom


@pytest.mark.parametrize(("name", "is_reported"), [("noisy.weight", False), ("other.weight", True)])
def test_an_update_is_not_judged_if_the_noise_was_measured_without_its_parameter(name, is_reported):
    error = training.BatchError(0, has_equal_weights=True, has_equal_gradients=False, gradients=0.1)
    twins = training.Errors([error], erratic={(0, 0, "noisy.weight")})
    restart = training.Errors([replace(error, update=0.2, worst_update=(0, name))])
    assert (training.first_difference([], restart, 1e-4, twins) is not None) == is_reported
