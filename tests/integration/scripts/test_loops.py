"""Each way of writing a loop, sound and with a fault."""

import pytest
from marks import slow
from verdicts import not_passed, notes

from pytest_dataorder.records.warnings import WarmUpLeftOut

ONE_AHEAD = {"sweep": "skipped"}  # the symptom, not the status


@pytest.mark.parametrize(
    ("switches", "ranks", "fault", "verdict"),
    [
        ("--order by-hand", 2, "seed-per-rank", {"partition": "overlap"}),
        slow("--order by-hand no-ddp", 2, "rank-1-ahead", ONE_AHEAD),
        slow("gan", 2, "seed-per-rank", {"partition": "overlap"}),
        slow("gan --order by-hand", 2, "one-ahead", ONE_AHEAD),
        slow("frozen", 1, "one-ahead", ONE_AHEAD),
        slow("frozen pictures --save-every 5", 1, "one-ahead", ONE_AHEAD),
        ("bfloat16 counts-flops", 1, "one-ahead", ONE_AHEAD),
        slow("background", 2, "one-ahead", ONE_AHEAD),
        slow("unseeded-model", 1, "forgets-weights", {"sweep": "not-resumed"}),
        slow("compiled", 1, "forgets-weights", {"sweep": "not-resumed"}),
        slow("warms-up-once", 1, "one-ahead", ONE_AHEAD),
        slow("adversarial", 1, "forgets-weights", {"sweep": "not-resumed"}),
        ("exits-hard", 1, "counts-from-restart", {"twice": "repeated"}),
    ],
)
def test_a_sound_loop_and_its_broken_twin(loop, switches, ranks, fault, verdict):
    sound = loop(switches, ranks=ranks, skip=["state"] * ("bfloat16" in switches))  # rounded weights get a note
    assert (not_passed(sound), notes(sound)) == ({}, set())
    broken = loop(f"{switches} {fault}", ranks=ranks, checks=list(verdict))
    assert {name: (result.status, result.symptom) for name, result in broken.items()} == {
        name: ("failed", symptom) for name, symptom in verdict.items()
    }


@pytest.mark.parametrize(
    ("switches", "ranks", "fault", "symptom"),
    [
        slow("warms-up-first with-steps", 2, "forgets-weights", "not-resumed"),
        slow("warms-up-first --order by-hand", 2, "one-ahead", "skipped"),
        ("warms-up-last with-steps", 1, "one-ahead", "skipped"),
    ],
)
def test_a_warm_up_at_every_start_is_left_out(loop, switches, ranks, fault, symptom):
    sound = loop(switches, ranks=ranks, checks=["default", "state"])
    assert not_passed(sound) == {}
    assert notes(sound) == {WarmUpLeftOut(2).text}
    assert not_passed(loop(f"{switches} {fault}", ranks=ranks, checks="sweep")) == {"sweep": symptom}


def test_logs_and_pictures_are_no_checkpoints(loop):
    assert loop("pictures --save-every 5", checks="sweep")["sweep"].headline == "4 checkpoints"


@pytest.mark.slow
def test_checkpoints_are_spread_out_past_the_budget(loop):
    result = loop("--save-every 1 --epochs 4", checks="sweep")["sweep"]
    assert result.headline == "24 checkpoints (sampled from 31 states of its folder)"


@pytest.mark.slow
def test_the_budget_holds_beside_other_checks(loop):
    found = loop(checks=["sweep", "twice"], max_cuts=3)
    assert (not_passed(found), found["sweep"].headline[:13]) == ({}, "3 checkpoints")


@pytest.mark.slow
def test_one_that_is_overwritten_in_place(loop):
    assert loop("in-place --save-every 1", "--load {dir}/last", checks="sweep")["sweep"].headline == "23 checkpoints"


def test_a_script_that_picks_its_checkpoint_by_ctime(loop):
    assert loop("finds-its-own", "", checks="sweep")["sweep"].headline == "7 checkpoints"


@pytest.mark.slow
def test_a_script_that_saves_into_its_working_folder(script):
    assert not_passed(script("loops.py finds-its-own", cwd="{dir}")) == {}


@pytest.mark.slow
def test_still_weights_and_a_late_save_cannot_be_placed(loop):
    result = loop("frozen background", checks="sweep")["sweep"]
    assert result.status == "inconclusive"
    assert "Its weights do not change" in result.headline


def test_ignore_takes_the_name_of_an_argument(loop):
    assert loop("gan one-ahead", ignore="input", checks="sweep")["sweep"].status == "failed"
    assert "A batch has `input`" in "".join(notes(loop(ignore="x", checks="repeat")))


def test_workers_that_draw_alike(loop):
    assert not_passed(loop("--workers {workers}", workers=2, checks="variety")) == {}
    assert not_passed(loop("--workers {workers} cloned-noise", workers=2, checks="variety")) == {
        "variety": "cloned-rng"
    }


@pytest.mark.parametrize("order", ["sampler", slow("by-hand")])
def test_a_restart_on_another_layout(loop, order):
    options = {"ranks": 2, "resume_ranks": 1, "checks": "elastic"}
    assert not_passed(loop(f"--order {order} --save-every 2 elastic rescales", **options)) == {}
    assert loop(f"--order {order} --save-every 2 elastic", **options)["elastic"].status == "failed"


@pytest.mark.slow
def test_known_covers_a_script(loop):
    assert loop("one-ahead", known={"sweep:skipped": "as planted"})["sweep"].status == "known"


def test_checks_that_choose_their_own_cut_do_not_apply(loop):
    found = loop(checks=["repeat", "last-batch"], epochs=5)
    assert found["last-batch"].status == "skipped"
    assert notes(found) == {"epochs= has no effect, since the command has no {epochs}"}


@pytest.mark.parametrize("how", [slow("lingers"), "hangs"])
def test_a_script_that_is_stuck_after_its_end_gets_its_verdict(loop, how):
    assert not_passed(loop(how, checks="repeat", ranks=2)) == {}


@pytest.mark.parametrize("gpu", [False, slow(True)])
def test_the_watch_breaks_nothing_that_torch_allows(script, gpu):
    result = script("odd_tensors.py {dir}", checks="repeat", gpu=gpu)["repeat"]
    assert result.status == "passed", result.message


def test_hidden_states_that_enter_a_head_in_chunks_are_no_data(script):
    assert not_passed(script("chunked.py {dir}", checks=["repeat", "sweep"])) == {}
    assert not_passed(script("chunked.py {dir} one-ahead", checks="sweep")) == {"sweep": "skipped"}
