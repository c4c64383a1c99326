"""A report says what was run and compared, and a check that compared nothing does not pass."""

from script_tables import CASES
from sessions import Project

import pytest_dataorder as dataorder
from pytest_dataorder.records.results import Evidence

LATE_SAVE = """
import copy, os, sys, torch
torch.manual_seed(0)
rows, model, file, first = torch.randn(600, 2, 4), torch.nn.Linear(4, 1), f"{sys.argv[1]}/last.pt", 0
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
if os.path.exists(file):
    first, weights = torch.load(file)
    model.load_state_dict(weights)
for step in range(first, 600):
    if step == 510:
        kept = step, copy.deepcopy(model.state_dict())
    if step == 590:
        torch.save(kept, file)
    optimizer.zero_grad()
    (model(rows[step]) - 1).abs().mean().backward()
    optimizer.step()
"""


def test_a_report_says_what_was_run_and_compared(check_resume):
    script = dataorder.Script([CASES / "evidence.py", "{dir}"])
    (cell,) = check_resume(script, ranks=2, checks=["sweep", "repeat", "state"]).cells
    # Checkpoints at steps 5, 10, 15 and 20 of 24, on two ranks. Each of 6 parameters has 3 buffers in AdamW.
    batches = 2 * (19 + 14 + 9 + 4)
    assert {check: result.evidence for check, result in cell.results.items()} == {
        "repeat": Evidence(batches=48),
        "sweep": Evidence(restarts=4, batches=batches),
        "state": Evidence(restarts=4, batches=batches, tensors=4 * 2 * 6 * 4),
    }
    report = cell.to_dict()
    job = {"ranks": 2, "device": "cpu", "strategy": "DDP", "precision": "float32", "steps": 24, "checkpoints": 4}
    assert report["job"] == job | {"epochs": 3}
    assert report["results"]["sweep"]["evidence"] == {
        "restarts": 4,
        "batches": batches,
        "samples": 0,
        "tensors": 0,
        "reread": 0,
    }


def test_a_report_has_the_simulated_gpu_and_its_precision(check_resume):
    script = dataorder.Script([CASES / "gpu.py", "{dir}", "--device", "if-available"])
    (cell,) = check_resume(script, ranks=1, checks="repeat", gpu=True).cells
    assert (cell.job.device, cell.job.strategy, cell.job.precision) == ("simulated gpu", "unwrapped", "float16")


def test_state_does_not_pass_if_it_compared_no_tensor(results, tmp_path):
    """Late in a run, the state is recorded only near a save. This script saves a step from long before."""
    Project(tmp_path).write("late_save.py", LATE_SAVE, prelude="")
    found = results(dataorder.Script([tmp_path / "late_save.py", "{dir}"]), checks=["sweep", "state"])
    assert (found["sweep"].status, found["state"].status) == ("passed", "inconclusive")
    assert "no tensors could be compared" in found["state"].message
