"""The state beside the model and its optimizer, and what a restart saves later."""

from copy import deepcopy

import numpy
import pytest
import torch
import torch.distributed.checkpoint as dcp
from marks import slow
from torch import nn
from torch.utils.data import DataLoader, random_split

WRITERS = {
    "torch": lambda shadow, folder: torch.save(shadow, folder / "shadow.pt"),
    "numpy": lambda shadow, folder: numpy.savez(folder / "shadow.npz", **shadow),
    "safetensors": lambda shadow, folder: save_file(shadow, folder / "shadow.safetensors"),
    "dcp": lambda shadow, folder: dcp.save(shadow, checkpoint_id=folder / "shadow"),
}


def save_file(tensors, path):
    pytest.importorskip("safetensors.torch").save_file(tensors, path)


class EarlyStopper:
    def __init__(self):
        self.best, self.wait = float("inf"), 0

    def step(self, score):
        self.best, self.wait = min(self.best, score), 0 if score < self.best else self.wait + 1

    def state_dict(self):
        return vars(self)

    def load_state_dict(self, state):
        vars(self).update(state)


def training(lost=None, writer="torch", augments=False):
    def train(job):
        torch.manual_seed(0)
        rows, model = torch.randn(16, 4), nn.Linear(4, 3)
        ema, optimizer = deepcopy(model).requires_grad_(False), torch.optim.SGD(model.parameters(), 0.01)
        shadow = {name: value.clone() for name, value in model.state_dict().items()}
        scaler, stopper = torch.amp.GradScaler("cpu", growth_interval=2), EarlyStopper()
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=99)
        parts = {"model": model, "ema": ema, "scaler": scaler, "plateau": plateau, "stopper": stopper}
        done = 0
        if job.resume_from:
            done, states, kept = torch.load(job.resume_from / "state.pt")
            shadow = shadow if lost == "shadow" else dict(zip(shadow, map(torch.tensor, kept), strict=True))
            for name in parts.keys() - {lost}:
                parts[name].load_state_dict(states[name])

        def save(folder):
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save((done, states, [each.tolist() for each in shadow.values()]), folder / "state.pt")
            WRITERS[writer](shadow, folder)

        while done < 4 * job.epochs:
            batch = rows.split(4)[done % 4] + augments * torch.randn(4, 4) / 10
            job.record({"x": batch, "id": torch.arange(4) + done % 4 * 4}, epoch=done // 4)
            scaler.scale(loss := model(batch).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            for weight, *averages in zip(model.parameters(), ema.parameters(), shadow.values(), strict=True):
                for average in averages:
                    average.lerp_(weight.detach(), 0.1)
            for judge in (plateau, stopper):
                judge.step(loss.item())
            done += 1
            job.checkpoint(save)

    return train


@pytest.mark.parametrize("augments", [False, True])
def test_a_job_that_restores_everything_passes(results, augments):
    result = results(training(augments=augments), checks="state", allow={"values": augments})["state"]
    assert (result.status, result.notes) == ("passed", ())


@pytest.mark.parametrize(
    ("lost", "symptom", "said"),
    [
        ("ema", "weights", "`ema` (test_parts.py:"),
        ("scaler", "optimizer", "`scale` of `scaler`"),
        ("plateau", "schedule", "`best` of `plateau`"),
        ("stopper", "schedule", "`best` of `stopper`"),
        ("shadow", "saved", "shadow.pt has other values in `weight`"),
    ],
)
def test_a_lost_part_is_named_beside_other_draws(results, lost, symptom, said):
    result = results(training(lost, augments=True), checks="state", allow={"values": True})["state"]
    assert (result.symptom, said in result.headline) == (symptom, True), result.headline


@pytest.mark.parametrize("writer", [slow("numpy"), "safetensors", slow("dcp")])
def test_other_formats_are_read(results, writer):
    assert results(training(None, writer), checks="state")["state"].status == "passed"
    assert results(training("shadow", writer), checks="state")["state"].symptom == "saved"


@pytest.mark.parametrize(("lost", "ignore"), [("shadow", ["shadow.pt"]), slow("ema", ["ema", "state.pt"])])
def test_ignore_takes_the_name_in_the_message(results, lost, ignore):
    result = results(training(lost), checks="state", ignore=ignore)["state"]
    assert (result.status, result.notes) == ("passed", ())


def drawing(fault):
    def train(job):
        first = int((job.resume_from / "epoch").read_text()) if job.resume_from else 0
        torch.manual_seed(first)
        labels = torch.randperm(16, generator=None if fault == "drawn-labels" else torch.Generator().manual_seed(0))
        labels = labels.roll(int(fault == "shifted-labels" and first > 0))
        rows = random_split(range(16), [12, 4])[0] if fault == "drawn-split" else range(16)
        for epoch in range(first, job.epochs):
            for index in DataLoader(rows, 4, shuffle=True):
                job.record({"id": index, "x": index + torch.randn(4), "y": labels[index]}, epoch=epoch)
            job.checkpoint(lambda folder, epoch=epoch: (folder / "epoch").write_text(str(epoch + 1)))

    return train


@pytest.mark.parametrize("fault", [None, "shifted-labels", "drawn-labels", "drawn-split"])
def test_only_other_draws_are_harmless(results, fault):
    result = results(drawing(fault), checks="epoch-end", ids=lambda batch: batch["id"])["epoch-end"]
    assert (result.status, result.harmless) == ("failed", fault is None)
