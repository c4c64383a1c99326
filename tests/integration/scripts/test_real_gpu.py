"""The stand-in is a claim about real GPUs. `tox -e gpu` holds it to one."""

import pytest
import torch
from gpus import errors_of_the_behaviours
from script_tables import CASES, entries, name

import pytest_dataorder as dataorder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no GPU")

# A real GPU cannot be hidden from a script that is to run on it, so these are the entries that use one.
ENTRIES = [entry for entry in entries("gpu.json") if "if-available" not in entry["command"] or "gpu" in entry]


def verdicts(entry, **how):
    script, checks = dataorder.Script(entry["command"]), entry.get("checks", "default").split(",")
    (cell,) = dataorder.run(script, check=False, ranks=1, checks=checks, diagnose=0, **how).cells
    return {check: (result.status, result.symptom) for check, result in cell.results.items()}


def test_a_gpu_behaves_as_we_say(tmp_path):
    assert "\n".join(filter(None, errors_of_the_behaviours(tmp_path).values())) == ""


@pytest.mark.parametrize("entry", ENTRIES, ids=name)
def test_the_verdicts_are_the_same(monkeypatch, entry):
    monkeypatch.chdir(CASES)
    assert verdicts(entry, gpu=True) == verdicts(entry, launch="torchrun")


@pytest.mark.parametrize("gpu", [False, True])
def test_a_forked_rank_uses_none(results, gpu):
    def build(job):
        rows = torch.arange(16).cuda()
        assert torch._C._cuda_getDeviceCount() == 0
        return torch.utils.data.DataLoader(rows, 4)

    assert results(build, gpu=gpu, checks="repeat")["repeat"].status == "passed"
