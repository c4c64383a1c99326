"""`--real-gpu` on a machine that only seems to have GPUs. test_real_gpu.py has the tests that need real ones."""

import json
import os
import shutil
from operator import itemgetter

import pytest
from marks import slow
from script_tables import CASES, entries
from sessions import SUPPORT, Project
from verdicts import PROGRAMS

IMITATION = SUPPORT / "imitated_gpus"
ON_A_GPU = PROGRAMS / "on_a_gpu.py"
TWO_RANKS = "torchrun", "--nproc-per-node=2"


@pytest.fixture
def check(tmp_path):
    def command(*words, gpus=1, free=80_000, flags=("--real-gpu",)):
        rows = "\n".join(f"{index}, GPU-{index}abc, {free}, NVIDIA H100" for index in range(gpus))
        variables = {"PATH": f"{IMITATION}:{os.environ['PATH']}", "PYTHONPATH": f"{IMITATION}:{SUPPORT}"}
        return Project(tmp_path).command("-v", "--diagnose=0", *flags, *words, IMITATED_GPUS=rows, **variables)

    return command


@pytest.fixture(autouse=True)
def all_gpus_are_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def failures(outcome):
    (results,) = outcome.cells.values()
    bad = {name: result for name, result in results.items() if result["status"] not in ("passed", "skipped")}
    return {name: result["symptom"] or result["status"] for name, result in bad.items()}


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this machine may have a GPU")
def test_without_a_gpu_nothing_is_started(tmp_path):
    outcome = Project(tmp_path).command("-v", "--real-gpu", ON_A_GPU, "{dir}")
    assert outcome.code == 2
    assert "--real-gpu needs an NVIDIA GPU, and this machine has no nvidia-smi; --gpu simulates one" in outcome.output
    assert "run 1" not in outcome.output


@pytest.mark.parametrize(
    ("gpus", "joins"), [(1, "on 1 GPUs as host dataorder-1"), slow(4, "on 2 GPUs as host None")], ids=["shared", "own"]
)
def test_two_ranks_get_nccl_on_any_number_of_gpus(check, gpus, joins):
    outcome = check("--checks=sweep", "--max-cuts=1", *TWO_RANKS, CASES / "kernels.py", "{dir}", "--width=4", gpus=gpus)
    assert outcome.code == 0, outcome.output
    assert f"joins by nccl {joins}, through lo" in outcome.output


@pytest.mark.slow
@pytest.mark.parametrize("entry", entries("kernels.json"), ids=itemgetter("command"))
def test_the_kernels_at_a_small_size(check, entry):
    command = [str(CASES / word) if word == "kernels.py" else word for word in entry["command"].split()]
    outcome = check(f"--checks={entry['checks']}", *command, "--width=32", "--length=16")
    expected = {name for name, verdict in entry["expect"].items() if verdict != "passed"}
    assert failures(outcome).keys() == expected, outcome.output


@pytest.mark.slow
@pytest.mark.parametrize(("switch", "expected"), [("", {}), ("one-behind", {"sweep": "repeated"})])
@pytest.mark.parametrize("shell", [(), ("bash", "-c", '"$@"', "bash")], ids=["forked", "as it is"])
def test_fsdp2_on_two_ranks_and_one_gpu(check, shell, switch, expected):
    command = *shell, *TWO_RANKS, PROGRAMS / "sharded.py", "{dir}", "cuda", switch
    outcome = check("--checks=sweep", "--max-cuts=1", *command)
    assert failures(outcome) == expected, outcome.output
    assert "joins by nccl on 1 GPUs as host dataorder-1" in outcome.output


@pytest.mark.parametrize(("free", "is_repeated"), [(80_000, True), slow(2_000, False)], ids=["room for two", "for one"])
def test_a_run_that_lacks_memory_beside_others_is_repeated_alone(check, free, is_repeated):
    outcome = check("--checks=sweep", ON_A_GPU, "{dir}", "needs-it-all", free=free)
    assert (outcome.code, outcome.report["cells"][0]["warnings"]) == (0, []), outcome.output
    assert ("it ran out of GPU memory beside other runs" in outcome.output) == is_repeated


@pytest.mark.slow
@pytest.mark.parametrize(("switch", "result"), [("never-fits", "inconclusive"), ("loading-does-not-fit", "crash")])
def test_only_a_restart_is_blamed_for_lacking_memory(check, switch, result):
    outcome = check("--checks=sweep", ON_A_GPU, "{dir}", switch)
    assert failures(outcome) == {"sweep": result}, outcome.output


def test_a_cuda_graph_gets_one_message(check):
    outcome = check(ON_A_GPU, "{dir}", "graphed")
    assert list(failures(outcome).values()) == ["inconclusive"], outcome.output
    assert "captures a CUDA graph" in outcome.output
    assert "That is a limit of pytest-dataorder" in outcome.output


@pytest.mark.slow
def test_a_lock_from_a_real_gpu_is_checked_only_on_request(check, tmp_path):
    command = "--checks=lock", shutil.copy(ON_A_GPU, tmp_path), "{dir}"
    assert check("--update-lock", *command).code == 0
    (entry,) = json.loads((tmp_path / "on_a_gpu.dataorder.lock").read_text())["cells"].values()
    assert entry["gpu"] == "real"
    assert check(*command).code == 0
    unasked = Project(tmp_path).command(*command)
    assert (failures(unasked), "Add --real-gpu" in unasked.output) == ({"lock": "inconclusive"}, True)


@pytest.mark.slow
def test_a_factory_finds_a_group_for_both_devices(tmp_path):
    project = Project(tmp_path)
    project.write(
        "test_it.py",
        """
        import threading
        import torch
        import pytest_dataorder as dataorder

        @dataorder.resume_matrix(ranks=2, gpu="real", checks="repeat")
        def test_it(job):
            torch.cuda.set_device(job.rank)
            rows = torch.arange(16.0)
            moved = [rows.cuda(job.rank), rows.to(job.rank), rows.to(f"cuda:{job.rank}")]
            moved.append(torch.ones(1, device=job.rank))
            moved.append(torch.nn.Linear(1, 1).to(torch.device("cuda", job.rank)).weight)
            thread = threading.Thread(target=lambda: moved.append(rows.to(torch.device("cuda", job.rank))))
            thread.start()
            thread.join()
            assert ([str(tensor.device) for tensor in moved], torch.cuda.device_count()) == (["cuda:0"] * 6, 2)
            return torch.utils.data.DataLoader(rows[job.rank :: 2], 2)
        """,
        prelude="",
    )
    variables = {"PATH": f"{IMITATION}:{os.environ['PATH']}", "PYTHONPATH": str(IMITATION)}
    # pytest's assertion rewriter imports an installed plugin itself, so the imitation would not see those imports.
    outcome = project.run("-rP", "--assert=plain", IMITATED_GPUS="0, GPU-0abc, 80000, NVIDIA H100", **variables)
    assert outcome.code == 0, outcome.output
    assert "joins by cpu:gloo,cuda:nccl on 1 GPUs as host dataorder-1" in outcome.output
