"""What a restart costs under Lightning, with loader workers, and under transformers, on two ranks.

Correct scripts on five stacks raise no false alarm. The last tests confirm the findings without the plugin: each script
is killed and restarted.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile

import pytest
from marks import slow
from verdicts import PROGRAMS, not_passed

pytestmark = pytest.mark.usefixtures("no_diagnosis")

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


JOBS = {
    "transformers": ("costly_transformers.py {dir} seed={seed}", 1),
    "lightning": ("costly_lightning.py {dir} 0 seed={seed}", 1),
    "accelerate": ("with_accelerate.py {dir} augments dropout seed={seed}", 1),
    "ddp": ("sharded.py {dir} augments ddp seed={seed}", 4),
    "fsdp2": ("sharded.py {dir} augments seed={seed}", 2),
}


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("seed", range(10))
def test_no_alarm(script, job, seed):
    """Correct jobs with augmentation pass every check once other random numbers are allowed."""
    command, ranks = JOBS[job]
    found = script(command, ranks=ranks, seed=seed, checks="all", allow={"order": True, "values": True})
    is_stuck = job == "accelerate"  # `save_state` writes in place, and this script takes the last folder
    assert not_passed(found) == ({"progress": "stuck"} if is_stuck else {}), [
        result.message for result in found.values() if not result.ok
    ]
    assert [note for result in found.values() for note in result.notes if "The data is right" in note] == []


# Through a file, so that nothing listens beyond loopback.
AS_A_RANK = """
import os, runpy, sys, torch.distributed as dist
_, store, *sys.argv = sys.argv
if "RANK" in os.environ:
    dist.init_process_group("gloo", f"file://{store}", rank=int(os.environ["RANK"]), world_size=2)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def printed(program, *words, ranks):
    shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    places = [{"RANK": rank, "LOCAL_RANK": rank, **shared} for rank in "01"] if ranks == 2 else [{}]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-u", "-c", AS_A_RANK, f"{folder}/store", PROGRAMS / program, *words]
        environments = [os.environ | place | {"TMPDIR": folder} for place in places]
        processes = [subprocess.Popen(command, env=each, stdout=subprocess.PIPE, text=True) for each in environments]
        first, *_ = [process.communicate(timeout=300)[0] for process in processes]
    return first


@pytest.mark.slow
def test_real_kills_show_the_same_under_lightning(tmp_path):
    before = printed("costly_lightning.py", tmp_path / "killed", "2", "die", ranks=1)
    ema, shadow = re.search(r"epoch 3 with ema (.*), shadow (.*)", before).groups()
    found = {}
    for switch in ("sound", "no-ema", "no-shadow", "sorted-by-name"):
        after = printed(
            "costly_lightning.py", shutil.copytree(tmp_path / "killed", tmp_path / switch), "2", switch, ranks=1
        )
        step, *averages = re.search(r"starts at (\d+) with ema (.*), shadow (.*)", after).groups()
        found[switch] = int(step), averages[0] == ema, averages[1] == shadow
    assert found == {
        "sound": (12, True, True),
        "no-ema": (12, False, True),
        "no-shadow": (12, True, False),
        "sorted-by-name": (8, False, False),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("switch", "expected"), [("", (6, True)), ("no-ema", (6, False)), ("deletes-first", (0, False))]
)
def test_real_kills_show_the_same_under_transformers(tmp_path, switch, expected):
    ema = re.search(r"saves at 6 with (.*)", printed("costly_transformers.py", tmp_path, switch, "die", ranks=2))[1]
    after = printed("costly_transformers.py", tmp_path, switch, ranks=2)
    step, average = re.search(r"starts at (\d+) with (.*)", after).groups()
    assert (int(step), average == ema) == expected


@pytest.mark.parametrize(("switch", "status"), [slow("", "passed"), ("saves-live-tensors", "failed")])
def test_a_checkpoint_plugin_that_hands_live_tensors_to_a_thread_pool(script, switch, status):
    torn = script(f"costly_lightning.py {{dir}} 0 pool {switch}", checks="torn", allow=DRAWS)["torn"]
    assert (torn.status, "we delayed its background save" in torn.message) == (status, status == "failed"), torn.message


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["exact", "noisy"])
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("seed", range(5))
def test_no_alarm_from_state(script, job, noise, seed):
    command, ranks = JOBS[job]
    result = script(f"{command} {noise}", ranks=ranks, seed=seed, checks="state", allow={"order": True, "values": True})
    assert (result["state"].status, result["state"].notes) == ("passed", ()), result["state"].message
