"""Finds causes by experiment: reruns a failing check with one thing changed, and says what made it pass.

Each experiment is a function that takes the `Failure` and yields the causes that it has shown, mostly none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

from ..checks.base import Check
from ..checks.batches.resume import differing_ranks
from ..checks.runs.trial import Trial
from ..records.history import ProbedPart
from ..records.plan import Plan, Probe
from ..records.results import Cause, Result
from ..records.symptoms import WORDINGS, SharingSymptom, VarietySymptom
from ..records.words import listed
from .judge import judge
from .variables import Finding, forgotten_variables

_ABOUT_ORDER = ("values", "wrong-epoch", "reshuffled")
_SETTERS = {
    "torch": "torch.set_rng_state",
    "numpy": "numpy.random.set_state",
    "random": "random.setstate",
    "cuda": "torch.cuda.set_rng_state",
}
_GENERATOR_NAMES = {"torch": "torch", "numpy": "numpy", "random": "Python's `random`", "cuda": "the GPU"}


@dataclass(frozen=True)
class Failure:
    """A failed check under diagnosis, and the ways to run it again with something changed."""

    trial: Trial
    check: Check
    result: Result
    now: int  # the time at which the search for causes began
    causes: tuple[Cause, ...] = ()  # those that earlier experiments found

    @property
    def resumes(self) -> bool:
        """Whether the check is about resuming, and not about uninterrupted runs."""
        return self.check.needs.offers

    @property
    def is_about_sharing(self) -> bool:
        return self.result.symptom in get_args(SharingSymptom)

    @property
    def driver(self) -> str:
        return self.trial.discovery_run.streams[0].facts.driver

    @property
    def in_standard_loop(self) -> bool:
        """Whether a resume failed in our own loop around a loader, where we can change how it saves and loads."""
        return self.resumes and self.trial.discovery_run.streams[0].facts.in_standard_loop

    def changed(self, probe: Probe | None = None, **options: Any) -> Trial:
        """The trial with other options, or with a probe that changes one thing inside the ranks."""
        cell = replace(self.trial.cell, options=replace(self.trial.options, **options))
        return replace(self.trial, cell=cell, probe=probe or Probe(), guide=self.trial.discovery_run)

    def on_layout(self, ranks: int, workers: int) -> Trial:
        return replace(self.trial, cell=replace(self.trial.cell, ranks=ranks, workers=workers))

    def passes(self, trial: Trial) -> bool:
        return judge(self.check, trial).status == "passed"

    def probed(self, trial: Trial) -> list[ProbedPart]:
        """What the trial's probe reached in the run that had failed."""

        def repeated(plan: Plan) -> Plan:
            if plan.origin:
                return replace(plan, probe=trial.probe, origin=replace(plan.origin, run=repeated(plan.origin.run)))
            return trial.reference.plan if trial.needs.only else replace(plan, probe=trial.probe)

        plan = repeated(self.result.plan) if self.result.plan else trial.discovery_plan
        return trial.runs.history_of(plan).streams[0].facts.probed


def _hidden_set_epoch(failure: Failure) -> Iterator[Cause]:
    """Calls set_epoch on every part of the loader, to find one that the job's own call does not reach."""
    stream = failure.trial.discovery_run.streams[0]
    if failure.result.symptom not in (*_ABOUT_ORDER, "restarted", "same-every-epoch") or len(stream.epochs) < 2:
        return
    trial = failure.changed(Probe(epoch_starts=stream.epoch_starts))
    if not failure.passes(trial):
        return
    parts = failure.probed(trial)
    missed = next((part for part in parts if not part.knew_epoch), None)
    if missed is None:
        if parts:
            yield Cause(
                f"the check passes when set_epoch is called on {parts[0].path} once more as each iterator starts",
                "call set_epoch last, just before the loop over the batches",
            )
        return
    fix = f"call {missed.path}.set_epoch(epoch) before each epoch's loop, after a resume too"
    if not failure.trial.options.set_epoch:
        why = "Under set_epoch=False the loop never calls it"
    elif missed.told_late:
        late = "workers have already fetched ahead" if stream.facts.workers != 0 else "the order is already chosen"
        why = f"It comes only after the iterator has started, when {late}"
    elif missed.told is not None:
        why = f"Its last call said that the epoch is {missed.told}"
    elif missed.wrappers:
        why = f"{missed.wrappers[0]} hides it"
    else:
        why = "Nothing calls it there"
    yield Cause(f"the check passes when set_epoch reaches {missed.path}. {why}", fix)


