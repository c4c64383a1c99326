"""Causes that experiments on a script show."""

import pytest
from marks import slow
from verdicts import PROGRAMS, not_passed

import pytest_dataorder as dataorder


@pytest.fixture
def no_diagnosis():
    """Takes the place of the fixture in conftest.py."""


def test_draws_that_a_step_mixes_in_are_other_values(loop):
    result = loop("diffusion", checks="sweep")["sweep"]
    assert result.symptom == "values"
    assert (result.harmless, 'allow={"values": True}' in result.message) == (True, True)
    assert "global RNG of torch" in result.causes[0]
    assert not_passed(loop("diffusion", allow={"values": True}, ranks=2)) == {}
    assert loop("diffusion one-ahead", allow={"values": True}, checks="sweep")["sweep"].symptom == "skipped"


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("global", "the RandomSampler always gives the same permutation"),
        slow("generator", "not the state of the shuffle's generator"),
        slow("numpy", "numpy.random.shuffle at loops.py:"),
    ],
)
def test_a_permutation_that_is_not_saved_is_named(loop, order, cause):
    causes = loop(f"--order {order}", checks="sweep")["sweep"].causes
    assert cause in causes[0]
    assert any("global RNG of" in each for each in causes) == (order != "generator")


@pytest.mark.slow
def test_the_fix_that_this_cause_names_passes(loop):
    assert not_passed(loop("--order generator reseeds")) == {}


@pytest.mark.slow
def test_a_missing_set_epoch_is_named_behind_a_shell_too(results):
    script = dataorder.Script(["sh", "-c", 'python "$@"', "sh", PROGRAMS / "loops.py", "--out={dir}", "no-set-epoch"])
    assert "set_epoch reaches loader.sampler" in results(script, checks="variety")["variety"].causes[0]


def test_a_missing_set_epoch_is_named(loop):
    result = loop("no-set-epoch", checks="variety")["variety"]
    assert result.symptom == "same-every-epoch"
    assert "set_epoch reaches loader.sampler" in result.causes[0]


def test_a_loader_whose_state_was_not_loaded_is_named(script):
    assert not_passed(script("stateful_loader.py {dir}", checks="sweep")) == {}
    message = script("stateful_loader.py {dir} forgets", checks="sweep")["sweep"].message
    assert "built at stateful_loader.py:13" in message
    assert "never called the loader's load_state_dict" in message
