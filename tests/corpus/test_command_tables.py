"""Rows of the tables in cases/scripts, through the `dataorder` command. See cases/README.md."""

import shlex
import shutil
from operator import itemgetter

import pytest
from folders import contents
from marks import slow
from script_tables import CASES, assert_verdicts, entries, name_with_ranks
from sessions import Project

EXIT_CODES = {"passed": 0, "failed": 1, "refused": 2}
LAUNCH_LINES = entries("launch.json")
# These cannot be forked, so each of their runs imports torch anew.
NOT_FORKED = [entry for entry in LAUNCH_LINES if entry["command"].startswith(("bash", "python spawns.py"))]


def assert_launch_holds(tmp_path, entry, *limits):
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)
    kept = tmp_path / entry.get("keeps", "mine")
    before = contents(kept)
    flags = [f"--{name}={entry[name]}" for name in ("resume", "restart", "steps", "checks") if name in entry]
    outcome = Project(tmp_path).command("--diagnose=0", *limits, *flags, *shlex.split(entry["command"]))
    expected = {check: verdict.split(":") for check, verdict in entry["expect"].items()}
    passes = bool(expected) and all(verdict == ["passed"] for verdict in expected.values())
    assert outcome.code == EXIT_CODES[expected.pop("*", ["passed" if passes else "failed"])[0]], outcome.output
    assert contents(kept) == before
    assert [words for words in entry.get("says", ()) if words not in outcome.output] == []
    for check, verdict in expected.items():
        (results,) = outcome.cells.values()
        assert [results[check]["status"], results[check]["symptom"]][: len(verdict)] == verdict, outcome.output
        assert results[check]["symptom"] not in ("crash", "hang"), outcome.output
    return outcome


@pytest.mark.parametrize(
    "entry", [slow(entry) if entry in NOT_FORKED else entry for entry in LAUNCH_LINES], ids=itemgetter("command")
)
def test_launch(tmp_path, entry):
    """Launch lines as people paste them."""
    assert_launch_holds(tmp_path, entry)


@pytest.mark.parametrize("entry", NOT_FORKED, ids=itemgetter("command"))
def test_launch_from_one_checkpoint(tmp_path, entry):
    """The slow rows of `test_launch`, made short enough for CI. `sweep` is the only check that they name."""
    assert_launch_holds(tmp_path, entry, "--checks=sweep", "--max-cuts=1")


@pytest.mark.parametrize("entry", entries("configured.json"), ids=itemgetter("command"))
def test_configured(tmp_path, entry):
    """Jobs that their launcher's variables and config files set up, and one without {dir}."""
    outcome = assert_launch_holds(tmp_path, entry)
    assert ("top process" in outcome.output) == ("says" in entry)


@pytest.mark.slow
@pytest.mark.parametrize("entry", entries("verdicts.json"), ids=name_with_ranks)
def test_verdicts(tmp_path, entry):
    flags = [f"--ranks={entry['ranks']}", f"--resume={entry['resume']}", f"--checks={entry.get('checks', 'default')}"]
    file, *arguments = shlex.split(entry["command"])
    outcome = Project(tmp_path).command(*flags, CASES / file, *arguments)
    (results,) = outcome.cells.values()
    assert_verdicts(entry, {check: (result["status"], result["symptom"]) for check, result in results.items()})
    loses_state = "no-scheduler" in arguments  # that fails by default, although the entry asks only about the data
    assert outcome.code == (loses_state or any(verdict != "passed" for verdict in entry["expect"].values()))
