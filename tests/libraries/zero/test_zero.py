"""A DeepSpeed ZeRO job gets the verdict that real restarts give, and is run as a DeepSpeed job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from libraries.stacks.confirm_by_killing import rank_variables
from sessions import TESTS

import pytest_dataorder as dataorder

ZERO = Path(__file__).with_name("zero.py")
CONFIGURED = TESTS / "corpus/cases/scripts/configured.py"
BUGS = [("", {}), ("one-ahead", {"sweep": "skipped"}), ("no-optimizer", {"state": "optimizer"})]


@pytest.fixture
def check(check_resume, no_diagnosis):
    def check_command(command, **options):
        try:
            (cell,) = check_resume(dataorder.Script(command), checks=["sweep", "state"], **options).cells
        except dataorder.ResumeFailure as failure:
            (cell,) = failure.report.cells
        return cell

    return check_command


def failures(cell):
    return {name: result.symptom or result.status for name, result in cell.results.items() if not result.ok}


@pytest.mark.parametrize(("switch", "expected"), BUGS)
@pytest.mark.parametrize("stage", [1, 2, 3])
def test_under_torchrun(check, stage, switch, expected):
    cell = check(f"torchrun --nproc-per-node=2 {ZERO} {{dir}} {stage} {switch}")
    assert (cell.ranks, cell.job.strategy, failures(cell)) == (2, "DeepSpeed", expected)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_restarts_without_the_plugin_agree(tmp_path, stage):
    def last_loss(folder, *switches):
        command = [sys.executable, ZERO, tmp_path / folder, str(stage), *switches]
        compiled = {"TORCH_EXTENSIONS_DIR": str(tmp_path.parent / "extensions")}  # DeepSpeed builds its all-reduce
        environments = [os.environ | compiled | variables for variables in rank_variables(2)]
        ranks = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for env in environments]
        outputs = [rank.communicate()[0] for rank in ranks]
        assert [rank.returncode for rank in ranks] == [0, 0]
        return outputs[0].rpartition("last loss")[2].split()[0]

    uninterrupted = last_loss("whole")
    last_loss("half", "half")
    for switch, expected in BUGS:
        shutil.copytree(tmp_path / "half", tmp_path / f"restart-{switch}")
        assert (last_loss(f"restart-{switch}", switch) == uninterrupted) == (not expected)


@pytest.mark.parametrize(("switch", "expected"), BUGS[:2])
def test_under_its_own_launcher(check, switch, expected):
    cell = check(f"deepspeed --num_gpus=2 {ZERO} {{dir}} 2 {switch}", max_cuts=1)
    assert (cell.ranks, cell.job.strategy, failures(cell)) == (2, "DeepSpeed", expected)


@pytest.fixture
def under_accelerate(tmp_path):
    def command(settings="zero_stage: 2", precision="no"):
        config = tmp_path / "config.yaml"
        config.write_text(
            f"distributed_type: DEEPSPEED\nnum_processes: 2\nmixed_precision: '{precision}'\n"
            f"deepspeed_config: {{gradient_accumulation_steps: 1, {settings}}}\n"
        )
        return f"accelerate launch --config_file {config} {CONFIGURED} {{dir}}"

    return command


@pytest.mark.parametrize("stage", [2, 3])
def test_under_accelerate(check, under_accelerate, stage):
    command = under_accelerate(f"zero_stage: {stage}")
    cell = check(command)
    assert (cell.job.strategy, failures(cell)) == ("DeepSpeed", {})
    assert "sweep" in failures(check(f"{command} --fault-if DEEPSPEED,2,no"))


def test_without_the_simulated_gpu_accelerate_would_leave_it_out(check, under_accelerate):
    result = check(under_accelerate(), gpu=False).results["sweep"]
    assert (result.status, "configured for DeepSpeed" in result.headline) == ("inconclusive", True)
