"""A job sees what its launcher, its scheduler and its own settings would give it, or we say how it does not."""

import shlex
import sys

import pytest
from marks import slow
from sessions import TESTS, Project

import pytest_dataorder as dataorder

LIGHT = (TESTS / "support/programs/light.py").read_text()
CASES = TESTS / "corpus/cases/scripts"


@pytest.fixture
def check(check_resume, tmp_path, monkeypatch):
    """Checks light.py with some lines in front of it as `job.py`, and returns the cell."""
    monkeypatch.chdir(tmp_path)

    def check_with(lines, command="python job.py {dir}", program=LIGHT, **options):
        (tmp_path / "job.py").write_text(f"import os, sys, torch\n{lines}\n{program}")
        try:
            (cell,) = check_resume(dataorder.Script(command), **{"checks": "sweep", "max_cuts": 1, **options}).cells
        except dataorder.ResumeFailure as failure:
            (cell,) = failure.report.cells
        return cell

    return check_with


def kinds(cell):
    return [warning.kind() for warning in cell.warnings]


def in_a_shell(command):
    return f"bash -c {shlex.quote(command)}"


forked_and_as_it_is = pytest.mark.parametrize("wrap", [str, slow(in_a_shell)], ids=["forked", "as it is"])


@forked_and_as_it_is
@pytest.mark.parametrize(("variable", "symptom"), [slow("RANK", None), ("LOCAL_RANK", "overlap")])
def test_a_bug_that_needs_two_machines(check, wrap, variable, symptom):
    program = LIGHT.replace("order[place, rank]", f"order[place, int(os.environ['{variable}'])]")
    cell = check("", wrap("torchrun --nnodes=2 --nproc-per-node=1 job.py {dir}"), program, checks="partition")
    assert (cell.ranks, cell.results["partition"].symptom) == (2, symptom)


@pytest.mark.slow
def test_fewer_ranks_than_the_cluster_has_are_named(check):
    cell = check("", "torchrun --nnodes=4 --nproc-per-node=2 job.py {dir}", ranks=2)
    assert any("for 8 ranks on 4 machines, and was checked on 2" in note for note in cell.notes)


@forked_and_as_it_is
def test_a_restart_is_counted(check, wrap):
    program = LIGHT.replace('(out / "newest").exists()', 'int(os.environ["TORCHELASTIC_RESTART_COUNT"]) > 0')
    cell = check("", wrap("torchrun --max-restarts=3 job.py {dir}"), program)
    assert cell.results["sweep"].status == "passed", cell.results["sweep"].message


def test_a_lock_from_before_the_launcher_was_asked_still_passes(tmp_path):
    (tmp_path / "job.py").write_text(LIGHT)
    project = Project(tmp_path)
    command = "--checks=lock", "torchrun", "--nnodes=2", "job.py", "{dir}"
    assert project.command("--ranks=1", "--update-lock", *command).code == 0
    outcome = project.command(*command)
    assert (outcome.code, "The lock holds the order on 1 rank" in outcome.output) == (0, True), outcome.output


def test_a_library_is_imported_after_the_job_has_set_its_variable(check, tmp_path, monkeypatch):
    """As Keras reads KERAS_BACKEND."""
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "has_backends.py").write_text("import os\nbackend = os.environ.get('ITS_BACKEND', 'jax')")
    monkeypatch.syspath_prepend(packages)
    assert check("import has_backends").ok  # so that it is preloaded
    cell = check("os.environ['ITS_BACKEND'] = 'torch'; import has_backends; assert has_backends.backend == 'torch'")
    assert cell.ok, cell.results["sweep"].message


def test_counting_gpus_is_no_request_for_one(check):
    cell = check("assert torch.cuda.device_count() == 0")
    assert (cell.ok, cell.job.device, "ran-on-cpu" in kinds(cell)) == (True, "cpu", False)


FAILS_TO_LOAD_ON_CPUS = LIGHT.replace(
    "        saved = torch.load(checkpoint)\n",
    "        assert torch.cuda.is_available(), 'cannot restore to cpu:0'\n        saved = torch.load(checkpoint)\n",
)


