"""No miss and no false alarm on generated scripts. `tox -e generated-scripts` runs them all."""

from dataclasses import replace

import pytest
from generated_scripts import DRAWING, PROGRAM, draw, true_faults

import pytest_dataorder as dataorder

SEEDS, IN_CI = range(81), {13}


def as_a_job(script):
    command = [PROGRAM, "{dir}", *script.words(seed="{seed}", workers="{workers}")]
    return dataorder.Script(command, resume=f"load={{latest:{script.latest}}}" * bool(script.latest))


@pytest.mark.parametrize("twin", ["sound", "broken"])
@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n in IN_CI else pytest.mark.generated) for n in SEEDS])
def test_script(results, seed, twin):
    script = draw(seed)[twin == "broken"]
    planted = {topic for topic, faults in script.possible_faults.items() if script.fault in faults}
    assert true_faults(script) == planted, script

    found = results(
        as_a_job(script),
        checks=["default", "state", "progress"],
        allow={"values": script.augment not in ("none", "seeded") and script.fault != "labels"},
        **{name: getattr(script, name) for name in ("ranks", "workers", "seed")},
    )
    said = script, {name: result.message for name, result in found.items() if not result.ok}
    failures = {name: it for name, it in found.items() if it.status == "failed" and not it.harmless}
    if script.style in DRAWING and found["state"].symptom == "gradients":
        del failures["state"]  # true, since no generator is saved
    failed = {name if name in ("state", "progress") else "data" for name in failures}
    assert not [result for result in found.values() if result.symptom in ("crash", "hang")], said
    if planted == {"data"}:  # wrong data may take the state with it
        assert "data" in failed, said
    else:
        undecided = [it for it in found.values() if it.status == "inconclusive" or it.harmless]
        assert (failed, undecided) == (planted, []), said


@pytest.mark.parametrize("twin", ["sound", "broken"])
@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n in IN_CI else pytest.mark.generated) for n in SEEDS])
def test_brief_restarts_give_the_verdict_of_whole_ones(results, seed, twin):
    script = draw(seed)[twin == "broken"]
    script = replace(script, size=2 * script.size, augment="seeded")  # so that most restarts can be stopped early
    layout = {name: getattr(script, name) for name in ("ranks", "workers", "seed")}

    def verdicts(checks):
        found = results(as_a_job(script), checks=checks, skip=["partition", "variety"], **layout)
        return {name: (result.status, result.symptom, result.harmless) for name, result in found.items()}

    assert verdicts("default") == verdicts(["default", "sweep"]), script


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "symptom"), [("none", None), ("sorted-by-name", "stale")])
def test_a_stale_restart_shows_where_draws_hide_the_samples(results, fault, symptom):
    job = as_a_job(replace(draw(37)[0], ranks=1, size=14, fault=fault))
    assert results(job, checks="progress", allow={"values": True})["progress"].symptom == symptom


@pytest.mark.slow
def test_a_script_that_never_gets_past_one_checkpoint_is_told_why(results):
    twice = results(as_a_job(replace(draw(54)[1], ranks=1, ddp=0, size=21)), checks="twice")["twice"]
    assert twice.status == "inconclusive"
    assert "loads step-7 although step-14 is there" in twice.message.replace(".pt", "")
