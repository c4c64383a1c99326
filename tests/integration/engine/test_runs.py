"""What a run promises the code inside it."""

import atexit
import os
import random
import sys
import time
from pathlib import Path

import numpy
import psutil
import pytest
import torch
import torch.distributed as dist
from loaders import NO_BOUNDARY, NOTHING_TO_SHARE, Loader, Restarting, own_ids, own_loop, shuffled

import pytest_dataorder as dataorder


def test_ranks_form_a_real_group_on_loopback(faults):
    def train(job):
        dist.init_process_group("nccl")
        total = torch.tensor(job.rank + 1)
        dist.all_reduce(total)
        assert (total, os.environ["RANK"], os.environ["WORLD_SIZE"]) == (3, str(job.rank), "2")
        listening = [c.laddr.ip for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        assert set(listening) == {"127.0.0.1"}
        assert dataorder.current_job() is job
        assert not list(job.dir.iterdir())
        own_loop(job)
        dist.destroy_process_group()
        sys.exit(0)

    assert faults(train, ranks=2) == {}
    assert dataorder.current_job() is None


def test_generators_start_differently_in_each_run_and_rank_yet_replay(results, tmp_path):
    def note(job, path):
        with path.open("a") as file:
            print(random.random(), numpy.random.random(), torch.initial_seed(), file=file)
        return Loader(job)

    for name in "ab":
        results(note, ranks=2, arguments={"path": tmp_path / name})
    first, second = ((tmp_path / name).read_text().split() for name in "ab")
    assert len(set(first)) == len(first) == (9 * 2 + 1) * 3  # and so a passing cell pays for no diagnosis
    assert sorted(first) == sorted(second)


def test_exit_handlers_and_the_noise_callable_run(results, tmp_path):
    def train(job):
        atexit.register((tmp_path / "exited").touch)
        return Loader(job)

    results(train, checks="repeat", noise=lambda: (tmp_path / "noise").touch())
    assert {path.name for path in tmp_path.iterdir()} == {"exited", "noise"}


def test_the_environment_is_the_one_at_the_time_of_the_test(faults, monkeypatch, tmp_path):
    def train(job, size):
        assert (os.environ["DATA_SIZE"], Path.cwd()) == (size, tmp_path)
        return Loader(job)

    monkeypatch.chdir(tmp_path)
    for size in "12":
        monkeypatch.setenv("DATA_SIZE", size)
        assert faults(train, checks="repeat", arguments={"size": size}) == {}


def test_a_batch_is_hashed_before_the_loader_reuses_its_buffer(faults):
    def reusing(kind):
        buffer = torch.zeros(4)
        return lambda job: kind(job, collate=lambda ids: buffer.copy_(torch.tensor(ids)))

    assert faults(reusing(Loader)) == NOTHING_TO_SHARE
    assert faults(reusing(Restarting), checks="mid-epoch-0") == {"mid-epoch-0": "restarted"}


def test_runs_that_provably_disturb_each_other_pass_with_a_note(results, tmp_path):
    def train(job):
        (own := tmp_path / str(os.getpid())).touch()
        time.sleep(0.1)
        is_alone = list(tmp_path.iterdir()) == [own]
        time.sleep(0.1)  # so that the other run crashes too, and no restart is left that has saved again
        own.unlink()
        assert is_alone
        return Loader(job)

    found = results(train)
    assert {name: result.status for name, result in found.items() if result.status != "passed"} == {
        "partition": "skipped"
    }
    assert any("Runs failed side by side" in note for result in found.values() for note in result.notes)


class Endless(Loader):
    def __iter__(self):
        while True:
            self.step += 1
            yield [self.step * self.job.world_size + self.job.rank]


def test_an_endless_loader_under_steps(results, faults):
    found = results(Endless, ranks=2, steps=20, ids=own_ids)
    assert [found[point].cut for point in ("mid-epoch-0", "mid-epoch-n")] == [(0, 5), (0, 15)]
    assert {name for name, result in found.items() if result.status != "passed"} == {"last-batch", "epoch-end"}
    assert (found["partition"].message, found["partition"].notes) == ("", ())
    broken = faults(lambda job: Endless(job, load_state_dict=lambda state: None), steps=20)
    not_run = {**NO_BOUNDARY, **NOTHING_TO_SHARE, "twice": "not run"}
    assert broken == {"mid-epoch-0": "restarted", "mid-epoch-n": "restarted", **not_run}


@pytest.mark.parametrize(("convention", "passes"), [("next", True), ("same", False)])
def test_resumable_says_which_epoch_the_last_batch_re_enters(results, convention, passes):
    def build(job):
        loader = Loader(job)
        return dataorder.Resumable(
            loader,
            save=lambda: divmod(8 * loader.epoch + loader.step, 8),
            load=lambda state: vars(loader).update(epoch=state[0], step=state[1]),
            after_last_batch=convention,
        )

    found = results(build, checks="last-batch")["last-batch"]
    assert found.ok == passes
    assert found.ok or "resumes in the next epoch" in found.causes[0]


def test_epochs_whose_length_varies_from_run_to_run_are_still_cut_at_their_edges(results):
    class Packed(Loader):
        def __init__(self, job):
            super().__init__(job, entropy=random.random())

        def order(self):
            return shuffled(range(random.Random(self.entropy + self.epoch).randrange(20, 80)), self.entropy, self.epoch)

        def state_dict(self):
            return super().state_dict() | {"entropy": self.entropy}

        def load_state_dict(self, state):
            vars(self).update(state)

    found = results(Packed)
    assert {name for name, result in found.items() if not result.ok} == {"repeat"}
    assert found["epoch-end"].cut == (2, 0)


def test_a_model_that_outlives_its_process_group_is_no_hang(faults):
    def train(job):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        for batch in torch.arange(8.0).reshape(4, 2, 1) + 8 * job.rank:
            job.record(batch, epoch=0)
            model(batch).sum().backward()
        torch.distributed.all_reduce(torch.ones(100), async_op=True)
        torch.distributed.destroy_process_group()

    assert faults(train, ranks=2, checks="repeat") == {}
