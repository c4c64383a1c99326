"""The `partition` check: ranks and workers must share out each epoch, with no sample lost or repeated.

The samples of the uninterrupted run are compared with those that the user declared in `samples=`. Failing that, they
are compared with a baseline: a run on one rank without workers. The rules are in `batches/sharing.py`,
`repetition.py` and `coverage.py`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ...errors import UsageError
from ...records.history import History, RunError, plain_ids
from ...records.options import Options
from ...records.parsers import Cli, number, option, optional
from ...records.plan import Plan
from ...records.results import Evidence, Result, inconclusive, passed, skipped
from ...records.warnings import OnlyFirstStepsCompared, RepeatsByChance, SamplesNotCompared, WorkersNotAskedFor
from ...records.words import sentence
from ..base import Check
from ..batches import sharing
from ..runs.trial import Trial
from ..thresholds import CHANCE, DISTANT_SEED, MORE_EPOCHS, SUSPICIOUS
from . import coverage, repetition

_MOST_STEPS = 500  # at most this many steps of a job with `steps=` are compared
_MOST_SEEDS = 3  # repeats that chance might explain are looked for with at most this many other seeds


def _parse_samples(name: str, value: Any) -> Any:
    """Parses `samples=`, which is either the ids of an epoch's samples or their number."""
    return plain_ids(value) if isinstance(value, Iterable) else number(1, 2**63)(name, value)


@dataclass(frozen=True)
class Partition(Check):
    name = "partition"
    default = default_for_scripts = True
    in_search = True

    samples: int | tuple[Hashable, ...] | None = option(
        None, optional(_parse_samples), cli=Cli("N", "the number of samples that an epoch has to cover")
    )

    def validate(self, options: Options) -> None:
        if isinstance(self.samples, tuple) and options.ids is None:
            raise UsageError("samples= has to know which samples a batch holds, so add ids=lambda batch: ...")

    def judge(self, trial: Trial) -> Result:
        trial = trial.of_new_data
        cell = trial.cell
        if (cell.ranks, cell.workers, trial.options.ids, self.samples) == (1, 0, None, None):
            return skipped("one rank without workers has nothing to split. With ids= its samples are checked")
        return self._judge(trial).with_evidence(Evidence(batches=trial.reference.history.batch_count))

    def _judge(self, trial: Trial) -> Result:
        cell = trial.cell
        history = trial.reference.history
        if not self._is_declared(trial):
            trial.runs.ask_for([_on_one_rank(trial, trial.reference.plan)])
        failure = sharing.shares(history, trial.groups, trial.options.allow, are_alike=trial.groups == cell.groups)
        if failure is None:
            return self._judge_samples(trial)
        epoch_counts = {len(stream.epochs) for stream in history.streams}
        if failure.symptom == "uneven" and len(epoch_counts) == 1:
            # An overlap is worse, and often the reason for the unevenness. Padding the ranks would not mend it.
            of_samples = self._judge_samples(trial)
            if of_samples.symptom == "overlap":
                return of_samples.with_details(f"also, {failure.headline}")
        return failure

    def _judge_samples(self, trial: Trial) -> Result:
        """Judges which samples the ranks get, whatever their numbers of batches."""
        history = trial.reference.history
        if not self._is_declared(trial):
            baseline = _run_baseline(trial, trial.reference.plan)
            if on_purpose := repetition.judge(sharing.leaders(history, trial.groups), baseline):
                return on_purpose
        if same_samples := sharing.twins(history, trial.groups):
            return same_samples
        if self.samples is not None and self._is_declared(trial):
            return sharing.covers_declared(history, trial.groups, self.samples)
        first = _compare(trial, trial.reference.plan)
        result = _with_other_seeds(trial, first) if first.by_chance else first.result
        if result.ok and trial.options.steps and len(history.streams[0].epochs[0]) > _MOST_STEPS:
            return result.with_warnings(OnlyFirstStepsCompared(_MOST_STEPS))
        return result

    def _is_declared(self, trial: Trial) -> bool:
        """Whether `samples=` is given, and the run has a whole epoch to compare with it."""
        stream = trial.reference.history.streams[0]
        return self.samples is not None and sharing.whole_epochs(stream, stream.facts.step_bound) > 0


def _with_other_seeds(trial: Trial, comparison: coverage.Coverage) -> Result:
    """Compares again with other seeds, because chance might explain the first comparison.

    Random sampling repeats a few samples now and then. A bug does so with any seed, and more often in a longer run. A
    small source shows only a few repeats in each run, so the evidence of several runs is put together.
    """
    first = comparison.result
    result = first
    chance = comparison.chance
    for attempt in range(1, _MOST_SEEDS + 1):
        plan, fault = _run_with_seed(trial, trial.options.seed + attempt * DISTANT_SEED)
        if fault and result.ok:
            return result
        if fault:
            reason = f"{first.headline}. A run with the seed {plan.seed} would rule out chance, but {fault.headline}"
            return inconclusive(reason, *first.details, *fault.details, fault=fault)
        other = _compare(trial, plan)
        if other.result.status == "failed":
            return other.result.with_details(f"this run had the seed {plan.seed}") if first.ok else first
        if not first.ok:
            result = passed(evidence=other.result.evidence).with_warnings(RepeatsByChance(first.headline))
        if not _has_other_data(trial.runs.history_of(plan), trial.reference.history):
            return result
        chance *= other.chance
        if comparison.if_confirmed and chance < CHANCE:
            return comparison.if_confirmed.with_details(f"a run with the seed {plan.seed} has such repeats too")
        if chance >= SUSPICIOUS:
            return result
    return result


