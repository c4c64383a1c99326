"""Finds causes by experiment: reruns a failing check with one thing changed, and says what made it pass."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

from ..checks.base import Check
from ..compare.resume import differing_ranks
from ..model.history import ProbedPart
from ..model.plan import GENERATORS, Probe
from ..model.results import Result, SharingSymptom, VarietySymptom
from ..planning.trial import Trial
from ..words import listed
from .judge import judge

_ABOUT_ORDER = ("values", "wrong-epoch", "reshuffled")
_GENERATOR_NAMES = {"torch": "torch", "numpy": "numpy", "random": "Python's `random`"}
_DOCS = "docs/symptoms.md"


@dataclass(frozen=True)
class Failure:
    trial: Trial
    check: Check
    result: Result

    @property
    def resumes(self) -> bool:
        return self.check.needs.offers

    @property
    def is_about_sharing(self) -> bool:
        return self.result.symptom in get_args(SharingSymptom)

    @property
    def driver(self) -> str:
        return self.trial.scout.streams[0].facts.driver

    @property
    def in_standard_loop(self) -> bool:
        return self.resumes and self.trial.scout.streams[0].facts.epochs_entered > 0

    def changed(self, probe: Probe | None = None, **options: Any) -> Trial:
        cell = replace(self.trial.cell, options=replace(self.trial.options, **options))
        return replace(self.trial, cell=cell, probe=probe or Probe(), guide=self.trial.scout)

    def on(self, ranks: int, workers: int) -> Trial:
        return replace(self.trial, cell=replace(self.trial.cell, ranks=ranks, workers=workers))

    def passes(self, trial: Trial) -> bool:
        return judge(self.check, trial).status == "passed"

    def probed(self, trial: Trial) -> list[ProbedPart]:
        """What the trial's probe reached in the run that was judged."""
        return trial.runs.run(judge(self.check, trial).plan or trial.scout_plan).streams[0].facts.probed


def _hidden_set_epoch(failure: Failure) -> Iterator[str]:
    stream = failure.trial.scout.streams[0]
    if failure.result.symptom not in (*_ABOUT_ORDER, "restarted", "same-every-epoch") or len(stream.epochs) < 2:
        return
    trial = failure.changed(Probe(epoch_starts=stream.epoch_starts))
    if not failure.passes(trial):
        return
    parts = failure.probed(trial)
    missed = next((part for part in parts if not part.knew_epoch), None)
    if missed is None:
        if parts:
            yield f"passes when set_epoch is called on {parts[0].path} once more as each iterator starts"
    elif not failure.trial.options.set_epoch:
        yield f"passes when set_epoch reaches {missed.path}; under set_epoch=False the loop never calls it"
    elif missed.told is not None:
        yield f"passes when set_epoch reaches {missed.path}, which was last told that the epoch is {missed.told}"
    elif missed.wrappers:
        link = f"{_DOCS}#set_epoch-stops-at-a-wrapper"
        yield f"passes when set_epoch reaches {missed.path}; {missed.wrappers[0]} hides it ({link})"
    else:
        yield f"passes when set_epoch reaches {missed.path}; nothing calls it there"


def _unsaved_generator(failure: Failure) -> Iterator[str]:
    if failure.in_standard_loop and failure.result.symptom in _ABOUT_ORDER and not failure.trial.options.steps:
        trial = failure.changed(Probe(keep_generators=True))
        if failure.passes(trial) and (paths := [part.path for part in failure.probed(trial)]):
            yield (
                f"passes when {listed(paths, 3)} is put back to its state at the start of the epoch: "
                "the checkpoint restores the position, and not the generator behind the permutation"
            )
            if failure.driver.startswith("accelerate"):
                link = f"{_DOCS}#the-permutation-is-not-saved"
                yield f"with use_seedable_sampler=True and set_epoch, it follows from seed and epoch instead ({link})"


