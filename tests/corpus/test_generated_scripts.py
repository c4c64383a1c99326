"""No miss and no false alarm on generated scripts.

CI runs one script for each kind of bug, and its fixed version. `-m slow` runs the others.
"""

from dataclasses import replace

import pytest
from generated_scripts import DRAWING, PROGRAM, draw, true_faults
from marks import slow

import pytest_dataorder as dataorder

pytestmark = pytest.mark.usefixtures("no_diagnosis")

UNFINISHED = 828  # a seed with the rarest fault
SEEDS = [*range(81), *range(100, 200), UNFINISHED]
IN_CI = (1, 2, 4, 13, 20, 23, 26, 32, 33, 34, 38, 61, 66, 77, 111, 114, 136, 145, 150, 152, UNFINISHED)

# For each kind of bug: the check that has to fail, and its symptom.
FAILURES = {
    "other-order": ("sweep", "reshuffled"),
    "one-ahead": ("sweep", "skipped"),
    "one-behind": ("sweep", "repeated"),
    "position-lost": ("sweep", "restarted"),
    "labels": ("sweep", "values"),
    "one-order": ("variety", "same-every-epoch"),
    "not-split": ("partition", "overlap"),
    "seed-per-rank": ("partition", "overlap"),
    "no-optimizer": ("state", "optimizer"),
    "no-scheduler": ("state", "schedule"),
    "no-ema": ("state", "weights"),
    "no-momentum": ("state", "gradients"),
    "drops-gradients": ("state", "gradients"),
    "eval-mode": ("state", "gradients"),
    "no-loss-weight": ("state", "gradients"),
    "no-shadow": ("state", "saved"),
    "deletes-newest": ("progress", "destroyed"),
    "takes-unfinished": ("progress", "stuck"),
    "deletes-first": ("progress", "destroyed"),
    "in-place": ("progress", "destroyed"),
    "sorted-by-name": ("progress", "stale"),
}


def as_a_job(script):
    command = [PROGRAM, "{dir}", *script.words(seed="{seed}", workers="{workers}")]
    return dataorder.Script(command, resume=f"load={{latest:{script.latest}}}" * bool(script.latest))


def test_the_sample_in_ci_has_every_kind_of_bug():
    kinds = {draw(seed)[1].fault for seed in SEEDS}
    assert {draw(seed)[1].fault for seed in IN_CI} == kinds == set(FAILURES)


@pytest.mark.parametrize("twin", ["sound", "broken"])
@pytest.mark.parametrize("seed", [seed if seed in IN_CI else slow(seed) for seed in SEEDS])
def test_script(results, seed, twin):
    script = draw(seed)[twin == "broken"]
    planted = script.planted
    assert true_faults(script) == planted, script

    allows_values = bool(script.allowed) or (script.augment not in ("none", "seeded") and script.fault != "labels")
    found = results(
        as_a_job(script),
        checks=["default", "state", "progress"],
        allow={"order": bool(script.allowed), "values": allows_values},
        **{name: getattr(script, name) for name in ("ranks", "workers", "seed")},
    )
    said = script, {name: result.message for name, result in found.items() if not result.ok}
    failures = {name: it for name, it in found.items() if it.status == "failed" and not it.harmless}
    if (script.style in DRAWING or script.dropout) and not allows_values and found["state"].harmless:
        del found["state"]  # true, since no generator is saved
    failed = {name if name in ("state", "progress") else "data" for name in failures}
    assert not [result for result in found.values() if result.symptom in ("crash", "hang")], said
    if planted == {"data"}:  # wrong data may take the state with it
        assert "data" in failed, said
    else:
        undecided = [it for it in found.values() if it.status == "inconclusive" or it.harmless]
        assert (failed, undecided) == (planted, []), said
    if twin == "broken":
        check, symptom = FAILURES[script.fault]
        symptoms = {symptom}
        if script.fault == "position-lost" and script.source == "none":
            symptoms.add("repeated")  # without a loader, the start of a later epoch looks like any other batch
        if script.fault == "labels" and script.augment not in ("none", "seeded"):
            symptoms.add("reshuffled")  # if both inputs and labels differ, nothing may be left to know a sample by
        assert check in failures, said
        assert failures[check].symptom in symptoms, said


@pytest.mark.parametrize("twin", ["sound", "broken"])
@pytest.mark.parametrize("seed", [seed if seed == 13 else slow(seed) for seed in range(81)])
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
