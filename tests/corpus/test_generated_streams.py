"""No miss and no false alarm on generated token streams, and the first cause names the variable that was lost.

CI runs one stream for each kind of bug, and its fixed version. `-m slow` runs the others.

Each stream is checked once. A failure starts with what went wrong, so that these can be counted apart: `wrong verdict`,
`missed name` and `named a decoy`.
"""

from dataclasses import asdict
from functools import partial
from itertools import islice
from types import SimpleNamespace

import pytest
import torch
from generated_streams import (
    DECOYS,
    FEWEST_SHARED_DOCUMENTS,
    RESUME_BUGS,
    SHARING_BUGS,
    checkpoints,
    draw,
    effect_of_resume,
    shared_documents,
    simulate,
    words_of,
)
from marks import slow
from programs import token_streams

import pytest_dataorder as dataorder

SEEDS = range(300)
IN_CI = (0, 2, 5, 8, 9, 13, 17, 32, 36, 53, 54)
# A source of 14 documents is not split, and the shuffle buffers hold 13 of them before the first batch. A correct job
# that shuffles its laps before it splits them has as many early repeats.
MISSED = (74,)
RESUME_CHECKS = ("mid-epoch-0", "mid-epoch-n", "twice", "sweep")

each_seed = pytest.mark.parametrize("seed", [seed if seed in IN_CI else slow(seed) for seed in SEEDS])


def check(results, recipe, allowed):
    """Runs the default checks, and returns their results by name."""
    options = {name: getattr(recipe, name) for name in ("ranks", "workers", "steps", "seed")}
    if allowed:
        options["allow"] = {"order": True, "values": True}
    if recipe.job == "loader":
        return results(partial(token_streams.loader_of, recipe=recipe), **options)
    if recipe.job == "loop":
        return results(partial(token_streams.own_loop, recipe=recipe), **options)
    fields = {name: repr(value) for name, value in asdict(recipe).items()}
    fields |= {"workers": "{workers}", "steps": "{steps}", "seed": "{seed}"}
    words = [f"{name}={value}" for name, value in fields.items()]
    return results(dataorder.Script([token_streams.__file__, "{dir}", *words]), **options)


def assert_no_problems(problems, recipe, found):
    if problems:
        messages = [f"{name}: {result.status}\n{result.message}" for name, result in found.items() if not result.ok]
        pytest.fail("\n".join(["; ".join(problems), str(recipe), *messages]), pytrace=False)


def wrong_verdict_on_a_resume(case, found):
    """Returns what is wrong with the verdict on a resume bug, or None."""
    recipe = case.broken
    failures = {name: found[name] for name in RESUME_CHECKS if name in found and found[name].status == "failed"}
    losing = {name for step, name in checkpoints(recipe).items() if effect_of_resume(recipe, step).loses_or_repeats}
    if case.allowed and not losing:
        return None  # only the order differs, but a short run may not be able to show that
    if not failures:
        return "no resume check failed"
    harmless = {name for name, result in failures.items() if result.harmless}
    if losing & harmless or (losing and harmless == set(failures)):
        return "lost or repeated tokens are called harmless"
    return None


def wrong_verdict(case, found):
    """Returns what is wrong with the verdict on a broken stream, or None."""
    for name, result in found.items():
        if result.symptom in ("crash", "hang"):
            return f"{name} ended in a {result.symptom}"
    if case.kind in RESUME_BUGS:
        return wrong_verdict_on_a_resume(case, found)
    partition = found["partition"]
    if (partition.status, partition.symptom) != ("failed", "overlap"):
        return "partition found no overlap"
    return None


def misses_the_name(variable, found):
    """True if resumes failed, and none has a cause or one has a first cause without this name."""
    failures = [found[name] for name in RESUME_CHECKS if name in found and found[name].status == "failed"]
    if not failures:
        return False  # the verdict is judged on its own
    first_causes = [result.causes[0] for result in failures if result.causes]
    return not first_causes or any(variable not in cause for cause in first_causes)


