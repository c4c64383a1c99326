"""Limits that act inside the ranks, with a case on either side. A job lowers a large limit in its own process."""

import json
import random

import pytest
import torch
from marks import slow
from torch.utils.data import DataLoader, Dataset

import pytest_dataorder as dataorder
from pytest_dataorder.rank.injection import tearing
from pytest_dataorder.rank.recording import generators, rows


def shuffling_loop(job, most_values, *, shards=True):
    """Records two values for each of its 64 samples in an epoch. Without `shards`, ranks share half their samples."""
    rows._MOST_VALUES = most_values
    for epoch in range(job.epochs):
        order = random.Random(f"{job.seed} {epoch}").sample(range(64), 64)
        mine = order[job.rank :: job.world_size] if shards else order[16 * job.rank :][: 64 // job.world_size]
        for batch in torch.tensor(mine).split(4):
            job.record({"id": batch, "label": batch % 2}, epoch=epoch)


@pytest.mark.parametrize(("most_values", "expected"), [(10_000, "overlap"), (40, ["samples-not-compared"])])
def test_partition_warns_once_rows_are_no_longer_recorded(results, most_values, expected):
    result = results(lambda job: shuffling_loop(job, most_values, shards=False), ranks=2, checks="partition")[
        "partition"
    ]
    assert (result.symptom or [warning.kind() for warning in result.warnings]) == expected


@pytest.mark.parametrize(
    "most_values",
    [10_000, 100],
)
def test_a_correct_shuffle_passes_variety_however_many_rows_are_recorded(results, most_values):
    assert results(lambda job: shuffling_loop(job, most_values), checks="variety")["variety"].ok


class LateAugmentation(Dataset):
    """Gets the same random numbers in every epoch, and uses them from the fetch `first_fetch` on."""

    def __init__(self, first_fetch, *, is_cloned=True):
        generators._MOST_FETCHES = 7
        self.is_cloned = is_cloned
        self.first_index = 4 * (first_fetch - 1)
        self.rng = random.Random(0)

    def __len__(self):
        return 32

    def __getitem__(self, index):
        noise = self.rng.random() if index >= self.first_index else 0.0
        if index == len(self) - 1 and self.is_cloned:
            self.rng.seed(0)
        return index, noise


@pytest.mark.parametrize(
    ("first_fetch", "is_cloned", "symptom"),
    [(4, True, "cloned-rng"), (6, True, "cloned-rng"), (7, True, None), (6, False, None)],
)
def test_a_cloned_rng_is_found_if_two_of_the_watched_fetches_use_it(results, first_fetch, is_cloned, symptom):
    def loader(job):
        return DataLoader(LateAugmentation(first_fetch, is_cloned=is_cloned), batch_size=4)

    result = results(loader, checks="variety")["variety"]
    assert (result.ok, result.symptom) == (symptom is None, symptom)


class RareClassAugmentation(Dataset):
    """Adds noise to a tenth of its samples, from an RNG that each worker inherits."""

    def __init__(self):
        self.rng = random.Random(0)

    def __len__(self):
        return 160

    def __getitem__(self, index):
        return index, self.rng.random() if index >= 144 else 0.0


def test_workers_that_share_a_seldom_used_rng_are_found(results):
    def loader(job):
        return DataLoader(RareClassAugmentation(), batch_size=4, num_workers=job.workers)

    result = results(loader, workers=2, checks="variety")["variety"]
    assert result.symptom == "cloned-rng"
    assert "the workers use the same random numbers" in result.headline


def loop_that_saves_its_place_last(job, most_states):
    """Its save is unsafe only in the last file: if that is empty, the job goes on one batch early."""
    tearing._MOST_STATES = most_states
    done = 0
    if job.resume_from and (job.resume_from / "place").exists():
        done = json.loads((job.resume_from / "place").read_text() or "1")

    def save(folder):
        for shard in range(3):
            (folder / f"shard-{shard}").write_text("weights")
        (folder / "place").write_text(json.dumps(done))

    while done < 8 * job.epochs:
        job.record(torch.tensor([2 * done, 2 * done + 1]), epoch=done // 8)
        done += 1
        job.checkpoint(save)


@pytest.mark.parametrize(
    "most_states",
    [1000, 4],
)
def test_torn_finds_a_bug_at_the_end_of_a_save_or_says_that_it_stopped_early(results, most_states):
    result = results(lambda job: loop_that_saves_its_place_last(job, most_states), checks="torn")["torn"]
    assert result.status == "failed" or result.warnings or "sampled" in result.headline


def rejection_sampling(job):
    """Both ranks get every sample, with noise that is tried until it differs from its first try."""
    for epoch in range(job.epochs):
        for batch in torch.arange(32.0).split(4):
            tries = set()
            while len(tries) < 2:
                tries.add(random.random())
            job.record((batch + max(tries)).view(4, 1), epoch=epoch)


def test_a_fixed_rng_moves_on_after_1000_calls_so_that_rejection_sampling_ends(results):
    assert results(rejection_sampling, ranks=2, checks="partition")["partition"].symptom == "overlap"


# After a restart, the labels of the last term of its loss start over.
LOSES_ITS_LAST_LABELS = """
import sys, pathlib, torch

file, terms, levels = pathlib.Path(sys.argv[1], "last.pt"), int(sys.argv[2]), int(sys.argv[3])

class Model(torch.nn.Linear):
    def forward(self, rows, shift):
        while isinstance(shift, dict):
            shift = shift["inner"]
        return super().forward(rows) + shift

torch.manual_seed(0)
rows, labels, model, first = torch.randn(8, 4, 4), torch.randn(terms, 8, 4, 1), Model(4, 1), 0
if file.exists():
    weights, first = torch.load(file)
    model.load_state_dict(weights)
for step in range(first, 8):
    *others, last = *labels[:-1, step], labels[-1, step - first]
    shift = last if levels else 0  # with `levels`, those labels go to the model and not to the loss
    for _ in range(levels):
        shift = {"inner": shift}
    output = model(rows[step], shift)
    sum((output - target).square().mean() / terms for target in (others if levels else [*others, last])).backward()
    for parameter in model.parameters():
        parameter.data -= 0.05 * parameter.grad
        parameter.grad = None
    if step == 3:
        torch.save((model.state_dict(), step + 1), file)
"""


@pytest.mark.parametrize(
    ("terms", "levels", "expected"),
    [
        (100, 0, "values"),
        slow(1023, 0, "values"),  # the input counts as one more
        slow(1024, 0, ["labels-left-out"]),
        (2, 17, "values"),
        (2, 18, ["input-nested-too-deep"]),
    ],
)
def test_wrong_labels_do_not_pass_silently_among_many_or_deep_in_an_input(results, tmp_path, terms, levels, expected):
    (path := tmp_path / "train.py").write_text(LOSES_ITS_LAST_LABELS)
    result = results(dataorder.Script(f"'{path}' {{dir}} {terms} {levels}"), checks="sweep")["sweep"]
    assert (result.symptom or kinds_of_warning(result, but="state-lost")) == expected


def kinds_of_warning(result, but=None):
    return [warning.kind() for warning in result.warnings if warning.kind() != but]


# A correct script. `{setup}` may replace `extra`, which the model is given, and set the numbers of terms.
TAKES_AN_EXTRA_INPUT = """
import logging, sys, pathlib, torch
from types import SimpleNamespace
from pytest_dataorder.rank.recording.scripts import values

class Model(torch.nn.Linear):
    def forward(self, rows, extra):
        return super().forward(rows)

def below(levels, value):
    for _ in range(levels):
        value = SimpleNamespace(inner=value)
    return value

values._MOST_OPERANDS = 4  # the input and three labels
extra, terms, evaluated_terms = lambda step: None, 1, 0
torch.manual_seed(0)
rows, labels, model, first = torch.randn(8, 4, 4), torch.randn(8, 9, 4, 1), Model(4, 1), 0
{setup}
if (file := pathlib.Path(sys.argv[1], "last.pt")).exists():
    weights, first = torch.load(file)
    model.load_state_dict(weights)
for step in range(first, 8):
    output = model(rows[step], extra(step))
    sum((output - target).square().mean() for target in labels[step, :terms]).backward()
    with torch.no_grad():
        print(sum((model(rows[0], None) - target).sum() for target in labels[0, :evaluated_terms]))
    for parameter in model.parameters():
        parameter.data -= 0.05 * parameter.grad
        parameter.grad = None
    if step == 3:
        torch.save((model.state_dict(), step + 1), file)
"""

NO_DATA_DEEP_DOWN = """
def extra(step):
    batch = SimpleNamespace(labels=labels[step], log=below(6, logging.getLogger()), library=below(6, torch))
    batch.owner = below(6, batch)
    batch.state = below(6, [model, model.weight, model.weight.detach() * 2])
    return batch
"""

CONFIG_AND_CACHE = """
from transformers import DynamicCache, EncoderDecoderCache, LlavaConfig
config, cache = LlavaConfig(), DynamicCache()
cache.update(torch.ones(1, 1, 2, 2), torch.ones(1, 1, 2, 2), 0)
extra = lambda step: dict(config=config, past_key_values=EncoderDecoderCache(cache, DynamicCache()))
"""


@pytest.mark.parametrize(
    ("setup", "ignore", "warnings"),
    [
        pytest.param("terms, evaluated_terms = 3, 9", (), [], id="labels up to the limit, and a long evaluation"),
        pytest.param("terms = 4", (), ["labels-left-out"], id="one label more"),
        pytest.param("extra = lambda step: below(5, labels[step])", (), [], id="within reach"),
        pytest.param("extra = lambda step: below(6, labels[step])", (), ["input-nested-too-deep"], id="too deep"),
        pytest.param("extra = lambda step: below(6, labels[step])", ("extra",), [], id="too deep and ignored"),
        pytest.param(
            "extra = lambda step: below(6, labels[step] if step > 4 else None)",
            (),
            ["input-nested-too-deep"],
            id="too deep in later steps",
        ),
        pytest.param(NO_DATA_DEEP_DOWN, (), [], id="deep objects without new data"),
        pytest.param(CONFIG_AND_CACHE, (), [], id="a config and a cache of transformers", marks=pytest.mark.slow),
    ],
)
def test_a_script_is_warned_only_if_data_was_really_left_out(results, tmp_path, setup, ignore, warnings):
    if "transformers" in setup:
        pytest.importorskip("transformers")
    (path := tmp_path / "train.py").write_text(TAKES_AN_EXTRA_INPUT.format(setup=setup))
    result = results(dataorder.Script(f"'{path}' {{dir}}"), checks="repeat", ignore=ignore)["repeat"]
    assert (result.status, kinds_of_warning(result)) == ("passed", warnings)