def _other_reentry(failure: Failure) -> Iterator[str]:
    cut, stream = failure.result.cut, failure.trial.scout.streams[0]
    on_last_batch = cut and cut.epoch < len(stream.epochs) and cut.step == len(stream.epochs[cut.epoch])
    if failure.in_standard_loop and on_last_batch and failure.passes(failure.changed(Probe(other_reentry=True))):
        other = "same" if stream.facts.after_last_batch == "next" else "next"
        yield (
            f"passes when a checkpoint on the last batch re-enters the {other} epoch; if your loop does that, "
            f"say so with Resumable(..., after_last_batch={other!r}) ({_DOCS}#the-last-batch)"
        )


def _order_from_seed(failure: Failure) -> Iterator[str]:
    if failure.resumes and not failure.trial.options.reseed and failure.passes(failure.changed(reseed=True)):
        yield "passes when the resumed run gets the same job.seed: the order comes from the seed, not the checkpoint"


def _restored_generators(failure: Failure) -> Iterator[str]:
    if (
        failure.in_standard_loop
        and not failure.trial.options.restore_rng
        and failure.passes(failure.changed(restore_rng=True))
    ):
        yield f"passes with restore_rng=True, where the checkpoint restores the global generators ({_DOCS}#values)"


def _hash_seed(failure: Failure) -> Iterator[str]:
    if failure.result.symptom not in get_args(VarietySymptom) and failure.passes(
        failure.changed(Probe(one_hash_seed=True))
    ):
        yield f"passes when every process has the same hash seed (PYTHONHASHSEED) ({_DOCS}#hash-seed)"


def _global_generators(failure: Failure) -> Iterator[str]:
    """Repeats one run exactly, and then with one generator disturbed at a time."""
    unseeded = failure.result.symptom in ("unseeded", "overlap", "missing")
    if not unseeded and not (failure.resumes and failure.result.symptom in _ABOUT_ORDER):
        return
    trial = failure.trial

    def differs(probe: Probe) -> bool:
        history = trial.runs.run(replace(trial.scout_plan, probe=probe))
        return not history.fault and bool(differing_ranks(trial.scout, [0] * trial.cell.ranks, history))

    found = [name for name in GENERATORS if differs(Probe(other_start=name, other_draws=None if unseeded else name))]
    if found and not differs(Probe(other_start="none")):
        names = listed(_GENERATOR_NAMES[name] for name in found)
        what = "data" if failure.result.symptom == "values" else "order"
        how = "which nothing has seeded by then" if unseeded else "and changes when only that is disturbed"
        yield f"the {what} depends on the global generator of {names}, {how} ({_DOCS}#{failure.result.symptom})"


def _noise(failure: Failure) -> Iterator[str]:
    if failure.resumes and failure.trial.options.noise and failure.passes(failure.changed(noise=0)):
        yield "passes when nothing else draws from the global generators (noise=False), as a model's dropout does"


def _clock(failure: Failure) -> Iterator[str]:
    if failure.result.symptom in (*_ABOUT_ORDER, "unseeded") and failure.passes(
        failure.changed(Probe(clock=int(time.time())))
    ):
        yield "passes when every run starts at the same time of day: a seed or a field comes from the clock"


def _workers(failure: Failure) -> Iterator[str]:
    cell = failure.trial.cell
    # One rank without workers has nothing to share out; and only workers can be clones.
    says_nothing = failure.result.symptom == "cloned-rng" or (failure.is_about_sharing and cell.ranks == 1)
    if cell.workers and not says_nothing and failure.passes(failure.on(cell.ranks, 0)):
        yield "it needs workers: passes with workers=0"


def _ranks(failure: Failure) -> Iterator[str]:
    cell = failure.trial.cell
    if cell.ranks > 1 and not failure.is_about_sharing and failure.passes(failure.on(1, cell.workers)):
        yield "it needs several ranks: passes with ranks=1"


EXPERIMENTS: tuple[Callable[[Failure], Iterator[str]], ...] = (
    *(_hidden_set_epoch, _unsaved_generator, _other_reentry, _order_from_seed, _global_generators),
    *(_restored_generators, _hash_seed, _noise, _workers, _ranks, _clock),
)
