"""A script's restarts go side by side, each in a folder of its own, though checkpoints name their files by path."""

import pytest
from marks import slow
from verdicts import not_passed, notes


@pytest.mark.parametrize("switches", ["", slow("compressed"), "compressed lenient"])
def test_a_checkpoint_that_holds_its_absolute_path(script, switches):
    sound = script(f"light.py {{dir}} {switches}", checks=["sweep", "twice"])
    assert (not_passed(sound), notes(sound)) == ({}, set())
    assert script(f"light.py {{dir}} {switches} one-ahead", checks="sweep")["sweep"].symptom == "skipped"
