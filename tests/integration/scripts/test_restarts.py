"""How a script's restarts are run.

The default checks follow most restarts for a few batches, and still find the bugs that show late.
"""

import logging
import os
import re
import subprocess
import sys

import pytest
from marks import slow
from verdicts import PROGRAMS, not_passed, notes

# For each bug: the steps at which a kill shows it, and the check that has to fail.
BUGS = {
    "next-epoch-after-epoch-0": ([7], "sweep"),
    "next-epoch-ends-early": ([7], "sweep"),
    "tail-after-an-epochs-end": ([21], "sweep"),
    "one-epoch-too-many": ([7], "sweep"),
    "next-epoch-after-a-second-restart": ([7, 27], "twice"),
}


def last_line(folder, bug, kills):
    folder.mkdir()
    command = [sys.executable, PROGRAMS / "late.py", folder, bug]
    for step in kills:
        assert subprocess.run(command, env=os.environ | {"DIE_AT": str(step)}, check=False).returncode == 9
    return subprocess.check_output(command, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_real_kills_show_each_bug(tmp_path, bug):
    kills, _ = BUGS[bug]
    whole = last_line(tmp_path / "whole", bug, [])
    assert last_line(tmp_path / "fixed", "none", kills) == whole != last_line(tmp_path / "broken", bug, kills)


@pytest.mark.parametrize("bug", BUGS)
def test_the_default_checks_find_it(script, bug):
    assert list(not_passed(script(f"late.py {{dir}} {bug}"))) == [BUGS[bug][1]]


@pytest.mark.parametrize(("bug", "status"), [("none", "passed"), ("next-epoch-after-a-second-restart", "failed")])
def test_with_large_checkpoints_twice_makes_fewer_restarts_and_still_finds_it(script, monkeypatch, bug, status):
    monkeypatch.setattr("pytest_dataorder.checks.runs.copies.LARGE_CHECKPOINT", 0)
    result = script(f"late.py {{dir}} {bug}", checks="twice")["twice"]
    assert (result.status, result.evidence.restarts <= 2) == (status, True)


def batches_trained(caplog):
    return sum(int(batches) for batches in re.findall(r"\): (\d+) batch", caplog.text))


def test_the_fixed_version_passes_on_fewer_batches_unless_sweep_is_named(script, caplog):
    caplog.set_level(logging.INFO, "pytest_dataorder")
    default = script("late.py {dir}")
    by_default = batches_trained(caplog)
    caplog.clear()
    named = script("late.py {dir}", checks=["default", "sweep"])

    assert not_passed(default) == not_passed(named) == {}
    assert default["sweep"].evidence.restarts == named["sweep"].evidence.restarts == 15
    assert named["sweep"].evidence.batches == sum(range(5, 80, 5))
    assert default["sweep"].evidence.batches < named["sweep"].evidence.batches / 3
    assert by_default < batches_trained(caplog) * 0.6


@pytest.mark.parametrize("switches", ["", slow("compressed"), "compressed lenient"])
def test_a_checkpoint_that_holds_its_absolute_path(script, switches):
    """Restarts run side by side, each in a folder of its own, though checkpoints name their files by path."""
    sound = script(f"light.py {{dir}} {switches}", checks=["sweep", "twice"])
    assert (not_passed(sound), notes(sound)) == ({}, set())
    assert script(f"light.py {{dir}} {switches} one-ahead", checks="sweep")["sweep"].symptom == "skipped"
