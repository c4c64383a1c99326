"""The largest options and arguments that are accepted, and the smallest that are refused."""

import numpy
import pytest

from pytest_dataorder.engine.parsing import parse_options
from pytest_dataorder.errors import UsageError
from pytest_dataorder.subject import packed as packing


@pytest.mark.parametrize(
    ("largest", "too_large", "message"),
    [
        ({"ranks": 256}, {"ranks": 257}, "limit of 256 ranks"),
        ({"ranks": 16_384, "collectives": False}, {"ranks": 16_385, "collectives": False}, "limit of 16,384"),
        ({"workers": 64}, {"workers": 65}, "limit of 64"),
        ({"steps": 10_000_000}, {"steps": 10_000_001}, "limit of 10,000,000"),
        (
            {"ranks": range(1, 257)},
            {"ranks": range(1, 258), "collectives": False},
            "257 combinations of ranks and workers, and the limit is 256",
        ),
    ],
)
def test_an_option_is_refused_just_past_its_limit(largest, too_large, message):
    assert parse_options(largest).cells()
    with pytest.raises(UsageError, match=message):
        parse_options(too_large)


@pytest.mark.parametrize(("size", "is_shared"), [(65_535, False), (65_536, True)])
def test_ranks_share_an_array_from_64_kb(tmp_path, size, is_shared):
    array = numpy.arange(size).astype(numpy.uint8)
    packed = packing.Packer(tmp_path, None, 2).pack({"data": array})["data"]
    assert bool(packed.buffers) == is_shared
    assert (packed.unpack() == array).all()


@pytest.mark.parametrize(("size", "one_at_a_time"), [(900, False), (1100, True)])
def test_runs_go_one_at_a_time_if_each_rank_copies_much(monkeypatch, tmp_path, size, one_at_a_time):
    monkeypatch.setattr(packing, "_HEAVY", 1000)
    packer = packing.Packer(tmp_path, None, 2)
    packer.pack({"data": bytes(size)})
    assert packer.is_heavy == one_at_a_time


def test_an_argument_is_refused_if_all_ranks_together_copy_too_much(monkeypatch, tmp_path):
    monkeypatch.setattr(packing, "_HEAVY", 1000)
    monkeypatch.setattr(packing, "_MOST_COPIED", 10_000)
    packing.Packer(tmp_path, None, ranks=4).pack({"data": bytes(2000)})
    with pytest.raises(UsageError, match="`data` would be copied into each rank"):
        packing.Packer(tmp_path, None, ranks=5).pack({"data": bytes(2000)})
