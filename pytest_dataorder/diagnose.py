"""Finds causes by experiment: reruns a failing check with one thing changed, and says what made it pass."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from .checks.describe import differing_fields
from .checks.resume import differing_ranks
from .engine.judge import judge
from .engine.runner import OutOfBudget
from .engine.trial import Trial
from .history import Touch
from .options import POINTS, Cell
from .plan import GENERATORS, Plan, Probe
from .report import Result, alike
from .words import listed

SECONDS = 30
_RESUMES = (*POINTS, "twice", "chain")
_ABOUT_ORDER = ("values", "wrong-epoch", "reshuffled")
_GENERATOR_NAMES = {"torch": "torch", "numpy": "numpy", "random": "Python's `random`"}
_DOCS = "docs/symptoms.md"


def diagnose(trial: Trial, results: dict[str, Result]) -> dict[str, Result]:
    """Adds causes to the first check of each group that fails the same way."""
    runs = trial.runner.session.settings.diagnose
    results = dict(results)
    with trial.runner.budget(runs, SECONDS):
        for name, *_ in alike(results) if runs else ():
            result = results[name]
            if result.symptom in (None, "hang", "unsaveable") or name in ("elastic", "lock") or trial.obstacle:
                continue
            if name == "sweep" and result.cut:
                pinned = replace(trial.options, cuts=(result.cut,), checks=("chain",))
                case = _Case(
                    Trial(replace(trial.cell, options=pinned), trial.runner, scout=trial.scout), "chain", result
                )
            else:
                case = _Case(trial, name, result)
            causes, notes = list[str](), list[str]()
            try:
                notes += _largest_gaps(case)
                for experiment in _EXPERIMENTS:
                    causes += experiment(case)
            except OutOfBudget:
                notes.append(f"(the search for causes stopped at its budget of {runs} runs or {SECONDS} s)")
            results[name] = replace(result, details=(*result.details, *notes), causes=tuple(causes))
    return results


@dataclass(frozen=True)
class _Case:
    trial: Trial
    check: str
    result: Result

    @property
    def resumes(self) -> bool:
        return self.check in _RESUMES

    @property
    def driver(self) -> str:
        return self.trial.scout.streams[0].facts.driver

    @property
    def in_standard_loop(self) -> bool:
        return self.resumes and self.trial.scout.streams[0].facts.epochs_entered > 0

    def changed(self, probe: Probe | None = None, **options: Any) -> Trial:
        cell = replace(self.trial.cell, options=replace(self.trial.options, **options))
        return Trial(cell, self.trial.runner, probe or Probe(), self.trial.scout)

    def on(self, ranks: int, workers: int) -> Trial:
        return Trial(Cell(ranks, workers, self.trial.options), self.trial.runner, Probe())

    def passes(self, trial: Trial) -> bool:
        return judge(trial, self.check).status == "passed"


def _hidden_set_epoch(case: _Case) -> Iterator[str]:
    stream = case.trial.scout.streams[0]
    if case.result.symptom not in (*_ABOUT_ORDER, "restarted", "same-every-epoch") or len(stream.epochs) < 2:
        return
    trial = case.changed(Probe(epoch_starts=tuple((span.start, stream.labels[span.start]) for span in stream.epochs)))
    if not case.passes(trial):
        return
    touched = _probed(trial)
    missed = next((touch for touch in touched if not touch.knew_epoch), None)
    if missed is None:
        if touched:
            yield f"passes when set_epoch is called on {touched[0].path} once more as each iterator starts"
    elif not case.trial.options.set_epoch:
        yield f"passes when set_epoch reaches {missed.path}; under set_epoch=False the loop never calls it"
    elif missed.told is not None:
        yield f"passes when set_epoch reaches {missed.path}, which was last told that the epoch is {missed.told}"
    elif missed.wrappers:
        link = f"{_DOCS}#set_epoch-stops-at-a-wrapper"
        yield f"passes when set_epoch reaches {missed.path}; {missed.wrappers[0]} hides it ({link})"
    else:
        yield f"passes when set_epoch reaches {missed.path}; nothing calls it there"


def _unsaved_generator(case: _Case) -> Iterator[str]:
    if case.in_standard_loop and case.result.symptom in _ABOUT_ORDER and not case.trial.options.steps:
        trial = case.changed(Probe(keep_generators=True))
        if case.passes(trial) and (paths := [touch.path for touch in _probed(trial)]):
            yield (
                f"passes when {listed(paths, 3)} is put back to its state at the start of the epoch: "
                "the checkpoint restores the position, and not the generator behind the permutation"
            )
            if case.driver.startswith("accelerate"):
                link = f"{_DOCS}#the-permutation-is-not-saved"
                yield f"with use_seedable_sampler=True and set_epoch, it follows from seed and epoch instead ({link})"


def _other_reentry(case: _Case) -> Iterator[str]:
    cut, stream = case.result.cut, case.trial.scout.streams[0]
    on_last_batch = cut and cut.epoch < len(stream.epochs) and cut.step == len(stream.epochs[cut.epoch])
    if case.in_standard_loop and on_last_batch and case.passes(case.changed(Probe(other_reentry=True))):
        other = "same" if stream.facts.after_last_batch == "next" else "next"
        yield (
            f"passes when a checkpoint on the last batch re-enters the {other} epoch; if your loop does that, "
            f"say so with Resumable(..., after_last_batch={other!r}) ({_DOCS}#the-last-batch)"
        )


def _order_from_seed(case: _Case) -> Iterator[str]:
    if case.resumes and not case.trial.options.reseed and case.passes(case.changed(reseed=True)):
        yield "passes when the resumed run gets the same job.seed: the order comes from the seed, not the checkpoint"


def _restored_generators(case: _Case) -> Iterator[str]:
    if case.in_standard_loop and not case.trial.options.restore_rng and case.passes(case.changed(restore_rng=True)):
        yield f"passes with restore_rng=True, where the checkpoint restores the global generators ({_DOCS}#values)"


def _hash_seed(case: _Case) -> Iterator[str]:
    if case.check != "variety" and case.passes(case.changed(Probe(one_hash_seed=True))):
        yield f"passes when every process has the same hash seed (PYTHONHASHSEED) ({_DOCS}#hash-seed)"


def _global_generators(case: _Case) -> Iterator[str]:
    """Repeats one run exactly, and then with one generator disturbed at a time."""
    unseeded = case.result.symptom in ("unseeded", "overlap", "missing")
    if not unseeded and not (case.resumes and case.result.symptom in _ABOUT_ORDER):
        return
    trial = case.trial

    def differs(probe: Probe) -> bool:
        history = trial.runner.run(replace(trial.plain, probe=probe))
        return not history.fault and bool(differing_ranks(trial.scout, [0] * trial.cell.ranks, history))

    found = [name for name in GENERATORS if differs(Probe(other_start=name, other_draws=None if unseeded else name))]
    if found and not differs(Probe(other_start="none")):
        names = listed(_GENERATOR_NAMES[name] for name in found)
        what = "data" if case.result.symptom == "values" else "order"
        how = "which nothing has seeded by then" if unseeded else "and changes when only that is disturbed"
        yield f"the {what} depends on the global generator of {names}, {how} ({_DOCS}#{case.result.symptom})"


def _noise(case: _Case) -> Iterator[str]:
    if case.resumes and case.trial.options.noise and case.passes(case.changed(noise=0)):
        yield "passes when nothing else draws from the global generators (noise=False), as a model's dropout does"


def _workers(case: _Case) -> Iterator[str]:
    cell = case.trial.cell
    # On one rank, partition without workers would compare a run with itself; and only workers can be clones.
    says_nothing = case.result.symptom == "cloned-rng" or (case.check == "partition" and cell.ranks == 1)
    if cell.workers and not says_nothing and case.passes(case.on(cell.ranks, 0)):
        yield "it needs workers: passes with workers=0"


def _ranks(case: _Case) -> Iterator[str]:
    cell = case.trial.cell
    if cell.ranks > 1 and case.check != "partition" and case.passes(case.on(1, cell.workers)):
        yield "it needs several ranks: passes with ranks=1"


_EXPERIMENTS: tuple[Callable[[_Case], Iterator[str]], ...] = (
    *(_hidden_set_epoch, _unsaved_generator, _other_reentry, _order_from_seed, _global_generators),
    *(_restored_generators, _hash_seed, _noise, _workers, _ranks),
)


def _probed(trial: Trial) -> list[Touch]:
    """What the probe reached in the run that the trial judged last."""
    return trial.runner.run(trial.last_resumed or trial.plain).streams[0].facts.probed


def _largest_gaps(case: _Case) -> Iterator[str]:
    """Histories hold no whole batches, so both runs are repeated to write out the first that differs."""
    trial, result = case.trial, case.result
    if result.symptom != "values" or not case.resumes or result.rank is None:
        return
    judge(trial, case.check)
    resumed = trial.last_resumed
    assert resumed is not None and resumed.origin is not None and result.epoch is not None and result.step is not None
    position = trial.runner.run(resumed.first).streams[result.rank].epochs[result.epoch].start + result.step
    expected = _captured(trial, resumed.first, result.rank, position)
    got = _captured(trial, resumed, result.rank, position - resumed.origin.positions[result.rank])
    for name in differing_fields(expected[0], got[0])[:2] if expected and got else ():
        with suppress(KeyError, ValueError):  # no numbers, or another shape
            gaps = abs(expected[1][name].astype(float) - got[1][name].reshape(expected[1][name].shape))
            yield f"field `{name}` differs, largest gap {gaps[gaps == gaps].max():.3g}"


def _captured(trial: Trial, plan: Plan, rank: int, position: int) -> Any:
    """A batch and its numbers, provided that the repeated run had the very same batch."""
    again = replace(plan, probe=Probe(capture=(rank, position)))
    original, repeated = (trial.runner.run(each).streams[rank] for each in (plan, again))
    if original.digests[position : position + 1] != repeated.digests[position : position + 1]:
        return None
    return original.batches[position], pickle.loads(trial.runner.folder(again).captured.read_bytes())
