"""Reading the tensors in the files that a job has saved."""

import logging
import pickle
from types import SimpleNamespace

import numpy
import pytest
import torch
import torch.distributed.checkpoint as dcp
from histories import stream

from pytest_dataorder.engine.log import log_run
from pytest_dataorder.rank.recording.saves import read_saves
from pytest_dataorder.records.files import Files
from pytest_dataorder.records.history import History
from pytest_dataorder.records.plan import Plan
from pytest_dataorder.records.state import TrainingState
from pytest_dataorder.records.training import Write

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
STATE = {"ema": torch.ones(2, 2), "scores": numpy.ones(3)}


def read(file):
    """Returns what `read_saves` makes of this one file."""
    return read_saves(file.parent, {file.name: 1}, shapes=())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_pickle_of_any_protocol(tmp_path, protocol):
    file = tmp_path / ("state.pkl" if protocol < 2 else "state")
    file.write_bytes(pickle.dumps(STATE, protocol))
    assert [list(saved.tensors) for saved in read(file)] == [["ema", "scores"]]


@pytest.mark.parametrize("protocol", PROTOCOLS[2:])
@pytest.mark.parametrize("as_zip", [True, False])
def test_torch_save_in_either_format_and_with_any_protocol(tmp_path, protocol, as_zip):
    torch.save(STATE, tmp_path / "state.pkl", pickle_protocol=protocol, _use_new_zipfile_serialization=as_zip)
    assert [list(saved.tensors) for saved in read(tmp_path / "state.pkl")] == [["ema", "scores"]]


def test_several_pickles_in_one_file(tmp_path):
    (tmp_path / "state").write_bytes(pickle.dumps({"step": 3}) + pickle.dumps(STATE))
    assert [list(saved.tensors) for saved in read(tmp_path / "state")] == [["[1].ema", "[1].scores"]]


def test_a_text_file_is_left_out(tmp_path):
    (tmp_path / "log.txt").write_text("loss 0.3\n")
    assert read(tmp_path / "log.txt") == []


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"\0own format", "ValueError: the format is unknown"),
        (pickle.dumps(STATE)[:100], "UnpicklingError: pickle data was truncated"),
        (b"\x80\x02cmoved_away\nState\n.", "ModuleNotFoundError: No module named 'moved_away'"),
    ],
    ids=["unknown", "truncated", "missing class"],
)
def test_why_a_file_cannot_be_read_is_kept_and_logged(tmp_path, caplog, content, error):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/state").write_bytes(content)
    saves = read_saves(tmp_path, {"out": 1}, shapes=())
    history = History([stream([[(0,)]], state=TrainingState(saves=saves))])
    plan = Plan(name="reference", ranks=1, workers=0)
    request = SimpleNamespace(plan=plan, folder=SimpleNamespace(path=tmp_path / "7-reference"), is_moved=False)
    caplog.set_level(logging.INFO, "pytest_dataorder")
    log_run(request, SimpleNamespace(history=history, seconds=1.0, stalled=False, lacked_gpu_memory=False))
    assert caplog.messages[1:] == [f"run 7 saved state, which we cannot read: {error}"]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_names_its_tensors_as_torch_save_does(tmp_path):
    state = {"model": {"layer.weight": torch.ones(2)}, "shadow": [torch.ones(2), torch.ones(3)]}
    torch.save(state, tmp_path / "state.pt")
    dcp.save(state, checkpoint_id=tmp_path / "sharded")
    (whole,), (sharded,) = read(tmp_path / "state.pt"), read(tmp_path / "sharded")
    assert sorted(sharded.tensors) == sorted(whole.tensors) == ["model.layer.weight", "shadow[0]", "shadow[1]"]


@pytest.mark.parametrize(
    ("pattern", "checkpoint"),
    [
        ("output/step-{step}.pt", "output/step-5.pt"),
        ("overlay/home/user2/exp1/step-{step}/rank{rank}.pt", "overlay/home/user2/exp1/step-5"),
        ("output/rank{rank}/step-{step}.pt", "output/rank0/step-5.pt"),
        ("output/version_0/last-{rank}.pt", None),
    ],
)
def test_only_a_number_that_changes_from_save_to_save_marks_a_checkpoint(pattern, checkpoint):
    writes = [Write(step, pattern.format(step=step, rank=rank), 1, False, True) for step in (5, 10) for rank in (0, 1)]
    assert Files(writes).numbered_checkpoint(writes[0].path) == checkpoint
