"""`torn` and `at-once`, on own loops and loaders."""

import json
import re
import subprocess

import pytest
from loaders import Loader
from marks import slow
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from training import training

import pytest_dataorder as dataorder


@pytest.fixture
def torn(results):
    return lambda *switches, **options: results(training(*switches), checks="torn", **options)["torn"]


@pytest.mark.parametrize(
    ("switches", "ranks"),
    [((), 1), slow((), 2), slow(("sharded",), 2)],
    ids=["one", "per-rank", "dcp"],
)
def test_a_save_has_to_be_renamed_into_place(torn, switches, ranks):
    sound = torn("renames", *switches, ranks=ranks, max_states=8)
    assert (sound.status, sound.notes) == ("passed", ())
    broken = torn(*switches, ranks=ranks, max_states=12)
    assert broken.status == "failed"
    assert "written: last/" in broken.message
    assert "place0.json" in broken.message or "place1.json" in broken.message


def test_a_rank_that_does_not_wait_for_the_others(torn):
    result = torn("renames", "no-barrier", ranks=2, max_states=12)
    assert result.status == "failed"
    assert re.search(r"missing: .*draft/place1.json|cut short: draft/place1.json", result.message)


def test_refusing_to_start_is_a_note(torn):
    result = torn("strict")
    assert result.status == "passed"
    assert "cannot start from" in result.notes[0]


def test_it_says_when_it_sampled(torn):
    assert "2 half-written checkpoints (sampled from " in torn("renames", max_states=2).headline


@pytest.mark.parametrize("is_strict", [True, False])
def test_a_resumable_that_writes_its_own_files(results, is_strict):
    def build(job):
        loader = Loader(job)

        def save(folder):
            (folder / "version").write_text("1")
            (folder / "state").write_text(json.dumps(loader.state_dict()))

        def load(folder):
            assert (folder / "version").read_text() == "1"
            if is_strict or (folder / "state").exists():
                loader.load_state_dict(json.loads((folder / "state").read_text()))

        return dataorder.Resumable(loader, save=save, load=load)

    assert results(build, checks="torn")["torn"].status == ("passed" if is_strict else "failed")


@pytest.mark.parametrize("renames", [False, True])
def test_a_file_that_another_process_writes_is_noted(results, renames):
    def loop(job):
        loader = Loader(job)

        def save(folder):
            draft = job.dir / "draft" if renames else folder / "state"
            subprocess.run(["tee", draft], input=json.dumps(loader.state_dict()), text=True, check=True)
            if renames:
                draft.rename(folder / "state")

        if job.resume_from:
            loader.load_state_dict(json.loads((job.resume_from / "state").read_text()))
        while loader.epoch < job.epochs:
            for batch in loader:
                job.record(batch, epoch=loader.epoch)
                job.checkpoint(save)

    result = results(loop, checks="torn")["torn"]
    assert result.status == "passed"
    assert [note.startswith("We tried no kill while state was") for note in result.notes] == [True] * (not renames)


def test_a_save_straight_after_a_load(results):
    assert results(training(), checks="at-once")["at-once"].status == "passed"
    result = results(training("forgets-at-once"), checks="at-once")["at-once"]
    assert (result.symptom, result.details[0]) == (
        "restarted",
        "the job saved straight after a resume, before any batch",
    )


def test_a_save_before_the_first_batch(results):
    class Impatient(Loader):
        def __iter__(self):
            self.started = True
            return super().__iter__()

        def state_dict(self):
            return {**super().state_dict(), "started": self.started}

    assert results(Loader, checks="at-once")["at-once"].status == "passed"
    result = results(Impatient, checks="at-once")["at-once"]
    assert (result.symptom, result.details[0]) == ("unsaveable", "the job saved before the first batch")


def test_torchdata_starts_its_iterator_to_save(results):
    def build(job):
        return StatefulDataLoader(range(32), 4, sampler=DistributedSampler(range(32), seed=job.seed))

    found = results(build, checks=["mid-epoch-n", "at-once"])
    assert (found["mid-epoch-n"].status, found["at-once"].symptom) == ("passed", "wrong-epoch")
    assert found["at-once"].causes[0].endswith("when the order is already chosen")
