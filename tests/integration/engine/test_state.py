import pytest
import torch
from loaders import Loader
from marks import slow
from training import Training, training

SOUND = [((), 4), (("sharded",), 4), (("autocast",), 4)]


@pytest.fixture
def state(results):
    return lambda *switches, ranks=1, **more: results(training(*switches, **more), checks="state", ranks=ranks)["state"]


@pytest.mark.parametrize(
    ("switches", "ranks"),
    [((), 1), (("accumulates",), 2), (("sharded",), 2), slow(("autocast",), 4)],
    ids=["plain", "accumulation", "fsdp2", "autocast"],
)
def test_a_whole_resume_passes(state, switches, ranks):
    assert state(*switches, ranks=ranks).status == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(("switches", "ranks"), SOUND)
@pytest.mark.parametrize("seed", range(20))
def test_rounding_is_no_alarm(faults, switches, ranks, seed):
    assert faults(training(*switches), checks="state", ranks=ranks, seed=seed, epochs=8) == {}


class Averaging(Training):
    def __init__(self, *args):
        super().__init__(*args)
        self.shadow = [weight.detach().clone() for weight in self.bare.parameters()]

    def step(self):
        super().step()
        for average, weight in zip(self.shadow, self.bare.parameters(), strict=True):
            average.lerp_(weight.detach(), 0.1)

    def save(self, folder):
        torch.save({"shadow": self.shadow}, folder / f"shadow{self.job.rank}.pt")
        super().save(folder)

    def load(self, folder):
        super().load(folder)
        if not self.on("shadow-lost"):
            self.shadow = torch.load(folder / f"shadow{self.job.rank}.pt")["shadow"]


def test_a_bias_that_only_rounding_moves_is_no_alarm_and_hides_no_lost_average(results):
    assert results(lambda job: Averaging(job).run(), checks="state", ranks=4)["state"].status == "passed"
    lost = results(lambda job: Averaging(job, "shadow-lost").run(), checks="state", ranks=4)["state"]
    assert (lost.symptom, "`shadow[2]`" in lost.headline) == ("saved", True), lost.headline


@pytest.mark.parametrize(
    ("switches", "symptom", "said"),
    [
        slow(["head-lost"], "weights", "a value of `5.weight` is"),
        (["frozen-lost"], "weights", "a value of `0.weight` is"),
        (["buffers-lost"], "weights", "a value of `2.running_mean` is 0, and was"),
        (
            ["scheduler-lost"],
            "schedule",
            "is 0, and was 7. So 1 scheduler step later the learning rate is 0.005 and not 0.00111",
        ),
        (["momentum-lost"], "optimizer", "`momentum_buffer` of SGD (optimizer 1) for `5.weight` is missing"),
        slow(["generator-lost"], "gradients", "the gradient of"),
        (["accumulates", "saves-anytime"], "gradients", "the gradient of"),
    ],
)
def test_the_first_difference_is_named(state, switches, symptom, said):
    result = state(*switches)
    assert (result.symptom, said in result.headline) == (symptom, True), result.headline


@pytest.mark.parametrize("switches", [(), slow(("sharded",)), slow(("autocast",))])
def test_a_lost_optimizer_shows_at_a_tiny_learning_rate(state, switches):
    result = state("optimizer-lost", *switches, ranks=4, lr=1e-6)
    assert (result.symptom, "`exp_avg` of AdamW" in result.headline) == ("optimizer", True)


def test_unasked_it_is_a_note(results):
    def notes(*switches, **options):
        found = results(training(*switches), **options)
        assert all(result.ok for result in found.values())
        return {note for result in found.values() for note in result.notes}

    (note,) = notes("scheduler-lost")
    assert "the learning rate of group 0" in note
    assert notes() == notes("scheduler-lost", skip="state") == set()


def test_wrong_data_hides_no_lost_state(results):
    found = results(training("one-behind"), checks=["default", "state"])
    assert (found["mid-epoch-n"].status, found["state"].status) == ("failed", "passed")
    assert [warning.kind() for warning in found["state"].warnings] == ["state-compared-only-as-loaded"]
    assert results(training("one-behind", "momentum-lost"), checks="state")["state"].symptom == "optimizer"


def test_all_skips_what_does_not_apply(results):
    found = results(Loader, checks="all", ranks=2)
    skipped = {name for name, result in found.items() if result.status != "passed"}
    assert skipped == {"state", "torn", "preempt", "progress"}
    assert {"sweep", "at-once"} <= found.keys()
    assert all(result.ok for result in found.values())