@pytest.mark.parametrize(
    ("switch", "options", "status", "symptom"),
    [
        ("", {}, "passed", None),
        slow("one-ahead", {}, "failed", "skipped"),
        slow("", {"gpu": False}, "inconclusive", None),
    ],
)
def test_a_restart_that_crashes_only_on_cpus(check, switch, options, status, symptom):
    result = check("", f"python job.py {{dir}} {switch}", FAILS_TO_LOAD_ON_CPUS, **options).results["sweep"]
    assert (result.status, result.symptom) == (status, symptom), result.message


FSDP = f"accelerate launch --config_file {CASES}/configs/fsdp.yaml {CASES}/configured.py {{dir}} --fault-if FSDP,2,no"


@pytest.mark.slow
def test_fsdp_within_a_shell_script_is_fsdp(check):
    cell = check("", in_a_shell(FSDP))
    assert (cell.job.strategy, cell.results["sweep"].status) == ("FSDP2", "failed")


@pytest.mark.slow
def test_fsdp_never_passes_as_something_else(check):
    result = check("", FSDP, gpu=False).results["sweep"]
    assert (result.status, "configured for FSDP" in result.headline) == ("inconclusive", True)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "device", "kind"), [({}, "simulated gpu", "got"), ({"gpu": False}, "cpu", "ran")])
def test_fp16_has_its_loss_scaler_or_a_warning(check, options, device, kind):
    lines = "from accelerate import Accelerator; assert bool(Accelerator().scaler) == torch.cuda.is_available()"
    cell = check(lines, "accelerate launch --mixed_precision=fp16 job.py {dir}", **options)
    assert (cell.ok, cell.job.device) == (True, device)
    assert any(warning.kind().startswith(kind) and "fp16" in warning.text for warning in cell.warnings)


SAVES_ON_A_SIGNAL = f"{CASES}/train.py --out {{dir}} --save-every 5 --resume"
PASSES_IT_ON = f"python {SAVES_ON_A_SIGNAL} & job=$!; trap 'kill -TERM $job' TERM; wait $job"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "is_lost"),
    [
        (f"python {SAVES_ON_A_SIGNAL}", False),
        (f"torchrun {SAVES_ON_A_SIGNAL}", False),
        (f"torchrun --signals-to-handle=SIGINT {SAVES_ON_A_SIGNAL}", True),
        (in_a_shell(f"exec torchrun --nproc-per-node=2 {SAVES_ON_A_SIGNAL}"), False),
        (in_a_shell(f"exec torchrun --signals-to-handle=SIGINT {SAVES_ON_A_SIGNAL}"), True),
        (in_a_shell(f"{PASSES_IT_ON}; wait $job"), False),
        (in_a_shell(f"{PASSES_IT_ON}; true"), True),  # it leaves before the job has saved
    ],
    ids=range(7),
)
def test_a_signal_to_the_top_process(check, command, is_lost):
    cell = check("", command, checks="preempt")
    assert (cell.ok, "signal-stops-at-the-top" in kinds(cell)) == (True, is_lost), cell.results["preempt"].message


def test_scontrol_never_reaches_a_cluster(check, tmp_path, monkeypatch):
    scontrol = tmp_path / "bin/scontrol"
    scontrol.parent.mkdir()
    scontrol.write_text(f"#!{sys.executable}\nraise SystemExit('this is the real one')\n")
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(scontrol.parent), prepend=":")
    lines = f"""\
import subprocess
assert subprocess.check_output(['scontrol', 'show', 'hostnames'], text=True) == '127.0.0.1\\n'
for program in ('scontrol', '{scontrol}'):
    subprocess.check_call([program, 'requeue', os.environ['SLURM_JOB_ID']])
assert os.environ['SLURM_PROCID'] == '0'
"""
    cell = check(lines, "SLURM_JOB_ID=7 python job.py {dir}")
    assert cell.ok, cell.results["sweep"].message
