"""The simulated GPU, on a machine without one."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from gpus import errors_of_the_behaviours
from marks import slow
from script_tables import CASES
from sessions import TESTS, Project
from torch.utils.data import DataLoader
from verdicts import not_passed

import pytest_dataorder as dataorder

LOCKED = ["--checks=lock", "gpu.py", "{dir}", "--noise", "--augment"]


def test_it_behaves_as_a_gpu(tmp_path):
    errors = errors_of_the_behaviours(tmp_path, "simulated")
    assert len(errors) > 15
    assert "\n".join(filter(None, errors.values())) == ""


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["", "fsdp1", "ddp", "background"])
def test_a_sharded_model(script, switch):
    options = {"ranks": 2, "gpu": True, "checks": "state"}
    assert not_passed(script(f"sharded.py {{dir}} cuda {switch}", **options)) == {}
    result = script(f"sharded.py {{dir}} cuda {switch} one-behind", **options | {"checks": "sweep"})["sweep"]
    assert result.symptom == "repeated"


@pytest.mark.parametrize(
    ("line", "call"),
    [
        ("torch.cuda.CUDAGraph()", "CUDAGraph"),
        ("torch.batch_norm_stats(torch.ones(2, 2, device='cuda'), 1e-5)", "torch.batch_norm_stats("),
        slow("torch.cuda.memory._record_memory_history()", "torch.cuda.memory._record_memory_history"),
        slow("torch.cuda.get_device_properties(0).L9_cache_size", "L9_cache_size"),
        slow("import flash_attn", "import flash_attn"),
    ],
)
def test_what_is_not_simulated_is_our_limit(results, tmp_path, line, call):
    (tmp_path / "train.py").write_text(f"import torch\nassert torch.cuda.is_available()\n{line}\n")
    found = results(dataorder.Script([tmp_path / "train.py", "{dir}"]))
    ((status, headline),) = {(result.status, result.headline) for result in found.values() if not result.ok}
    assert (status, call in headline) == ("inconclusive", True), found["sweep"].message
    assert "at train.py:3 needs a real GPU. That is a limit of pytest-dataorder" in headline


def test_a_scripts_own_error_stays_its_own(results, tmp_path):
    lines = ["import torch", "assert torch.cuda.is_available()", "torch.ones(2).cuda() + torch.ones(3).cuda()"]
    (tmp_path / "train.py").write_text("\n".join(lines))
    result = results(dataorder.Script([tmp_path / "train.py", "{dir}"]), checks="sweep")["sweep"]
    assert (result.symptom, "must match the size" in result.headline) == ("crash", True)


@pytest.fixture
def lock(tmp_path):
    """It was written before there was a simulated GPU, for a script that mixes the GPU's draws into its batches."""
    shutil.copy(CASES / "gpu.py", tmp_path)
    return Path(shutil.copy(TESTS / "integration/scripts/format-1/gpu.dataorder.lock", tmp_path))


def test_a_lock_that_was_written_without_it_is_checked_without_it(lock):
    outcome = Project(lock.parent).command(*LOCKED)
    assert (outcome.code, "got a simulated GPU" in outcome.output) == (0, True)


@pytest.mark.slow
def test_a_lock_that_was_written_with_it_is_checked_with_it(lock):
    (old,) = json.loads(lock.read_text())["cells"].values()
    assert Project(lock.parent).command("--gpu", "--update-lock", *LOCKED).code == 0
    (new,) = json.loads(lock.read_text())["cells"].values()
    assert (new["gpu"], "gpu" in old, new["epochs"] == old["epochs"]) == (True, False, False)
    assert Project(lock.parent).command("--no-gpu", *LOCKED).code == 0


@pytest.mark.parametrize("restores", ["gpu", "cpu"])
def test_an_own_loop_that_reads_the_generator_gets_it(check_resume, restores):
    def train(job):
        torch.cuda.set_device(job.rank)
        torch.manual_seed(job.seed)
        module, start = torch.cuda if restores == "gpu" else torch, 0
        if job.resume_from:
            start, states = torch.load(job.resume_from / f"{job.rank}.pt")
            module.set_rng_state(states[restores])
        for step in range(start, 12):
            job.record(torch.rand(2, device="cuda") + job.rank, epoch=step // 4)

            def save(folder, step=step):
                states = {"gpu": torch.cuda.get_rng_state(), "cpu": torch.get_rng_state()}
                torch.save((step + 1, states), folder / f"{job.rank}.pt")

            job.checkpoint(save)

    known = {"mid-epoch-n": "it draws on the GPU"} if restores == "cpu" else {}
    (cell,) = check_resume(train, ranks=2, checks="mid-epoch-n", known=known).cells
    assert ["reads the GPU's random generator" in note for note in cell.notes] == [True]
    assert cell.results["mid-epoch-n"].notes == ()


@pytest.mark.parametrize("reseeds", [True, False])
def test_a_loader_that_draws_on_the_gpu_meets_the_draws_of_dropout(results, reseeds):
    class Batches:
        def set_epoch(self, epoch):
            self.generator = torch.Generator("cuda") if reseeds else torch.cuda.default_generators[0]
            self.generator.manual_seed(epoch)

        def __iter__(self):
            for x in DataLoader(range(16), 4, pin_memory=True):
                yield x.cuda() + torch.rand(4, device="cuda", generator=self.generator)

    found = results(lambda job: Batches(), gpu=True, checks="mid-epoch-n")
    assert found["mid-epoch-n"].status == ("passed" if reseeds else "failed")


@pytest.mark.slow
def test_a_library_that_looks_for_a_gpu_as_it_is_imported(results, tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    (site / "looks_once.py").write_text("import torch\nDEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'\n")
    monkeypatch.syspath_prepend(site)

    def build(job, device):
        import looks_once

        assert device == looks_once.DEVICE
        return DataLoader(range(16), 4)

    for device in ("cpu", "cuda", "cpu"):
        found = results(build, gpu=device == "cuda", arguments={"device": device}, checks="mid-epoch-n")
        assert not_passed(found) == {}


def test_backward_in_another_thread(loop):
    result = loop("--size 16 --epochs 1 recomputes-elsewhere one-ahead", checks="sweep")["sweep"]
    assert "after resuming at step 3 of epoch 0" in result.message
    assert not_passed(loop("--size 16 --epochs 1 recomputes-elsewhere", checks="sweep")) == {}
