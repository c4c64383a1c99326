"""What a restart costs under Lightning, with loader workers, and under transformers, on two ranks."""

import pytest
from marks import slow
from verdicts import not_passed

LIGHTNING, TRANSFORMERS = "costly_lightning.py {dir} 2", "costly_transformers.py {dir}"
DRAWS = {"order": True, "values": True}


@pytest.mark.parametrize(
    ("command", "ranks", "check", "symptom", "said"),
    [
        slow(f"{LIGHTNING} no-ema", 1, "state", "weights", "is not restored: 4 of 4 tensors"),
        slow(f"{LIGHTNING} no-shadow", 1, "state", "saved", "shadow[0]"),
        slow(f"{LIGHTNING} sorted-by-name", 1, "progress", "stale", "loads step=8.ckpt although step=12.ckpt"),
        slow(f"{TRANSFORMERS} no-ema", 2, "state", "weights", "`ema` (costly_transformers.py:"),
        slow(f"{TRANSFORMERS} deletes-first", 2, "progress", "destroyed", "destroys checkpoint-6/"),
    ],
)
def test_a_loss_is_found_beside_other_draws(script, command, ranks, check, symptom, said):
    found = script(command, ranks=ranks, checks=["sweep", check], allow=DRAWS)
    assert not_passed(found) == {check: symptom}
    assert said in found[check].message


@pytest.mark.slow
@pytest.mark.parametrize(("command", "ranks"), [(LIGHTNING, 1), (TRANSFORMERS, 2)])
def test_the_sound_twins_pass_every_check(script, command, ranks):
    found = script(command, ranks=ranks, checks="all", allow=DRAWS)
    assert not_passed(found) == {}
    assert [found[check].status for check in ("state", "torn", "preempt", "progress")] == ["passed"] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "ranks", "keys"), [(LIGHTNING, 1, ("order", "values")), (TRANSFORMERS, 2, ("values",))]
)
def test_their_other_draws_are_harmless(script, command, ranks, keys):
    found = script(command, ranks=ranks, checks=["sweep", "variety"])["sweep"]
    assert (found.status, found.harmless, found.accepted_by) == ("failed", True, keys)


@pytest.mark.slow
def test_a_kill_before_one_ranks_generators_are_saved(script):
    command = "with_transformers.py --output_dir {dir} --save_steps 3 --per_device_train_batch_size 4 --use_cpu"
    found = script(command, "--resume_from_checkpoint {latest:checkpoint-*}", ranks=2, checks=["state", "torn"])
    assert not_passed(found) == {"torn": "gradients"}
    assert "rng_state_1.pth" in found["torn"].message
