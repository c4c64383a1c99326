"""The libraries' code for GPUs, on the simulated GPU. Held to the verdicts that the page shows."""

import json

import pytest
from confirm_by_killing import after_a_kill
from page import GPU_VERDICTS, release, write_page
from verdicts import PROGRAMS

import pytest_dataorder as dataorder

TRAINER = "with_transformers.py --output_dir {dir} --save_steps 4 --per_device_train_batch_size 4"
FABRIC = "with_fabric.py +file={dir}/last.pt +seed=0 +wrapped=false +precision="

SETUPS = [
    ("accelerate", "`save_state`, `fp16`", "with_accelerate.py {dir} dropout fp16"),
    ("transformers", "`Trainer`, `fp16`", f"{TRAINER} --fp16"),
    ("transformers", "`Trainer`, `bf16`", f"{TRAINER} --bf16"),
    ("lightning", "`16-mixed`, without dropout", "with_lightning.py {dir} fp16"),
    ("lightning", "the same with dropout", "with_lightning.py {dir} fp16 dropout"),
    ("fabric", "`bf16-mixed`, without dropout", f"{FABRIC}bf16-mixed"),
    ("fabric", "the same with `16-mixed`", f"{FABRIC}16-mixed"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("library", "setup", "command"), SETUPS, ids=[command for *_, command in SETUPS])
def test_verdicts(results, tmp_path, monkeypatch, request, library, setup, command):
    monkeypatch.chdir(tmp_path)
    resume = "--resume_from_checkpoint {latest:checkpoint-*}" * (library == "transformers")
    checks = "state" if setup.startswith("the same") else "all"
    row = {"library": f"{library} {release(library)}", "setup": setup, "checks": checks}
    for ranks in (1, 2):
        budget = {"max_states": 6} if checks == "all" else {}
        found = results(
            dataorder.Script(f"{PROGRAMS}/{command}", resume=resume), gpu=True, ranks=ranks, checks=checks, **budget
        )
        assert [
            result.message for result in found.values() if not result.ok and result.symptom in (None, "crash")
        ] == []
        row[f"ranks{ranks}"] = {check: result.symptom for check, result in found.items() if not result.ok}
    if request.config.getoption("record"):
        monkeypatch.setenv("WITH_A_SIMULATED_GPU", "1")
        resume = resume.replace("{latest:checkpoint-*}", "{dir}/checkpoint-8")
        if library != "fabric":  # a scaler's lost counter takes 2,000 steps to reach the weights
            expected = "differs" if "state" in row["ranks1"] else "same"
            assert after_a_kill(f"{PROGRAMS}/{command}", resume, 10, "weights") == expected
        GPU_VERDICTS.write_text(json.dumps(json.loads(GPU_VERDICTS.read_text()) | {command: row}, indent=1) + "\n")
        write_page()
    assert row == json.loads(GPU_VERDICTS.read_text())[command]
