"""Whatever a job does to files, it sees what it would see without us, and the user's stay as they are."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from folders import contents
from marks import slow

from pytest_dataorder.rank.containment import children
from pytest_dataorder.rank.containment.bounds import Bounds

OPERATIONS = Path(__file__).parent / "programs/operations.py"


def fill(top, seed):
    rng = random.Random(seed)

    def grow(folder, depth):
        folder.mkdir(parents=True)
        for name in "abcd":
            kind = rng.choice(["file", "file", "folder", "folder", "link", "nothing"])
            if kind == "folder" and depth:
                grow(folder / name, depth - 1)
            elif kind == "link":
                (folder / name).symlink_to(rng.choice([rng.choice("abcd"), top / "mine" / rng.choice("abcd")]))
            elif kind != "nothing":
                (folder / name).write_text(f"the user's {rng.random()}")

    shutil.rmtree(top, ignore_errors=True)
    for name in ("mine", "more", "out"):
        grow(top / name, 2)


def seen(top, seed, **variables):
    command = [sys.executable, OPERATIONS, str(seed), "150"]
    return subprocess.check_output(command, cwd=top, env=os.environ | variables, text=True).splitlines()


@pytest.mark.parametrize("seed", [*range(20), *map(slow, range(20, 500))])
def test_random_operations(tmp_path, seed):
    top, run = tmp_path / "project", tmp_path / "run"
    run.mkdir()
    bounds = Bounds(str(run / "diverted"), str(run), str(run), [str(run), str(top / "out"), "/dev"])

    def users():
        return contents(top / "mine"), contents(top / "more")

    fill(top, seed)
    before = users()
    expected = seen(top, seed)
    assert users() != before

    fill(top, seed)
    before = users()
    got = seen(top, seed, **children.variables(bounds, os.environ))
    assert users() == before
    assert got == expected


def test_modules_that_were_imported_before_it(tmp_path):
    """As a .pth file has Python do."""
    source = """
import pathlib, tarfile, tempfile
from pytest_dataorder.rank.containment.force import contain_a_child
contain_a_child()
tarfile.open("archive", "w").close()
tempfile.NamedTemporaryFile(dir=".").close()
assert [path.name for path in pathlib.Path().glob("*")] == ["archive"]
"""
    (top := tmp_path / "project").mkdir()
    (run := tmp_path / "run").mkdir()
    bounds = json.dumps(Bounds(str(run / "diverted"), str(run), str(run), [str(run), "/dev"]))
    subprocess.run([sys.executable, "-c", source], cwd=top, env=os.environ | {children.VARIABLE: bounds}, check=True)
    assert contents(top) == {}
