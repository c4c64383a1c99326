"""Faults that one resume does not show, and the smallest scenario that shows each."""

import ast
import re
from functools import partial
from pathlib import Path

import hypothesis
import pytest
import torch.distributed as dist
from hypothesis import strategies as st
from loaders import Loader, own_ids
from marks import slow


class Planted(Loader):
    """Correct, unless `fault` says that this save goes wrong."""

    resumes, loaded_in = 0, 99

    def __init__(self, job, fault, size=32):
        super().__init__(job, fault=fault, size=size)

    def state_dict(self):
        return {"epoch": self.epoch, "step": self.step + bool(self.fault(self)), "resumes": self.resumes + 1}

    def load_state_dict(self, state):
        vars(self).update(state, loaded_in=state["epoch"])


FAULTS = {
    "one bad cut": (lambda it: (it.epoch, it.step) == (1, 2), {"ranks": 1, "cuts": [(1, 2)], "size": 16}),
    "size % ranks": (lambda it: it.size % it.job.world_size, {"ranks": 2, "cuts": [(0, 0)], "size": 17}),
    "third resume": (lambda it: it.resumes == 2, {"ranks": 1, "cuts": [(0, 0), (0, 1), (0, 2)], "size": 16}),
    "before the first batch": (lambda it: not (it.epoch or it.step), {"ranks": 1, "cuts": [(0, 0)], "size": 16}),
    "saved in a later epoch than loaded": (
        lambda it: it.loaded_in < it.epoch,
        {"ranks": 1, "cuts": [(0, 0), (1, 0)], "size": 16},
    ),
    "last epoch": (lambda it: it.epoch == 2 and it.step, {"ranks": 1, "cuts": [(2, 1)], "size": 16}),
}
SEARCH = {"ranks": [1, 2], "ids": own_ids, "checks": "repeat", "strategies": {"size": st.integers(16, 32)}}


def pinned_options(result):
    call = ast.parse(re.search(r"@(dataorder.resume_matrix\(.*\))", result.message)[1]).body[0].value
    return {word.arg: own_ids if word.arg == "ids" else ast.literal_eval(word.value) for word in call.keywords}


@pytest.fixture
def search(results, monkeypatch):
    def run(fault, scenarios, seed):
        monkeypatch.setitem(vars(hypothesis.core), "global_force_seed", seed)  # what --hypothesis-seed does
        hypothesis.settings.load_profile("default")
        try:
            return results(partial(Planted, fault=fault), search=scenarios, **SEARCH)["search"]
        finally:
            hypothesis.settings.load_profile("seeded")

    return run


@pytest.mark.parametrize("name", [name if name in ("third resume", "last epoch") else slow(name) for name in FAULTS])
def test_the_default_checks_miss_it_unless_twice_saves_there(faults, name):
    expected = {"twice": "ended-early"} if name in ("saved in a later epoch than loaded", "last epoch") else {}
    assert faults(partial(Planted, fault=FAULTS[name][0]), ranks=[1, 2], ids=own_ids) == expected


def in_ci_or_slow(name, seed):
    return pytest.param(name, seed, marks=() if (name, seed) == ("third resume", 0) else pytest.mark.slow)


@pytest.mark.parametrize(("name", "seed"), [in_ci_or_slow(name, seed) for name in FAULTS for seed in range(5)])
def test_the_search_finds_it_shrinks_it_and_pins_it(search, faults, name, seed):
    fault, smallest = FAULTS[name]
    pinned = pinned_options(search(fault, 100, seed))
    assert {"ranks": pinned["ranks"], "cuts": pinned["cuts"], **pinned["arguments"]} == smallest
    assert (pinned["seed"], pinned["noise"]) == (0, 0)
    assert list(faults(partial(Planted, fault=fault), **pinned)) == ["chain"]
    assert faults(partial(Planted, fault=lambda it: False), **pinned) == {}


@pytest.mark.parametrize("scenarios", [10, slow(200)])
def test_the_correct_twin_survives(search, scenarios):
    tried = re.fullmatch(r"(\d+) scenarios, of which 0 were discarded", search(lambda it: False, scenarios, 0).message)
    assert 0.9 * scenarios <= int(tried[1]) <= scenarios  # a scenario that is drawn twice runs once


def test_a_search_keeps_a_plain_process_plain(results):
    def search(ranks):
        build = partial(Planted, fault=lambda it: not dist.is_initialized())
        return results(build, ranks=ranks, search=5, checks="repeat")["search"]

    sound, found = search(1), search("plain")
    assert (sound.status, sound.notes) == ("passed", ())
    assert (found.status, pinned_options(found)["ranks"]) == ("failed", "plain")


def test_a_search_in_which_every_scenario_is_too_small_is_inconclusive(results):
    result = results(Loader, search=5, checks="repeat", strategies={"size": st.integers(1, 4)})["search"]
    assert result.status == "inconclusive"
    assert "all 5 scenarios were discarded" in result.message


def test_a_pinned_cut_that_does_not_exist_is_inconclusive(faults):
    assert faults(Loader, cuts=[(0, 99)], checks="chain") == {"chain": "inconclusive"}


def test_a_pinned_chain_can_save_straight_after_a_load(faults):
    options = {"cuts": [(0, 2), (0, 2)], "checks": "chain"}
    assert faults(partial(Planted, fault=lambda it: it.resumes and it.step == 2), **options) == {"chain": "skipped"}
    assert faults(partial(Planted, fault=lambda it: False), **options) == {}


def test_a_search_that_could_judge_few_scenarios_is_inconclusive(results):
    sizes = st.integers(0, 2**20).map(lambda number: 32 if number % 8 == 3 else 4)
    result = results(Loader, search=30, checks="repeat", strategies={"size": sizes})["search"]
    assert (result.status, "so little was checked" in result.message) == ("inconclusive", True)


def test_a_full_disk_is_no_reason_to_discard_a_scenario(results):
    def build(job):
        if job.resume_from and job.seed % 2:
            Path("/dev/full").write_text("state")
        return Loader(job)

    result = results(build, search=20, checks="repeat")["search"]
    assert (result.status, "the disk is full" in result.message) == ("inconclusive", True)
