"""`torn` and `preempt` on scripts, beyond the rows of the tables in tests/corpus."""

import signal

import pytest
from marks import slow

import pytest_dataorder as dataorder


@pytest.fixture
def preempt(loop):
    return lambda switches, **options: loop(switches, checks="preempt", **options)["preempt"]


@pytest.mark.parametrize(
    ("switches", "options", "said"),
    [
        ("", {}, "the job died (rank 0 was killed by SIGTERM). It lost 1 step"),
        slow("--save-every 100", {}, "the job died (rank 0 was killed by SIGTERM). It lost 12 steps"),
        ("deaf", {}, "the job ignored it and trained on. A kill then would lose 1 step"),
        ("graceful", {"signal": "usr1"}, "the job died (rank 0 was killed by SIGUSR1)"),
        slow("graceful --workers {workers}", {"workers": 2}, "is killed by signal"),
    ],
)
def test_no_checkpoint_is_a_note(preempt, switches, options, said):
    result = preempt(switches, **options)
    assert result.status == "passed"
    assert said in result.notes[0]


@pytest.mark.parametrize("ranks", [slow(1), 2])
def test_saving_on_the_signal_and_its_broken_twin(preempt, ranks):
    sound = preempt("graceful --save-every 100" + " agrees" * (ranks > 1), ranks=ranks, signal=signal.SIGTERM)
    assert (sound.status, sound.notes) == ("passed", ())
    assert "the job saved and exited. It lost 0 steps" in sound.headline
    broken = preempt("hasty --save-every 100", ranks=ranks)
    assert (broken.symptom, "the job saved and exited" in broken.headline) == ("skipped", True)


def test_ranks_that_do_not_agree_on_the_signal(preempt):
    result = preempt("graceful --save-every 100", ranks=2)
    assert (result.status, "a step before the others" in result.headline) == ("failed", True)


@pytest.mark.slow
def test_a_handler_that_never_saves(preempt):
    assert "although it has a handler for it" in preempt("deaf").notes[0]
    assert "has no handler for it" in preempt("").notes[0]


def test_saving_on_the_signal_and_training_on(preempt):
    result = preempt("undeterred --save-every 100")
    assert ("saved and trained on. A kill then would lose 0 steps" in result.headline, result.notes) == (True, ())


def test_a_signal_that_does_not_exist():
    with pytest.raises(dataorder.UsageError, match="signal takes a signal"):
        dataorder.run(dataorder.Script("train.py {dir}"), checks="preempt", signal="SIGNOPE")


def test_a_checkpoint_that_is_overwritten_in_place(loop):
    result = loop("in-place", "--load {dir}/last", checks="torn")["torn"]
    assert result.symptom == "repeated"
    assert "written: last/weights0.pt\n  still the old one: last/place0.json" in result.message


def test_safetensors_files_are_cut_short_if_it_writes_them_in_place(loop):
    """`tox -e old-accelerate` has a release that does."""
    release = tuple(map(int, pytest.importorskip("safetensors").__version__.split(".")[:2]))
    result = loop("in-place safetensors", "--load {dir}/last", checks="progress")["progress"]
    assert result.symptom == ("destroyed" if release < (0, 8) else None), result.message


def test_a_kill_before_safetensors_writes(loop):
    result = loop("in-place safetensors", "--load {dir}/last", checks="torn")["torn"]
    assert (result.symptom, "still the old one: last/weights.safetensors" in result.message) == ("skipped", True)
    twin = loop("safetensors", checks="torn")["torn"]
    assert (twin.status, ["cannot start from" in note for note in twin.notes]) == ("passed", [True])


@pytest.mark.parametrize("switches", ["", "background"])
@pytest.mark.slow
def test_a_distributed_checkpoint_is_marked_complete(script, switches):
    sound = script(f"sharded.py {{dir}} {switches}", ranks=2, checks=["torn", "state"], max_states=8)
    assert [(result.status, result.notes) for result in sound.values()] == [("passed", ())] * 2
    careless = script(f"sharded.py {{dir}} {switches} takes-any-folder", ranks=2, checks="torn", max_states=4)["torn"]
    assert "cannot start from" in careless.notes[0]
