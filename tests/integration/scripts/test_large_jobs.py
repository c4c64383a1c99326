"""Jobs that are large, long or slow get the verdicts of small ones. tests/benchmarks has what they cost."""

import pytest
from marks import slow
from sessions import Project
from verdicts import PROGRAMS

LARGE = "--width=1200 --layers=1"  # a checkpoint of 18 MB, which is linked and not copied


def symptoms(found):
    return {name: result.symptom or result.status for name, result in found.items() if not result.ok}


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("", {}),
        ("--fault=not-resumed", {"sweep": "not-resumed"}),  # it overwrites the files that are linked
        slow("--fault=no-optimizer", {"state": "optimizer"}),
    ],
)
def test_large_checkpoints(script, fault, expected):
    assert symptoms(script(f"sized.py {{dir}} {LARGE} {fault}", checks=["sweep", "state"], max_cuts=2)) == expected


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        slow("", {}),
        slow("--fault=one-ahead", {"sweep": "skipped"}),
        ("--fault=no-optimizer", {"state": "optimizer"}),
        ("--fault=saves-an-old-step", {"sweep": "skipped"}),  # only its digest is left of that step
    ],
)
def test_checkpoints_far_into_a_run(script, fault, expected):
    found = script(f"sized.py {{dir}} --steps=1400 --every=1200 {fault}", checks=["sweep", "state"])
    assert symptoms(found).items() >= expected.items()
    assert bool(symptoms(found)) == bool(expected)


@pytest.mark.slow
def test_a_late_first_save_names_the_flag_that_gives_it_a_verdict(tmp_path):
    command = "--checks=sweep", PROGRAMS / "sized.py", "{dir}", "--every=15", "--pause=0.2"
    refused = Project(tmp_path).command("--epoch-timeout=1", *command)
    assert (refused.code, "raise --epoch-timeout" in refused.output) == (2, True), refused.output
    assert Project(tmp_path).command("--epoch-timeout=10", *command).code == 0
