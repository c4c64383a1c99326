"""The checks that compare uninterrupted runs: `repeat`, `partition` and `variety`."""

from __future__ import annotations

from dataclasses import replace

from ..checks import partition, repeat, sanity, variety
from ..plan import Plan
from ..report import Result, inconclusive, passed, skipped
from .trial import UNINTERRUPTED, Reference, Trial

_DISTANT_SEED = 1_000_003  # samplers add the epoch to the seed, so a near one would only shift the epochs
_MORE_EPOCHS = 13


def repeats(trial: Trial, reference: Reference) -> Result:
    plain, allow = trial.runner.run(trial.plain), trial.options.allow
    if plain.fault:
        return sanity.of_fault(plain.fault, plain, UNINTERRUPTED)
    if repeat.same(reference.history, plain, allow):
        return passed()
    if trial.is_experiment:
        return Result("failed")
    again = trial.runner.run(trial.fresh("repeat again", other_hash_seed=True))
    rehashed = trial.runner.run(trial.fresh("repeat under the first hash seed"))
    for history in (again, rehashed):
        if history.fault:
            return sanity.of_fault(history.fault, history, UNINTERRUPTED)
    return repeat.explain(reference.history, plain, again, rehashed, allow)


def single_plan(trial: Trial, reference: Reference) -> Plan | None:
    """The run whose ids are the standard, if one is needed: one rank, or one group of replicas."""
    options = trial.options
    if options.ids is None or options.samples is not None:
        return None
    stream = reference.history.streams[0]
    if stream.facts.step_bound and len(stream.epochs) == 1:
        return reference.plan  # nothing could be compared anyway
    ranks = len(options.groups(trial.cell.ranks)[0])
    if len(options.groups(ranks)) > 1:
        ranks = 1
    return (
        reference.plan
        if (ranks, 0) == (trial.cell.ranks, trial.cell.workers)
        else trial.fresh("one rank", ranks=ranks, workers=0)
    )


def partitions(trial: Trial, reference: Reference) -> Result:
    options, history, groups = trial.options, reference.history, trial.options.groups(trial.cell.ranks)
    if trial.cell.ranks == 1 and options.ids is None:
        return skipped("one rank has nothing to share out; with ids= its samples are checked")
    if result := partition.shares(history, groups, options.allow):
        return result
    if options.samples is not None:
        return partition.covers_declared(history, groups, options.samples)
    if (plan := single_plan(trial, reference)) is None:
        return passed("samples were not compared: that takes ids=")
    single = trial.runner.run(plan)
    if single.fault or not len(single.streams[0]):
        return inconclusive(
            f"the run to compare with, on one rank without workers, {'failed' if single.fault else 'is empty'}",
            *((single.fault.headline, *single.fault.lines) if single.fault else ()),
            "if the job cannot run that way, state what an epoch should cover with samples=",
        )
    return partition.covers_as_one_rank(history, groups, single.streams[0])


def reseeded_plan(trial: Trial) -> Plan:
    return replace(trial.plain, name="another seed", seed=trial.options.seed + _DISTANT_SEED)


def varies(trial: Trial) -> Result:
    result = _judge_variety(trial, 0)
    if result.symptom in ("same-every-epoch", "seed-ignored") and not trial.options.steps and not trial.is_experiment:
        # A shuffle of a few shards repeats by chance; over many epochs it does not.
        longer = _judge_variety(trial, _MORE_EPOCHS)
        return longer if longer.ok else result
    return result


def _judge_variety(trial: Trial, more_epochs: int) -> Result:
    options = trial.options
    plans = (replace(plan, epochs=plan.epochs + more_epochs) for plan in (trial.plain, reseeded_plan(trial)))
    run, reseeded = map(trial.runner.run, plans)
    for history, when in ((run, UNINTERRUPTED), (reseeded, f"with job.seed = {reseeded_plan(trial).seed}")):
        if history.fault:
            return sanity.of_fault(history.fault, history, when)
    return variety.judge(
        run, reseeded, options.groups(trial.cell.ranks), options.shuffled, options.allow, trial.cell.workers
    )