def test_the_sample_in_ci_has_every_kind_of_bug():
    cases = [draw(seed) for seed in IN_CI]
    assert {case.kind for case in cases} == {*RESUME_BUGS, *SHARING_BUGS}
    assert {case.fixed.job for case in cases} == {"loader", "loop", "script"}
    assert {case.fixed.state_in for case in cases} == set(token_streams.PIPELINES)
    assert max(IN_CI) < 100


@each_seed
@pytest.mark.usefixtures("no_diagnosis")
def test_fixed_stream(results, seed):
    case = draw(seed)
    recipe = case.fixed
    found = check(results, recipe, case.allowed)
    must_run = {"twice", "repeat", *checkpoints(recipe).values()}
    if recipe.ranks > 1 or recipe.workers > 1:
        must_run.add("partition")
    problems = []
    for name, result in found.items():
        if not result.ok or (name in must_run and result.status != "passed"):
            problems.append(f"wrong verdict: {name} is {result.status}")
    assert_no_problems(problems, recipe, found)


@each_seed
def test_broken_stream(results, seed, request):
    request.applymarker(pytest.mark.xfail(seed in MISSED, reason="the source is too small", strict=True))
    case = draw(seed)
    found = check(results, case.broken, case.allowed)
    problems = []
    if reason := wrong_verdict(case, found):
        problems.append(f"wrong verdict: {reason}")
    if case.kind in RESUME_BUGS and misses_the_name(case.broken.variable, found):
        problems.append(f"missed name: {case.broken.variable}")
    causes = "\n".join(cause for result in found.values() for cause in result.causes)
    problems += [f"named a decoy: {decoy}" for decoy in DECOYS if decoy in causes]
    assert_no_problems(problems, case.broken, found)


def real_run(recipe, rank, start=0, state=None):
    """Runs one rank's pipeline without the plugin. Returns its batches, and its state at each checkpoint."""
    job = SimpleNamespace(rank=rank, world_size=recipe.ranks, seed=recipe.seed, workers=recipe.workers)
    loader = token_streams.loader_of(job, recipe)
    holder = token_streams.holder_of_state(loader)
    if state is not None:
        holder.load_state_dict(state)
    batches = []
    states = {}
    for step, batch in enumerate(islice(loader, recipe.steps - start), start + 1):
        batches.append(batch)
        if step in checkpoints(recipe):
            states[step] = holder.state_dict()
    return batches, states


def assert_same_batches(recipe, real, simulated):
    expected = [token_streams.batch_of(recipe, words_of(recipe, batch)) for batch in simulated]
    torch.testing.assert_close(real, expected, rtol=0, atol=0)


@each_seed
def test_the_simulation_gives_the_batches_of_the_real_pipeline(seed):
    case = draw(seed)
    for recipe in (case.fixed, case.broken):
        for rank in range(recipe.ranks):
            whole, states = real_run(recipe, rank)
            assert_same_batches(recipe, whole, simulate(recipe, rank)[0])
            for step, state in states.items():
                rest, _ = real_run(recipe, rank, step, state)
                assert_same_batches(recipe, whole[:step] + rest, simulate(recipe, rank, restart_at=step)[0])


@each_seed
def test_the_simulation_finds_only_the_planted_bug(seed):
    case = draw(seed)
    assert not shared_documents(case.fixed)
    assert {effect_of_resume(case.fixed, step) for step in checkpoints(case.fixed)} == {(None, 0, 0)}

    shared = shared_documents(case.broken)
    effects = [effect_of_resume(case.broken, step) for step in checkpoints(case.broken)]
    if case.kind in SHARING_BUGS:
        assert len(shared) >= FEWEST_SHARED_DOCUMENTS
        assert set(effects) == {(None, 0, 0)}
        return
    assert any(effect.differs_from is not None for effect in effects)
    if case.broken.variable == "sampling_rng":
        assert not any(effect.loses_or_repeats for effect in effects)
    elif case.broken.variable != "laps_done":  # a lap in another order may still hold each document once
        assert any(effect.loses_or_repeats for effect in effects)
