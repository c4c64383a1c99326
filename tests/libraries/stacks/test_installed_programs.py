"""Checks programs that come with a library, unmodified, and holds them to the verdicts that the page shows."""

import json

import pytest
from confirm_by_killing import after_a_kill
from installed_programs import PROGRAMS, RESUME, write_inputs
from page import PROGRAM_VERDICTS, release, write_page

import pytest_dataorder as dataorder


@pytest.mark.slow
def test_verdicts(results, tmp_path, monkeypatch, request):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    write_inputs(tmp_path)
    rows = {}
    for name, (shown, command) in PROGRAMS.items():
        ranks = 2 if name == "sft" else 1
        found = results(dataorder.Script(command, resume=RESUME), ranks=ranks)
        verdicts = {check: result.symptom or result.status for check, result in found.items()}
        rows[name] = {"program": shown, "ranks": ranks, "verdicts": verdicts}
    if request.config.getoption("record"):
        for name, (_, command) in PROGRAMS.items():
            resume = "--resume_from_checkpoint {dir}/checkpoint-5"
            outcome = after_a_kill(f"{command} --use_cpu --bf16=false", resume, 8, "tokens")
            assert outcome == ("same" if rows[name]["verdicts"]["sweep"] == "passed" else "differs"), name
        PROGRAM_VERDICTS.write_text(json.dumps({"trl": release("trl"), "rows": rows}, indent=1) + "\n")
        write_page()
    assert rows == json.loads(PROGRAM_VERDICTS.read_text())["rows"]
