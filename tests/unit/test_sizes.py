"""What keeps the cost of a large or a long job low: digests, linked files, glances at a folder, and small records."""

import os
import pickle
import time

import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_dataorder.disk import folder_watch, snapshots
from pytest_dataorder.disk.folder_watch import FolderWatch
from pytest_dataorder.disk.journal import RunFolder
from pytest_dataorder.rank.recording import saves
from pytest_dataorder.rank.recording.scripts.steps import StepLog
from pytest_dataorder.rank.recording.sketches import measured, sketch
from pytest_dataorder.records.files import Files
from pytest_dataorder.records.state import PackedSettings
from pytest_dataorder.records.training import StepRecord, Write

SIZE = 600_001  # values; their bytes are too many to be hashed whole
places = st.integers(0, SIZE - 1)


@settings(max_examples=25)
@given(places, places, st.sampled_from([torch.float32, torch.int16]))
def test_a_large_tensors_digest_sees_one_bit_and_a_swap(first, second, dtype):
    values = (torch.arange(SIZE) % 30_011).to(dtype)
    digest = sketch(values).digest
    shifted = torch.cat([values[:1], values])[1:]  # the same values at an odd address
    assert sketch(shifted).digest == digest
    shifted.view(torch.uint8)[first * values.element_size()] ^= 1
    assert sketch(shifted).digest != digest
    swapped = values.clone()
    swapped[[first, second]] = values[[second, first]]
    assert (sketch(swapped).digest == digest) == torch.equal(swapped, values)


def test_a_swap_within_one_column_of_the_digests_table_shows():
    values = torch.arange(SIZE)
    digest = sketch(values).digest
    values[[0, 1021]] = values[[1021, 0]]
    assert sketch(values).digest != digest


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("save", [torch.save, lambda state, path: dcp.save(state, checkpoint_id=path)])
def test_a_checkpoint_that_is_read_in_parts_gives_the_same_sketches(tmp_path, monkeypatch, save):
    monkeypatch.setattr(saves, "_BYTES_AT_ONCE", 10_000)
    weights = {f"layer{index}": torch.randn(40, 50) for index in range(7)}
    save({"model": weights, "step": 3}, tmp_path / "saved")
    (file,) = saves.read_saves(tmp_path, {"saved": 3}, shapes=())
    expected = {f"model.{name}": measured(value) for name, value in weights.items()}
    assert {key: tensor.sketch for key, tensor in file.tensors.items()} == expected


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "LARGE", 100)
    (tmp_path / "output").mkdir()
    return RunFolder(tmp_path)


LASTING = {"output/step-#"}


def two_snapshots(folder):
    watch = FolderWatch(folder.home, lasting=LASTING)
    for step in (1, 2):
        (folder.output / f"step-{step}").write_bytes(bytes([0, step]) * 50)
        (folder.output / "last").write_bytes(bytes([0, step]) * 50)
        assert watch.copy(step, folder.checkpoint(step))


def test_a_lasting_file_exists_once(folder):
    two_snapshots(folder)
    stored = {}
    for step in (1, 2):
        snapshots.complete(folder.checkpoint(step), folder.home, stored)
    snapshots.clear(folder.home)
    linked = snapshots.restore(folder.checkpoint(1), folder.home, {}, lasting=LASTING)
    assert {path.name: (path.read_bytes()[1], path.stat().st_nlink) for path in folder.output.iterdir()} == {
        "step-1": (1, 3),
        "last": (1, 1),
    }
    (folder.output / "last").write_bytes(b"other")
    snapshots.check_the_links(folder.checkpoint(1), linked)
    (folder.output / "step-1").write_bytes(bytes(100))
    with pytest.raises(snapshots.LinkedFileChanged):
        snapshots.check_the_links(folder.checkpoint(1), linked)


@pytest.mark.parametrize("change", [os.unlink, lambda path: path.write_bytes(bytes(100))])
def test_a_file_that_does_not_last_after_all_is_noticed(folder, change):
    two_snapshots(folder)
    change(folder.output / "step-1")
    with pytest.raises(snapshots.LinkedFileChanged):
        snapshots.complete(folder.checkpoint(1), folder.home, {})


def test_a_large_file_is_read_once(folder, monkeypatch):
    files_read = []
    read = folder_watch._read
    monkeypatch.setattr(folder_watch, "_read", lambda file, old: files_read.append(file.name) or read(file, old))
    two_snapshots(folder)
    assert files_read == ["last", "step-1", "last", "step-2"]


@pytest.fixture
def among_many(tmp_path):
    """A watch on a folder with many old checkpoints and a long log, at position 2."""
    output = tmp_path / "output"
    output.mkdir()
    for step in range(640):
        time.sleep(0.02 * (step == 639))  # so that it is the newest
        (output / f"step-{step}").write_bytes(bytes(2))
    watch = FolderWatch(tmp_path)
    for position in range(3):
        time.sleep(0.06)
        with open(output / "log", "a") as log:
            log.write("a line\n" * 1000)
        watch.look(position)
    watch.writes.clear()
    return watch


def test_a_glance_follows_a_log_without_a_scan(among_many, monkeypatch):
    monkeypatch.delattr(snapshots, "walk")
    monkeypatch.delattr(folder_watch, "_read")
    with open(among_many.home / "output/log", "a") as log:
        log.write("more\n")
    among_many.glance(3, written=())
    assert among_many.writes == []
    monkeypatch.undo()
    (among_many.home / "output/log").write_text("another line\n" * 2000)
    among_many.glance(4, written=())
    assert among_many.writes == [Write(4, "output/log", 26_000)]


@pytest.mark.parametrize(
    ("name", "is_known", "seen_at"),
    [("step-640", False, 3), ("step-639", False, 3), ("log", False, 3), ("step-0", True, 3), ("step-0", False, 12)],
)
def test_a_glance_misses_no_save_for_long(among_many, name, is_known, seen_at):
    path = f"output/{name}"
    (among_many.home / path).write_bytes(bytes([1, 0]) * 15_000)
    for position in range(3, 20):
        among_many.glance(position, written=[path] if is_known and position == 3 else [])
    assert Files(among_many.writes).saves() == [seen_at]


@pytest.mark.parametrize(("saves_in_step", "kept"), [(True, range(699, 701)), (False, range(690, 701))])
def test_late_steps_keep_their_weights_only_near_a_save(saves_in_step, kept):
    records, writes = [], []
    log = StepLog(records, writes, copies=())
    for position in range(1000):
        if position == 700:
            writes.append(Write(position, "output/last.pt", 1, binary=True))
        log.append(StepRecord({"0[1]": (position, position)}, position, None))
        log.forget_old_values(saves_in_step=saves_in_step)
    assert [at for at, record in enumerate(records) if record.weights] == [*range(500), *kept, *range(990, 1000)]


def test_packed_settings_are_those_that_were_given():
    steps, given = [], []
    for step in range(1000):
        given.append({(0, "lr"): (1 / (step + 1),), (0, "betas"): (0.9, 0.99), (0, "eps"): (1e-8,)})
        steps.append(PackedSettings(given[-1], like=steps[-1] if steps else None))
    assert pickle.loads(pickle.dumps(steps)) == given
    assert len(pickle.dumps(steps)) < 100 * len(steps)
