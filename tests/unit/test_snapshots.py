"""Copies of a script's folder, on a real file system."""

import os
import shutil

import pytest

from pytest_dataorder.disk import snapshots
from pytest_dataorder.disk.folder_watch import FolderWatch
from pytest_dataorder.disk.journal import RunFolder
from pytest_dataorder.records.files import Files
from pytest_dataorder.records.training import Write


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "output").mkdir()
    return RunFolder(tmp_path)


def contents(root):
    return {
        str(path.relative_to(root)): (
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            path.lstat().st_mtime_ns,
        )
        for path in root.rglob("*")
    }


def test_each_copy_comes_back_as_it_stood_and_shares_what_did_not_change(folder):
    watch, states, out = FolderWatch(folder.home), [], folder.output
    for step in range(1, 5):
        (out / f"step-{step}").mkdir()
        (out / f"step-{step}/weights").write_bytes(bytes(step))
        (out / "place").write_text(str(step))  # the same size, and perhaps within one tick of the clock
        (out / "latest").unlink(missing_ok=True)
        (out / "latest").symlink_to(out / f"step-{step}")
        shutil.rmtree(out / f"step-{step - 2}", ignore_errors=True)
        assert watch.copy(step, folder.checkpoint(step))
        states.append(contents(out))
    assert (folder.checkpoint(1) / "output/step-1/weights").samefile(folder.checkpoint(2) / "output/step-1/weights")

    placed = {}
    for step in (2, 1, 3, 4, 4):
        snapshots.restore(folder.checkpoint(step), folder.home, placed)
        placed = snapshots.listing_of(folder.checkpoint(step))
        assert contents(out) == states[step - 1]
        assert max(out.glob("step-*"), key=os.path.getctime).name == f"step-{step}"
        (out / f"step-{step}/weights").write_bytes(b"x" * step)  # as a restart might
        (out / "later").mkdir()


def test_a_log_is_told_from_a_checkpoint_that_grows(folder):
    watch = FolderWatch(folder.home)
    for step in range(1, 7):
        with open(folder.output / "log", "a") as log:
            log.write("a line\n")
        if step % 2 == 0:
            (folder.output / "last").write_bytes(bytes([step, 0]) * step)
        watch.look(step)
    assert Files(watch.writes).changes(7) == [2, 4, 6]
    assert Files(watch.writes).at(5) == {"output/last": Write(4, "output/last", 8, binary=True)}
