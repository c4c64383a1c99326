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

from pytest_dataorder.sandbox import children
from pytest_dataorder.sandbox.bounds import Bounds

PROGRAMS = Path(__file__).parent / "programs"
OPERATIONS = PROGRAMS / "operations.py"


def fill(top, out, seed):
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
    shutil.rmtree(out, ignore_errors=True)
    for folder in (top / "mine", top / "more", out):
        grow(folder, 2)
    if not (top / "out").exists():
        (top / "out").symlink_to(out)


def seen(top, seed, *launcher, **variables):
    command = [*launcher, sys.executable, OPERATIONS, str(seed), "150"]
    return subprocess.check_output(command, cwd=top, env=os.environ | variables, text=True).splitlines()


@pytest.mark.parametrize("layers", ["python", "overlay", "shared"])
@pytest.mark.parametrize("seed", [*range(12), *map(slow, range(12, 300))])
def test_random_operations(tmp_path, seed, layers):
    if (seed, layers) == (190, "overlay"):
        pytest.xfail("a move across an overlay's edge is a copy, which parts the file from its hard links")
    top, run = tmp_path / "project", tmp_path / "run"
    run.mkdir()
    out = run / "out" if layers == "overlay" else top / "out"  # as {dir} does, it has to share the run's mount
    free = [str(run), str(out), "/dev"]
    bounds = Bounds(str(run / "diverted"), str(run), str(run), free, shared=str(run / "shared"))

    def users():
        return contents(top / "mine"), contents(top / "more")

    fill(top, out, seed)
    before = users()
    expected = seen(top, seed)
    assert users() != before

    fill(top, out, seed)
    if layers == "shared":  # a part of what the job sees is the data of an earlier run
        for path in [*top.glob("mine/[ab]"), *(path for path in top.glob("more/*/c") if not path.parent.is_symlink())]:
            os.makedirs(f"{bounds.shared}{path.parent}", exist_ok=True)
            path.rename(f"{bounds.shared}{path}")
    before = users(), contents(run / "shared")
    if layers == "overlay":
        got = seen(top, seed, sys.executable, PROGRAMS / "on_an_overlay.py", json.dumps(bounds))
    else:
        got = seen(top, seed, **children.variables(bounds, os.environ))
    assert (users(), contents(run / "shared")) == before
    assert got == expected


def test_modules_that_were_imported_before_it(tmp_path):
    """As a .pth file has Python do."""
    source = """
import pathlib, tarfile, tempfile
from pytest_dataorder.sandbox.python_patches import sandbox_a_child
sandbox_a_child()
tarfile.open("archive", "w").close()
tempfile.NamedTemporaryFile(dir=".").close()
assert [path.name for path in pathlib.Path().glob("*")] == ["archive"]
"""
    (top := tmp_path / "project").mkdir()
    (run := tmp_path / "run").mkdir()
    bounds = json.dumps(Bounds(str(run / "diverted"), str(run), str(run), [str(run), "/dev"]))
    subprocess.run([sys.executable, "-c", source], cwd=top, env=os.environ | {children.VARIABLE: bounds}, check=True)
    assert contents(top) == {}
