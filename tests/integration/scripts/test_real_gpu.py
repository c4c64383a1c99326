"""The tests that need a GPU, which `tox -e gpu` runs: `--real-gpu`, and the simulated GPU against a real one."""

import os
import shlex
import subprocess
from operator import itemgetter

import pytest
import torch
from gpus import errors_of_the_behaviours
from script_tables import CASES, entries, name
from sessions import Project
from verdicts import PROGRAMS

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
    assert verdicts(entry, gpu=True) == verdicts(entry, gpu="real")


def test_torchrun_gives_the_same_verdicts(monkeypatch):
    monkeypatch.chdir(CASES)
    assert verdicts(ENTRIES[0], launch="torchrun") == verdicts(ENTRIES[0], gpu="real")


@pytest.fixture
def check(tmp_path):
    """Runs the command on one GPU, and returns the verdict of each check. It fails if a process is left behind."""

    def command(*words):
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
        outcome = Project(tmp_path).command("--real-gpu", "--diagnose=0", *words, CUDA_VISIBLE_DEVICES=first_gpu)
        print(outcome.output)
        (results,) = outcome.cells.values()
        return {name: ":".join(filter(None, [it["status"], it["symptom"]])) for name, it in results.items()}

    return command


def failures(found):
    return {name: verdict for name, verdict in found.items() if verdict not in ("passed", "skipped")}


@pytest.mark.parametrize("entry", entries("kernels.json"), ids=itemgetter("command"))
def test_kernels(check, entry):
    command = shlex.split(entry["command"].replace("kernels.py", shlex.quote(str(CASES / "kernels.py"))))
    found = check(f"--checks={entry['checks']}", *command)
    expected = dict(entry["expect"])
    if expected.pop("*", None):
        assert failures(found) == {}
    assert {name: found[name][: len(verdict)] for name, verdict in expected.items()} == expected


@pytest.mark.parametrize(("flag", "failing"), [("", set()), ("--ignore_data_skip", {"sweep"})])
def test_a_trainer_in_bf16(check, flag, failing):
    pytest.importorskip("transformers")
    arguments = f"--output_dir {{dir}} --bf16 --save_steps 5 --per_device_train_batch_size 4 {flag}".split()
    resume = "--resume=--resume_from_checkpoint {latest:checkpoint-*}"
    found = check("--checks=sweep,state", resume, PROGRAMS / "with_transformers.py", *arguments)
    assert failures(found).keys() == failing


@pytest.mark.parametrize(("switch", "expected"), [("", {}), ("one-behind", {"sweep": "failed:repeated"})])
def test_fsdp2_on_two_ranks_and_one_gpu(check, switch, expected):
    command = "torchrun", "--nproc-per-node=2", PROGRAMS / "sharded.py", "{dir}", "cuda", switch
    assert failures(check("--checks=sweep,state", *command)) == expected


@pytest.mark.parametrize(("switch", "expected"), [("", {}), ("one-ahead", {"sweep": "failed:skipped"})])
def test_a_triton_kernel(check, switch, expected):
    pytest.importorskip("triton")
    assert failures(check("--checks=sweep,state", PROGRAMS / "on_a_gpu.py", "{dir}", "triton", switch)) == expected


def test_a_cuda_graph_is_our_limit(check):
    assert list(failures(check(PROGRAMS / "on_a_gpu.py", "{dir}", "graphed")).values()) == ["inconclusive"]


@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="other tests take memory meanwhile")
def test_no_gpu_memory_stays_taken(check):
    query = ["nvidia-smi", "--query-compute-apps=pid", "--format=csv,noheader"]
    before = set(subprocess.check_output(query, text=True).split())
    assert failures(check(PROGRAMS / "on_a_gpu.py", "{dir}")) == {}
    assert set(subprocess.check_output(query, text=True).split()) <= before


@pytest.mark.parametrize("gpu", [False, True])
def test_a_forked_rank_uses_none(results, gpu):
    def build(job):
        rows = torch.arange(16).cuda()
        assert torch._C._cuda_getDeviceCount() == 0
        return torch.utils.data.DataLoader(rows, 4)

    assert results(build, gpu=gpu, checks="repeat")["repeat"].status == "passed"
