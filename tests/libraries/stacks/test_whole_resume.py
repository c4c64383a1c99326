"""Whether the state continues, and what a kill during a save does. Held to the verdicts that the page shows."""

import json

import pytest
from confirm_by_killing import after_a_kill
from page import STATE_VERDICTS, release, write_page
from verdicts import PROGRAMS

import pytest_dataorder as dataorder

TRAINER = "with_transformers.py --output_dir {dir} --save_steps 4 --per_device_train_batch_size 4 --use_cpu"
RESUME = "--resume_from_checkpoint {dir}/checkpoint-8"

# The library, the set-up, its command, and for `torn` a file that a kill is to precede.
SETUPS = [
    ("transformers", "`Trainer`", TRAINER, "checkpoint-8/trainer_state.json"),
    ("transformers", "with `save_only_model`", f"{TRAINER} --save_only_model", None),
    ("lightning", "`ModelCheckpoint` after each epoch", "with_lightning.py {dir} cpu dropout", "last.ckpt"),
    ("lightning", "the same without dropout", "with_lightning.py {dir} cpu", None),
    ("accelerate", "`save_state`", "with_accelerate.py {dir} dropout", "step-008/optimizer.bin"),
    ("accelerate", "with `DataLoader(generator=...)`", "with_accelerate.py {dir} dropout own-generator", None),
]


@pytest.mark.slow
def test_verdicts(results, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    rows = []
    for library, setup, command, file in SETUPS:
        resume = "--resume_from_checkpoint {latest:checkpoint-*}" * (library == "transformers")
        script = dataorder.Script(f"{PROGRAMS}/{command}", resume=resume)
        found = results(script, **{"checks": ["state", "torn"], "max_states": 8} if file else {"checks": "state"})
        row = {"library": f"{library} {release(library)}", "setup": setup}
        rows.append(row | {check: result.symptom or result.status for check, result in found.items()})
        if file and any("cannot start from" in note for note in found["torn"].notes):
            rows[-1]["torn"] = "refuses"
        if request.config.getoption("record"):
            confirm(rows[-1], f"{PROGRAMS}/{command}", RESUME * (library == "transformers"), file)
    if request.config.getoption("record"):
        STATE_VERDICTS.write_text(json.dumps(rows, indent=1) + "\n")
        write_page()
    assert rows == json.loads(STATE_VERDICTS.read_text())


def confirm(row, command, resume, file):
    assert after_a_kill(command, resume, 10, "weights") == ("same" if row["state"] == "passed" else "differs"), row
    if row.get("torn") == "refuses":
        assert after_a_kill(command, resume, file, "weights") == "refuses", row


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "resume", "file"),
    [
        (TRAINER, "--resume_from_checkpoint True", "checkpoint-8/trainer_state.json"),
        ("with_accelerate.py {dir} dropout", "", "step-008/optimizer.bin"),
    ],
    ids=["transformers", "accelerate"],
)
def test_a_job_that_takes_the_newest_folder_is_stuck_after_a_kill(
    results, tmp_path, monkeypatch, command, resume, file
):
    monkeypatch.chdir(tmp_path)
    assert after_a_kill(f"{PROGRAMS}/{command}", resume, file, "weights") == "refuses"
    found = results(dataorder.Script(f"{PROGRAMS}/{command}", resume=resume), checks="progress", max_states=8)
    assert found["progress"].symptom == "stuck"
