"""Starts light.py on two ranks of its own: `launches.py fork|popen FOLDER [SWITCH ...]`."""

import multiprocessing
import os
import runpy
import subprocess
import sys
from pathlib import Path

how, script = sys.argv.pop(1), str(Path(__file__).with_name("light.py"))


def variables(rank):
    return {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}


def train(rank):
    os.environ.update(variables(rank))
    runpy.run_path(script)


if how == "fork":
    import torch  # noqa: F401

    ranks = [multiprocessing.get_context("fork").Process(target=train, args=(rank,)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
else:  # as Lightning does it
    other = subprocess.Popen([sys.executable, script, *sys.argv[1:]], env=os.environ | variables(1))
    train(0)
    other.wait()