def _unsaved_generator(failure: Failure) -> Iterator[Cause]:
    """Restores the generators that the loader holds to their state at the start of the epoch."""
    if failure.in_standard_loop and failure.result.symptom in _ABOUT_ORDER and not failure.trial.options.steps:
        trial = failure.changed(Probe(keep_generators=True))
        if failure.passes(trial) and (paths := [part.path for part in failure.probed(trial)]):
            fix = "seed that generator with seed + epoch before each epoch"
            if failure.driver.startswith("accelerate"):
                fix = "set use_seedable_sampler=True, and call set_epoch before each epoch"
            yield Cause(
                "the checkpoint restores the position, and not the generator behind the permutation. "
                f"The check passes when {listed(paths, 3)} is put back to its state at the start of the epoch",
                fix,
            )


def _persistent_workers(failure: Failure) -> Iterator[Cause]:
    applies = failure.trial.discovery_run.streams[0].facts.has_persistent_workers
    if applies and failure.passes(failure.changed(Probe(no_persistent_workers=True))):
        yield Cause(
            "the check passes with persistent_workers=False. "
            "Persistent workers keep the copy of the dataset that they got in their first epoch, with its RNGs. "
            "So set_epoch never reaches them, and the new workers of a restart differ from them",
            "set persistent_workers=False. Or keep the epoch in shared memory, such as a multiprocessing.Value, "
            "and seed each RNG from it",
        )


def forgotten_variable(failure: Failure) -> Iterator[Cause]:
    """Names the variable that the checkpoint forgot, if that is all that is wrong."""
    finding = _variables(failure)
    if finding.is_the_whole_cause:
        yield from finding.causes


def _telling_variable(failure: Failure) -> Iterator[Cause]:
    """Names a variable that explains only a part, or may itself be an effect, if nothing else was found."""
    yield from _variables(failure).causes


def _variables(failure: Failure) -> Finding:
    if failure.causes or not failure.resumes:
        return Finding()
    return forgotten_variables(failure.trial.runs, failure.result, failure.trial.options.allow)


def _unsaved_permutation(failure: Failure) -> Iterator[Cause]:
    """Makes every shuffle give one permutation. In a loop that is not ours, we cannot restore a generator in time."""
    if not failure.resumes or failure.in_standard_loop or failure.result.symptom not in _ABOUT_ORDER or failure.causes:
        return
    trial = failure.changed(Probe(fixed_permutations=True))
    if not failure.passes(trial):
        return
    shuffles = trial.runs.history_of(trial.reference.plan).streams[0].facts.shuffles
    if shuffle := max(shuffles, key=lambda shuffle: shuffle.size, default=None):
        source = "the global RNG" if shuffle.is_global else "the shuffle's generator"
        fix = "seed that generator with seed + epoch before each epoch"
        if shuffle.is_global:
            fix = f"give the shuffle a generator of its own, and {fix}"
        yield Cause(
            f"the checkpoint restores the position, and not the state of {source}. "
            f"The check passes when {shuffle.place} always gives the same permutation",
            fix,
        )


def _other_reentry(failure: Failure) -> Iterator[Cause]:
    """Loops disagree on whether a save after the last batch resumes in the same epoch or the next. Tries the other."""
    cut, stream = failure.result.cut, failure.trial.discovery_run.streams[0]
    on_last_batch = cut and cut.epoch < len(stream.epochs) and cut.step == len(stream.epochs[cut.epoch])
    if failure.in_standard_loop and on_last_batch and failure.passes(failure.changed(Probe(other_reentry=True))):
        other = "same" if stream.facts.after_last_batch == "next" else "next"
        yield Cause(
            f"the check passes when a checkpoint on the last batch resumes in the {other} epoch",
            f"if your loop does that, say so with Resumable(..., after_last_batch={other!r})",
        )


def _order_from_seed(failure: Failure) -> Iterator[Cause]:
    if failure.resumes and not failure.trial.options.reseed and failure.passes(failure.changed(reseed=True)):
        yield Cause(
            "the check passes when the resumed run gets the same seed, so the order does not come from the checkpoint",
            "save the seed in the checkpoint, and use that one after a resume",
        )


def _restored_generators(failure: Failure) -> Iterator[Cause]:
    applies = failure.in_standard_loop and not failure.trial.options.restore_rng
    if applies and failure.passes(failure.changed(restore_rng=True)):
        yield Cause(
            "the check passes when the checkpoint restores the global RNGs",
            "if your real checkpoints restore them, say so with restore_rng=True",
        )


def _hash_seed(failure: Failure) -> Iterator[Cause]:
    applies = failure.result.symptom not in get_args(VarietySymptom)
    if applies and failure.passes(failure.changed(Probe(one_hash_seed=True))):
        yield Cause(
            "the check passes when every process has the same hash seed (PYTHONHASHSEED)",
            WORDINGS["hash-seed"].usual_fix,
        )


