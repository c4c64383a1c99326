"""A shuffle must follow the epoch and the seed, and workers and epochs must draw their own numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..compare import clones, variety
from ..planning.runs import Blocked
from ..planning.thresholds import DISTANT_SEED, MORE_EPOCHS
from ..planning.trial import Needs, Trial
from ..records.parsers import flag, option, optional
from ..records.plan import Plan
from ..records.results import Evidence, Result, passed
from ..records.warnings import RanksShareRandomNumbers
from .base import Check


@dataclass(frozen=True)
class Variety(Check):
    name = "variety"
    default = default_for_scripts = True
    needs = Needs(draws=True)

    shuffled: bool | None = option(None, optional(flag))

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        yield [_reseeded_plan(trial)]

    def judge(self, trial: Trial) -> Result:
        trial = trial.of_new_data
        return self._judge(trial).with_evidence(Evidence(batches=trial.finished(trial.discovery_plan).batch_count))

    def _judge(self, trial: Trial) -> Result:
        result = self._shuffle(trial, trial.options.epochs)
        if result.symptom in ("same-every-epoch", "seed-ignored") and not trial.options.steps:
            # A shuffle of a few shards repeats by chance; over many epochs it does not.
            with suppress(Blocked):
                if (longer := self._shuffle(trial, trial.options.epochs + MORE_EPOCHS)).ok:
                    result = longer
        if trial.has_fixed_augmentation:  # a seed may be there for the augmentation alone
            return result if result.symptom == "same-every-epoch" else passed(samples_unidentified=True)
        return self._generators(trial, result) if result.ok else result

    def _shuffle(self, trial: Trial, epochs: int) -> Result:
        plan, other = replace(trial.discovery_plan, epochs=epochs), replace(_reseeded_plan(trial), epochs=epochs)
        run, groups, allow = trial.finished(plan), trial.groups, trial.options.allow
        reseeded = trial.finished(other, f"with job.seed = {other.seed}")
        result = variety.judge(run, reseeded, groups, self.shuffled, allow)
        # With no seed of its own to tell by, a shuffle that is stuck shows only when it is given the epoch.
        may_be_stuck = self.shuffled is None and not allow.order and not plan.probe.epoch_starts
        if result.ok and may_be_stuck and variety.has_one_order(run, groups):
            told = trial.runs.run(replace(plan, probe=replace(plan.probe, epoch_starts=run.streams[0].epoch_starts)))
            return variety.stuck(told, groups) or result.with_warnings(
                *[] if told.fault else variety.idle_shuffles(told)
            )
        return result

    def _generators(self, trial: Trial, result: Result) -> Result:
        plan, run = trial.discovery_plan, trial.finished(trial.discovery_plan)
        for rank, stream in enumerate(run.streams):
            workers = trial.cell.workers if stream.facts.workers is None else stream.facts.workers
            if cloned := clones.in_a_field(rank, stream, workers):
                return cloned
        for clone in clones.suspects({leader: run.streams[leader] for leader, *_ in trial.groups}):
            # A stream may make its own data from a seed, and a validation set should look the same each time.
            if clone.between == "epochs" and clone.same_batches and (clone.iterable or self.shuffled is False):
                continue
            stirred = trial.runs.run(replace(plan, probe=replace(plan.probe, stirred=clone.generator)))
            if clones.shapes_samples(clone, run, stirred):
                return (
                    result.with_warnings(RanksShareRandomNumbers(clone.generator))
                    if clone.between == "ranks"
                    else clone.failure()
                )
        return result


def _reseeded_plan(trial: Trial) -> Plan:
    if trial.discovery_run.is_script and "seed" not in trial.discovery_run.read:
        return trial.reference.plan  # a command without {seed} would be the same, so this run serves
    return replace(trial.discovery_plan, name="another seed", seed=trial.options.seed + DISTANT_SEED, watch_draws=False)
