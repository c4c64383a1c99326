"""How much a rank records of batches, RNGs and files, with a case on either side of each limit."""

import random
from types import SimpleNamespace

import numpy
import pytest
import torch

from pytest_dataorder.disk.folder_watch import FolderWatch
from pytest_dataorder.errors import UsageError
from pytest_dataorder.rank.drivers.probes import own_generator_states
from pytest_dataorder.rank.recording import generators, indices
from pytest_dataorder.rank.recording.digest import digest_of
from pytest_dataorder.rank.recording.rows import RowReader
from pytest_dataorder.rank.recording.scripts.batches import data_in
from pytest_dataorder.records.history import Source, View

ROWS, UNPADDED, TOKENS = (View(source, "x") for source in (Source.ROWS, Source.UNPADDED, Source.TOKENS))


def nested(value, levels):
    for _ in range(levels):
        value = [value]
    return value


def views_of(array, reader=None):
    reader = reader or RowReader()
    digest_of({"x": array}, watch=reader.see)
    return reader.take()


# Batches


def test_a_batch_may_be_nested_100_levels_deep():
    assert digest_of(nested(torch.ones(1), 100)).whole != digest_of(nested(torch.zeros(1), 100)).whole
    with pytest.raises(UsageError, match="nested more than 100 levels deep"):
        digest_of(nested(torch.ones(1), 101))


@pytest.mark.parametrize(("fields", "are_all_named"), [(64, True), (65, False)])
def test_fields_past_the_64th_have_no_name_and_still_count(fields, are_all_named):
    batch = {f"field_{number}": 0 for number in range(fields)}
    digest = digest_of(batch)
    assert ("(other fields)" not in digest.fields) == are_all_named
    assert all(digest_of({**batch, name: 1}).whole != digest.whole for name in batch)


@pytest.mark.parametrize(("index", "is_shown"), [(7, True), (8, False)])
def test_values_past_the_eighth_are_not_shown_and_still_count(index, is_shown):
    before, after = (digest_of({"x": row}).fields["x"] for row in (torch.zeros(16), torch.eye(16)[index]))
    assert before.digest != after.digest
    assert (before.head != after.head) == is_shown


@pytest.mark.parametrize(("levels", "is_recorded"), [(17, True), (18, False)])
def test_a_models_input_is_recorded_17_levels_deep(levels, is_recorded):
    assert (data_in(nested(torch.ones(2), levels)) is not None) == is_recorded


@pytest.mark.parametrize(
    ("wrap", "is_found"),
    [
        (lambda tensor: nested(tensor, 3), True),
        (lambda tensor: nested(tensor, 4), False),
        (lambda tensor: [*"1234567", tensor], True),
        (lambda tensor: [*"12345678", tensor], False),
    ],
)
def test_dataset_indices_follow_a_tensor_three_levels_deep_and_eight_items_wide(wrap, is_found):
    assert bool(list(indices._arrays(wrap(torch.ones(2))))) == is_found


# Rows


@pytest.mark.parametrize(("row_bytes", "distinct"), [(8192, 2), (8194, 1)])
def test_rows_of_over_8_kb_are_not_told_apart_by_their_end(row_bytes, distinct):
    rows = numpy.zeros((2, row_bytes), numpy.uint8)
    changed = rows.copy()
    changed[1, -1] = 1
    assert len(set(views_of(changed)[ROWS])) == distinct
    assert digest_of(changed).whole != digest_of(rows).whole


@pytest.mark.parametrize(("width", "is_unpadded"), [(2**19, True), (2**19 + 1, False)])
def test_padding_is_looked_for_in_fields_of_up_to_a_million_elements(width, is_unpadded):
    assert (UNPADDED in views_of(numpy.zeros((2, width), numpy.float32))) == is_unpadded


@pytest.mark.parametrize(("width", "are_kept"), [(8, True), (7, False)])
def test_tokens_are_kept_from_rows_of_eight_or_more(width, are_kept):
    assert (TOKENS in views_of(numpy.arange(2 * width).reshape(2, width))) == are_kept


def test_tokens_are_kept_up_to_a_limit(monkeypatch):
    monkeypatch.setattr("pytest_dataorder.rank.recording.rows._MOST_TOKENS", 32)
    reader = RowReader()
    views = [views_of(numpy.arange(16).reshape(2, 8), reader) for _ in range(3)]
    assert [TOKENS in batch for batch in views] == [True, True, False]
    assert ROWS in views[-1]


def test_rows_are_kept_up_to_two_million_values():
    reader = RowReader()
    views_of(numpy.zeros((1_999_999, 1, 1, 1), numpy.int8), reader)
    assert reader.has_room
    views_of(numpy.zeros((1, 1, 1, 1), numpy.int8), reader)
    assert not reader.has_room


# The search for RNGs


def behind_others(count):
    """An object whose last attribute is an RNG."""
    return SimpleNamespace(**{f"part_{index}": SimpleNamespace() for index in range(count)}, rng=random.Random(0))


@pytest.mark.parametrize(
    ("dataset", "is_found"),
    [
        (behind_others(290), True),
        (behind_others(300), False),
        ([*range(15), random.Random(0)], True),
        ([*range(16), random.Random(0)], False),
    ],
)
def test_a_datasets_rng_is_found_among_300_objects_and_16_items(dataset, is_found):
    assert bool(list(generators._find_rngs({"dataset": dataset}))) == is_found


@pytest.mark.parametrize(("others", "paths"), [(497, ["loader.rng"]), (498, [])])
def test_a_loaders_rng_is_found_among_500_objects(others, paths):
    assert list(own_generator_states(behind_others(others))) == paths


# Files


@pytest.mark.parametrize(("files", "watched"), [(100, 100), (101, 0)])
def test_a_folder_that_starts_with_over_100_files_is_a_data_set(tmp_path, files, watched):
    (folder := tmp_path / "diverted/data").mkdir(parents=True)
    for number in range(files):
        (folder / str(number)).write_text("x")
    watch = FolderWatch(tmp_path, skips_data_sets=True)
    watch.look(0)
    assert len(watch.writes) == watched


@pytest.mark.parametrize(("disturbed", "is_copied"), [(19, True), (20, False)])
def test_a_folder_that_keeps_changing_is_copied_up_to_20_times(tmp_path, disturbed, is_copied):
    (output := tmp_path / "home/output").mkdir(parents=True)
    (output / "last.pt").write_text("x")
    calm = iter([False] * disturbed + [True])
    listing = FolderWatch(tmp_path / "home").copy(1, tmp_path / "copy", was_calm=lambda: next(calm))
    assert (listing is not None, (tmp_path / "copy").exists()) == (is_copied, is_copied)
