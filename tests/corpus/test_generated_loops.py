"""No miss and no false alarm on generated loops, under the default checks.

CI runs one loop for each kind of bug, and its fixed version. `-m slow` runs the others.
"""

from functools import partial

import pytest
from generated_loops import RESUME_FAULTS, SHARING_FAULTS, VARIETY_FAULTS, draw, shows_without_the_plugin, train
from marks import slow

SEEDS = range(500)
IN_CI = (0, 2, 4, 5, 13, 19, 20, 26, 29, 37, 71, 84, 85, 255)

# For each kind of bug: all the checks that fail, with their symptoms.
FAILURES = {
    "position lost": {"mid-epoch-0": "restarted", "mid-epoch-n": "restarted", "last-batch": "restarted"},
    "position one behind": {"mid-epoch-0": "repeated", "mid-epoch-n": "repeated", "last-batch": "repeated"},
    "position one ahead": {"mid-epoch-0": "skipped", "mid-epoch-n": "skipped"},
    "epoch lost": {"mid-epoch-n": "wrong-epoch", "last-batch": "restarted", "epoch-end": "restarted"},
    "offset in every epoch": {"mid-epoch-0": "skipped", "mid-epoch-n": "skipped", "last-batch": "ended-early"},
    "position counts from the resume": {"twice": "repeated"},
    "epochs count from the resume": {"twice": "wrong-epoch"},
    "unsaved generator": {"mid-epoch-n": "wrong-epoch", "last-batch": "wrong-epoch", "epoch-end": "wrong-epoch"},
    "seed per rank": {"partition": "overlap"},
    "not sharded": {"partition": "overlap"},
    "sharded twice": {"partition": "missing"},
    "every rank takes shard 0": {"partition": "overlap"},
    "no set_epoch": {"variety": "same-every-epoch"},
    "augmentation seeded alike in each epoch": {"variety": "cloned-rng"},
}


def right_answers(loop):
    """Without shuffling, a lost epoch shows as a run that starts over. Only augmentation can show which epoch it is."""
    failures = FAILURES[loop.fault]
    if loop.order != "sequential":
        return [failures]
    starts_over = {check: symptom.replace("wrong-epoch", "restarted") for check, symptom in failures.items()}
    return [starts_over, failures] if loop.sample == "augmented" else [starts_over]


def test_the_sample_in_ci_has_every_kind_of_bug():
    kinds = {*RESUME_FAULTS, *SHARING_FAULTS, *VARIETY_FAULTS}
    assert {draw(seed)[1].fault for seed in IN_CI} == {draw(seed)[1].fault for seed in SEEDS} == kinds == set(FAILURES)


@pytest.mark.parametrize("twin", ["sound", "broken"])
@pytest.mark.parametrize("seed", [seed if seed in IN_CI else slow(seed) for seed in SEEDS])
def test_loop(results, seed, twin, request):
    if (seed, twin) == (319, "broken"):
        reason = "`twice` fails as it should, but says `reshuffled` of a loop that goes back 7 batches"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    loop = draw(seed)[twin == "broken"]
    assert shows_without_the_plugin(loop) == (twin == "broken"), loop
    found = results(partial(train, loop=loop), **loop.options)
    said = loop, [result.message for result in found.values() if not result.ok]
    if twin == "broken":
        failures = {name: result.symptom for name, result in found.items() if result.status == "failed"}
        assert failures in right_answers(loop), said
    else:
        not_run = {"partition": "skipped"} if loop.ranks == 1 and not loop.with_ids else {}
        assert {name: result.status for name, result in found.items() if result.status != "passed"} == not_run, said
