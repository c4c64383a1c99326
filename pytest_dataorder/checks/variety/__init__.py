"""The `variety` check: the data must vary where it should.

A shuffle must change with the epoch and with the seed (`orders.py`). Each worker and each epoch must get its
own random numbers (`clones.py`). Both are judged on the discovery run and on variants of it.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from ...records.parsers import Cli, flag, option, optional
from ...records.plan import Plan
from ...records.results import Evidence, Result, passed
from ...records.warnings import RanksShareRandomNumbers
from ..base import Check
from ..runs.requests import Blocked
from ..runs.trial import Needs, Trial
from ..thresholds import DISTANT_SEED, MORE_EPOCHS
from . import clones, orders


@dataclass(frozen=True)
class Variety(Check):
    name = "variety"
    default = default_for_scripts = True
    needs = Needs(draws=True)

    shuffled: bool | None = option(
        None, optional(flag), cli=Cli("true|false", "whether the order has to follow both seed and epoch, or neither")
    )

    def judge(self, trial: Trial) -> Result:
        trial.runs.ask_for([_reseeded_plan(trial)])
        trial = trial.of_new_data
        return self._judge(trial).with_evidence(Evidence(batches=trial.finished(trial.discovery_plan).batch_count))

    def _judge(self, trial: Trial) -> Result:
        result = self._shuffle(trial, trial.options.epochs)
        if result.symptom in ("same-every-epoch", "seed-ignored") and not trial.options.steps:
            # A shuffle of a few shards repeats by chance; over many epochs it does not.
            with suppress(Blocked):
                longer = self._shuffle(trial, trial.options.epochs + MORE_EPOCHS)
                if longer.ok:
                    result = longer
        if trial.has_fixed_augmentation:  # a seed may be there for the augmentation alone
            return result if result.symptom == "same-every-epoch" else passed(samples_unidentified=True)
        return self._generators(trial, result) if result.ok else result

    def _shuffle(self, trial: Trial, epochs: int) -> Result:
        """Judges whether the order changes with the epoch and the seed, in runs of this many epochs."""
        plan = replace(trial.discovery_plan, epochs=epochs)
        reseeded_plan = replace(_reseeded_plan(trial), epochs=epochs)
        run = trial.finished(plan)
        groups = trial.groups
        allow = trial.options.allow
        reseeded = trial.finished(reseeded_plan, f"with the seed {reseeded_plan.seed}")
        result = orders.judge(run, reseeded, groups, self.shuffled, allow, trial.cell.workers)
        # A shuffle that ignores the seed and never gets `set_epoch` looks like no shuffle, until we call that for it.
        may_be_stuck = self.shuffled is None and not allow.order and not plan.probe.epoch_starts
        if result.ok and may_be_stuck and orders.has_one_order(run, groups):
            probe = replace(plan.probe, epoch_starts=run.streams[0].epoch_starts)
            with_set_epoch = trial.runs.history_of(replace(plan, probe=probe))
            if failure := orders.stuck(with_set_epoch, groups):
                return failure
            warnings = [] if with_set_epoch.fault else orders.idle_shuffles(with_set_epoch)
            return result.with_warnings(*warnings)
        return result

    def _generators(self, trial: Trial, result: Result) -> Result:
        """Fails if workers or epochs share their random numbers, and warns if ranks do. Otherwise returns `result`."""
        plan = trial.discovery_plan
        run = trial.finished(trial.discovery_plan)
        for rank, stream in enumerate(run.streams):
            workers = trial.cell.workers if stream.facts.workers is None else stream.facts.workers
            if cloned := clones.in_a_field(rank, stream, workers):
                return cloned
        leaders = {leader: run.streams[leader] for leader, *_ in trial.groups}
        for clone in clones.suspects(leaders):
            # A stream may make its own data from a seed, and a validation set should look the same each time.
            if clone.between == "epochs" and clone.same_batches and (clone.iterable or self.shuffled is False):
                continue
            # Advance the suspect generator in another run, to see whether the samples depend on it.
            disturbed = trial.runs.history_of(
                replace(plan, probe=replace(plan.probe, advanced_dataset_rng=clone.generator))
            )
            if clones.rng_affects_samples(clone, run, disturbed):
                if clone.between == "ranks":
                    return result.with_warnings(RanksShareRandomNumbers(clone.generator))
                return clone.failure()
        return result


def _reseeded_plan(trial: Trial) -> Plan:
    """Returns the plan of a run like the discovery run, with another seed."""
    if trial.discovery_run.is_script and "seed" not in trial.discovery_run.read:
        return trial.reference.plan  # a command without {seed} would be the same, so the reference is reused
    return replace(
        trial.discovery_plan, name="another seed", seed=trial.options.seed + DISTANT_SEED, watch_dataset_rngs=False
    )
