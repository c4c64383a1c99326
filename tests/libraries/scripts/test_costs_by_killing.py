"""The findings of test_costs_on_libraries.py, without the plugin: each script dies, and is restarted."""

import os
import re
import shutil
import subprocess
import sys
import tempfile

import pytest
from verdicts import PROGRAMS

pytestmark = pytest.mark.slow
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


def test_lightning(tmp_path):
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


@pytest.mark.parametrize(
    ("switch", "expected"), [("", (6, True)), ("no-ema", (6, False)), ("deletes-first", (0, False))]
)
def test_transformers(tmp_path, switch, expected):
    ema = re.search(r"saves at 6 with (.*)", printed("costly_transformers.py", tmp_path, switch, "die", ranks=2))[1]
    after = printed("costly_transformers.py", tmp_path, switch, ranks=2)
    step, average = re.search(r"starts at (\d+) with (.*)", after).groups()
    assert (int(step), average == ema) == expected
