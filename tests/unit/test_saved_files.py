"""Reading the tensors in the files that a job has saved."""

import pickle

import numpy
import pytest
import torch

from pytest_dataorder.rank.recording.saves import read_saves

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
