"""Scripts that are written for GPUs, or on a library."""

import pytest
import torch
from marks import slow
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from verdicts import PROGRAMS, not_passed, notes

import pytest_dataorder as dataorder

pytestmark = pytest.mark.usefixtures("no_diagnosis")

TRAINER = "with_transformers.py --output_dir {dir} --seed {seed} --save_steps 3 --per_device_train_batch_size 4"
FABRIC = "with_fabric.py +file={dir}/last.pt +seed={seed} +wrapped="


@pytest.mark.parametrize(
    ("sound", "broken", "symptom", "for_gpus"),
    [
        slow("for_gpus.py {dir} 0", "for_gpus.py {dir} 1", "repeated", True),
        slow("sharded.py {dir}", "sharded.py {dir} one-behind", "repeated", False),
        slow("sharded.py {dir} background cuda", "sharded.py {dir} background one-behind", "repeated", True),
        ("with_accelerate.py {dir}", "with_accelerate.py {dir} no-skip", "restarted", False),
        slow(f"{TRAINER} --bf16 --report_to wandb --push_to_hub", f"{TRAINER} --ignore_data_skip", None, True),
        slow("with_lightning.py {dir}", "with_lightning.py {dir} mid-epoch", None, True),
        slow(f"{FABRIC}false", f"{FABRIC}true", "wrong-epoch", True),
    ],
    ids=["cuda", "fsdp2", "fsdp2-async", "accelerate", "transformers", "lightning", "fabric-hydra"],
)
def test_a_sound_script_and_its_broken_twin(
    check_resume, script, sound, broken, symptom, for_gpus, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    resume = "--resume_from_checkpoint {latest:checkpoint-*}" if "transformers" in sound else ""
    name, _, arguments = sound.partition(" ")
    (cell,) = check_resume(dataorder.Script(f"'{PROGRAMS / name}' {arguments}", resume=resume), ranks=2).cells
    assert not_passed(cell.results) == {}
    others = [warning.text for warning in cell.warnings if warning.kind() != "resume-rereads"]
    assert (["GPU" in note for note in others], notes(cell.results)) == ([True] * for_gpus, set())
    result = script(broken, resume, ranks=2, checks="sweep")["sweep"]
    assert result.status == "failed"
    assert result.symptom in ([symptom] if symptom else ["repeated", "restarted", "reshuffled"])
    assert list(tmp_path.iterdir()) == []  # Hydra and Lightning log into the working folder


@pytest.mark.parametrize("restores", [True, False])
def test_a_factory_for_gpus(check_resume, restores):
    def train(job):
        torch.cuda.set_device(job.rank)
        rows = torch.arange(32, device="cuda")
        loader = StatefulDataLoader(rows, 4, sampler=DistributedSampler(rows, seed=job.seed))
        start = 0
        if job.resume_from:
            start, state = torch.load(job.resume_from / f"{job.rank}.pt", map_location="cuda")
            if restores:
                loader.load_state_dict(state)
        for epoch in range(start, job.epochs):
            loader.sampler.set_epoch(epoch)
            for batch in loader:
                job.record(batch.cuda(), epoch=epoch)
                state = epoch, loader.state_dict()
                job.checkpoint(lambda folder, state=state: torch.save(state, folder / f"{job.rank}.pt"))

    known = {} if restores else {"mid-epoch-n:restarted": "it loads nothing"}
    (cell,) = check_resume(train, ranks=2, checks=["mid-epoch-n", "repeat"], known=known).cells
    assert not_passed(cell.results) == ({} if restores else {"mid-epoch-n": "restarted"})
    assert "asked for a GPU" in cell.notes[0]


@pytest.mark.slow
def test_a_trainer_that_saves_only_its_model(script):
    resume = "--resume_from_checkpoint {latest:checkpoint-*}"
    assert script(TRAINER, resume, checks="state")["state"].status == "passed"
    result = script(f"{TRAINER} --save_only_model", resume, checks="state")["state"]
    assert "`exp_avg` of AdamW for `transformer.wte.weight` is missing" in result.headline
