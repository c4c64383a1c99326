"""Each reproducer of a library's bug still shows it, without the plugin."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from page import recorded, release

BUGS = Path(__file__).parents[3] / "docs/examples/bugs"
_START = """
import os, runpy, sys, types
sys.modules["streaming.vision"] = types.ModuleType("vision")  # see catalog/of_streaming.py
if "RANK" in os.environ:  # a store in a file, since torchrun's listens on every interface
    import torch.distributed as dist
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(os.environ["RANK"]), world_size=2)
runpy.run_path(sys.argv[1], run_name="__main__")
"""


@pytest.fixture
def environment():
    """Some of the libraries leave sockets and locks in TMPDIR, and `tmp_path` is too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield os.environ | {"TMPDIR": folder}


@pytest.mark.slow
def test_reproducers(stack, tmp_path, environment):
    scripts = sorted(BUGS.glob(f"{stack}_*.py"))
    if not scripts or release(stack) != list(recorded(stack))[-1]:
        pytest.skip("there is none for this release")
    for script in scripts:
        (folder := tmp_path / script.stem).mkdir()
        shared = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
        ranks = [{"RANK": rank, "LOCAL_RANK": rank, **shared} for rank in "01"]
        processes = [
            subprocess.Popen(
                [sys.executable, "-c", _START, script],
                cwd=folder,
                env=environment | own,
                stderr=subprocess.PIPE,
                text=True,
            )
            for own in (ranks if "Needs 2 ranks" in script.read_text() else [{}])
        ]
        said, *_ = [process.communicate(timeout=300)[1] for process in processes]
        assert f'"{script}", line {len(script.read_text().splitlines())}, in' in said, said
        assert "AssertionError" in said, said
