"""launch.json: launch lines as people paste them, through the `dataorder` command."""

import json
import shlex
import shutil

import pytest
from marks import slow
from sessions import Project
from tables import CASES

TABLE = json.loads((CASES / "launch.json").read_text())
IN_CI = (11,)
EXIT_CODES = {"passed": 0, "failed": 1, "refused": 2}


@pytest.mark.parametrize(
    "entry",
    [entry if number in IN_CI else slow(entry) for number, entry in enumerate(TABLE)],
    ids=lambda entry: entry["command"],
)
def test_the_table(tmp_path, entry):
    for name in ("train.py", "spawns.py", "job.sh"):
        shutil.copy(CASES / name, tmp_path)
    flags = [f"--{name}={entry[name]}" for name in ("resume", "restart", "steps") if name in entry]
    outcome = Project(tmp_path).command("--diagnose=0", *flags, *shlex.split(entry["command"]))
    expected = {check: verdict.split(":") for check, verdict in entry["expect"].items()}
    assert outcome.code == EXIT_CODES[expected.pop("*", ["failed"])[0]], outcome.output
    assert [words for words in entry.get("says", ()) if words not in outcome.output] == []
    for check, verdict in expected.items():
        (results,) = outcome.cells.values()
        assert [results[check]["status"], results[check]["symptom"]][: len(verdict)] == verdict, outcome.output
        assert results[check]["symptom"] not in ("crash", "hang"), outcome.output