def _global_generators(failure: Failure) -> Iterator[Cause]:
    """Finds the global RNG on which the data depends, by repeating the discovery run with each one disturbed."""
    unseeded = failure.result.symptom in ("unseeded", "overlap", "missing")
    if not unseeded and not (failure.resumes and failure.result.symptom in _ABOUT_ORDER):
        return
    trial = failure.trial

    def differs(probe: Probe) -> bool:
        history = trial.runs.history_of(replace(trial.discovery_plan, probe=probe))
        return not history.fault and bool(differing_ranks(trial.discovery_run, [0] * trial.cell.ranks, history))

    found = [
        name
        for name in trial.discovery_plan.generators
        if differs(Probe(other_start=name, other_draws=None if unseeded else name))
    ]
    if not found or differs(Probe(other_start="none")):  # it differs even with nothing disturbed
        return
    names = listed(_GENERATOR_NAMES[name] for name in found)
    what = "data" if failure.result.symptom in ("values", "unseeded") else "order"
    how = "which nothing has seeded by then" if unseeded else "which other code uses too"
    cause = f"the {what} depends on the global RNG of {names}, {how}"
    if failure.resumes and not failure.in_standard_loop and failure.result.plan:
        restored = trial.runs.history_of(failure.result.plan).streams[0].facts.generators_set
        if setters := [_SETTERS[name] for name in found if name not in restored]:
            cause += f". The restart never calls {listed(setters)}"
    # Unless an earlier cause has a fix, the symptom's usual one is the best. A later cause must not replace it.
    yield Cause(cause, "" if failure.causes else next(iter(failure.result.fixes), ""))


def _noise(failure: Failure) -> Iterator[Cause]:
    applies = failure.resumes and failure.trial.options.noise and not failure.causes
    if applies and failure.passes(failure.changed(noise=0)):
        yield Cause("the check passes with noise=False, when nothing else uses the global RNGs as dropout would")


def _clock(failure: Failure) -> Iterator[Cause]:
    applies = failure.result.symptom in (*_ABOUT_ORDER, "unseeded")
    if applies and failure.passes(failure.changed(Probe(clock=failure.now))):
        yield Cause(
            "the check passes when every run starts at the same time, so a seed or a field comes from the clock",
            "use a fixed seed, or leave a timestamp out with ignore=",
        )


def smaller_layouts(failure: Failure) -> Iterator[str]:
    """Says on which smaller layout the failure does not show. That helps to debug it, but is no cause."""
    yield from _workers(failure)
    yield from _ranks(failure)


def _workers(failure: Failure) -> Iterator[str]:
    cell = failure.trial.cell
    # One rank without workers has nothing to share out; and only workers can be clones.
    says_nothing = failure.result.symptom == "cloned-rng" or (failure.is_about_sharing and cell.ranks == 1)
    if cell.workers and not says_nothing:
        yield from _needs(failure, failure.on_layout(cell.ranks, 0), "workers", "workers=0")


def _ranks(failure: Failure) -> Iterator[str]:
    cell = failure.trial.cell
    if cell.ranks > 1 and not failure.is_about_sharing:
        yield from _needs(failure, failure.on_layout(1, cell.workers), "several ranks", "ranks=1")


def _needs(failure: Failure, smaller: Trial, what: str, layout: str) -> Iterator[str]:
    """Another layout can have epochs of another length, which moves every cut. That may be all that helped."""
    if not failure.passes(smaller):
        return
    here, there = (len(trial.discovery_run.streams[0].epochs[0]) for trial in (failure.trial, smaller))
    spares_a_rank = any(all(span.relation == "same" for span in trace.spans) for trace in failure.result.traces)
    if here == there or not failure.resumes or (spares_a_rank and smaller.cell.ranks == 1 < failure.trial.cell.ranks):
        yield f"it shows only with {what}, and the check passes with {layout}"
    else:
        yield f"the check passes with {layout}, perhaps only because an epoch then has {there} batches and not {here}"


_EXPERIMENTS: tuple[Callable[[Failure], Iterator[Cause]], ...] = (
    _persistent_workers,
    _hidden_set_epoch,
    _unsaved_generator,
    _other_reentry,
    _order_from_seed,
    forgotten_variable,
    _unsaved_permutation,
    _global_generators,
    _restored_generators,
    _hash_seed,
    _noise,
    _clock,
    _telling_variable,
)


def likeliest_first(result: Result) -> list[Callable[[Failure], Iterator[Cause]]]:
    """Orders the experiments for a failure, since the budget may not last for all."""
    first = (_global_generators, _restored_generators) if result.symptom == "values" else ()
    return sorted(_EXPERIMENTS, key=lambda experiment: experiment not in first)