def _run_with_seed(trial: Trial, seed: int) -> tuple[Plan, RunError | None]:
    """Runs the job and its baseline with this seed, for longer than usual if the job can. Returns the last try."""
    options = trial.options
    reseeded = trial.new_plan("second opinion", seed=seed)
    if options.steps:
        longer = replace(reseeded, steps=2 * min(options.steps, _MOST_STEPS))
    else:
        longer = replace(reseeded, epochs=options.epochs + MORE_EPOCHS)
    for plan in (longer, reseeded):
        fault = trial.runs.history_of(plan).fault or _run_baseline(trial, plan).fault
        if fault is None:
            break
    return plan, fault


def _has_other_data(history: History, other: History) -> bool:
    """False if one run only goes further than the other, as when the job ignores its seed."""
    pairs = zip(history.streams[0].digests, other.streams[0].digests, strict=False)
    return any(digest != other_digest for digest, other_digest in pairs)


def _compare(trial: Trial, plan: Plan) -> coverage.Coverage:
    """Compares the samples of a run with those of its baseline."""
    history = trial.runs.history_of(plan)
    baseline = _run_baseline(trial, plan)
    if baseline.fault or not len(baseline.streams[0]):
        return coverage.Coverage(_without_a_baseline(trial, baseline))
    workers = history.streams[0].facts.workers
    comparison = coverage.compare(history, trial.groups, baseline.streams[0], workers or plan.workers)
    if baseline.streams[0].facts.workers and not trial.runs.history_of(_on_one_rank(trial, plan)).fault:
        return comparison._replace(
            result=comparison.result.with_warnings(WorkersNotAskedFor(trial.discovery_run.is_script))
        )
    return comparison


def _run_baseline(trial: Trial, plan: Plan) -> History:
    """Runs the job on one rank without workers, or as near to that as it allows."""
    baseline_plan = _on_one_rank(trial, plan)
    baseline = trial.runs.history_of(baseline_plan)
    if not baseline.fault and len(sharing.replica_groups(baseline, trial.options)) > 1:
        # Even this few ranks share the data out between them.
        baseline_plan = replace(baseline_plan, ranks=1)
        baseline = trial.runs.history_of(baseline_plan)
    has_crashed = baseline.fault is not None and baseline.fault.kind == "crash"
    if has_crashed and plan.workers and (plan.ranks, plan.workers) != (baseline_plan.ranks, 1):
        # Some loaders need a worker, such as a DataLoader with persistent_workers.
        return trial.runs.history_of(replace(baseline_plan, workers=1))
    return baseline


def _without_a_baseline(trial: Trial, baseline: History) -> Result:
    """Returns the result when the baseline failed or is empty: inconclusive, or a pass with a warning."""
    fault = baseline.fault
    reason = f"the run to compare with, on one rank without workers, {'failed' if fault else 'is empty'}"
    advice = "if the job cannot run that way, say what an epoch should cover with samples="
    stream = trial.reference.history.streams[0]
    is_needed = trial.options.ids and sharing.whole_epochs(stream, stream.facts.step_bound)
    if (is_needed and not baseline.own_ranks) or (fault and fault.kind == "disk-full"):
        fault_lines = (fault.headline, *fault.details) if fault else ()
        return inconclusive(reason, *fault_lines, fix=advice, fault=fault)
    cause = f" ({fault.headline})" if fault else ""
    message = f"samples were not compared, since {reason}{cause}. {sentence(advice)}"
    return passed(message).with_warnings(SamplesNotCompared(message))


def _on_one_rank(trial: Trial, plan: Plan) -> Plan:
    """Returns the plan of the baseline: no workers, and one rank or one group of replicas."""
    groups = trial.groups
    is_inferred = groups != trial.cell.groups
    ranks = len(groups[0]) if is_inferred or len(trial.options.groups(len(groups[0]))) == 1 else 1
    if (ranks, 0) == (plan.ranks, plan.workers):
        return plan
    # One rank has to get further in a stream than all ranks together.
    steps = plan.steps and 2 * len(groups) * min(plan.steps, _MOST_STEPS)
    alone = replace(plan, name="one rank", ranks=ranks, workers=0, steps=steps, saves=frozenset())
    return replace(alone, watch_state=False, under_torchrun=plan.ranks > 1)
