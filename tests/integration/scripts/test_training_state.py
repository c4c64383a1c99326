"""What `state` says of a script, beyond the rows of state.json."""

import pytest
from marks import slow
from script_tables import CASES
from verdicts import not_passed

import pytest_dataorder as dataorder

ASKED = ["default", "state"]
ANY_RNG = {"order": True, "values": True}


@pytest.fixture
def state(script):
    return lambda switches, checks="state", **more: script(f"keeps_state.py {{dir}} {switches}", checks=checks, **more)[
        "state"
    ]


@pytest.mark.parametrize("checks", ["default", "state"])
@pytest.mark.parametrize("switches", ["dropout", "dropout noisy"])
def test_a_scratch_copy_and_a_linked_folder_raise_no_alarm(state, switches, checks):
    result = state(switches, checks)
    assert (result.status, result.notes, result.evidence.tensors) == ("passed", (), 3 * 16)


@pytest.mark.parametrize(
    ("switch", "said"),
    [("peeks", "moved by iter(DataLoader) at keeps_state.py:"), ("reseeds", "moved by seeding it at keeps_state.py:")],
)
def test_the_line_that_moves_a_restored_rng_is_named(state, switch, said):
    asked = state(f"dropout {switch}")
    assert (asked.symptom, asked.harmless, said in asked.message) == ("gradients", True, True), asked.message
    (warning,) = state(f"dropout {switch}", "default").notes
    assert said in warning
    assert state(f"dropout {switch}", allow={"values": True}).status == "passed"


def test_an_rng_that_the_step_does_not_use_may_differ(state):
    result = state("peeks")
    assert (result.status, result.notes) == ("passed", ())


@pytest.mark.parametrize("noise", ["", "noisy"])
def test_layers_that_no_longer_train_fail_whatever_is_allowed(state, noise):
    result = state(f"dropout augments reseeds freezes {noise}", allow=ANY_RNG)
    assert (result.symptom, result.harmless) == ("gradients", False)
    assert "no gradient reaches `0.bias` and `0.weight`" in result.message


def test_unasked_that_is_a_warning(state):
    result = state("freezes", "default")
    assert (result.status, [warning.kind() for warning in result.warnings]) == ("passed", ["state-lost"])


@pytest.mark.parametrize(("switches", "ranks"), [("", 1), ("augments dropout reseeds workers", 2), slow("noisy", 3)])
def test_a_best_model_that_a_worse_one_overwrites(script, switches, ranks):
    options = {"ranks": ranks, "checks": ["sweep", "state"], "allow": ANY_RNG}
    assert not_passed(script(f"keeps_state.py {{dir}} {switches}", **options)) == {}
    broken = script(f"keeps_state.py {{dir}} {switches} loses-best", **options)
    assert not_passed(broken) == {"state": "saved"}
    assert "best.pt is overwritten" in broken["state"].headline


def test_noise_that_drowns_the_comparison_is_a_warning(state):
    result = state("very-noisy")
    assert (result.status, [warning.kind() for warning in result.warnings]) == ("passed", ["noise-drowns-training"])


def test_a_saved_file_that_cannot_be_read_is_a_warning(state):
    (warning,) = state("own-format").notes
    assert "We cannot read epoch-2/extra.blob and epoch-3/extra.blob (ValueError: the format is unknown)" in warning
    assert state("own-format", ignore="extra.blob").notes == ()


@pytest.mark.parametrize(("switch", "verdict"), [("", {}), ("loses-moments-elsewhere", {"elastic": "optimizer"})])
def test_shards_are_compared_whole_on_another_number_of_ranks(script, switch, verdict):
    found = script(f"sharded.py {{dir}} by-epoch {switch}", ranks=2, resume_ranks=1, checks=["state", "elastic"])
    assert not_passed(found) == verdict
    assert verdict or found["elastic"].evidence.tensors


def test_an_unfinished_checkpoint_that_the_command_names_is_a_warning(script):
    options = {"ranks": 2, "checks": "progress", "max_states": 3}
    assert script("sharded.py {dir} takes-any-folder", **options)["progress"].symptom == "stuck"
    named = script("sharded.py {dir}", "from={latest:step-*}", **options)["progress"]
    assert named.status == "passed"
    assert "resume-names-unfinished-checkpoint" in [warning.kind() for warning in named.warnings]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "symptom"), [("", None), ("--fault no-ema", "saved")])
def test_tensors_are_compared_past_the_first_500_batches(results, fault, symptom):
    """The last restart is followed by one more save, which comes before a lost average has faded."""
    command = f"'{CASES / 'evidence.py'}' {{dir}} --steps 570 --every 30 --jitter {fault}"
    result = results(dataorder.Script(command), checks="state")["state"]
    assert (result.symptom, result.evidence.tensors > 0) == (symptom, True), result.message
