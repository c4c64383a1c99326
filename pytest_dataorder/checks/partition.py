"""Ranks and workers must share out each epoch."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..compare import partition
from ..model.history import plain_ids
from ..model.options import Options
from ..model.parsers import number, option, optional
from ..model.plan import Plan
from ..model.results import Result, inconclusive, passed, skipped
from ..planning.trial import Trial
from .base import Check


def _samples(name: str, value: Any) -> Any:
    return plain_ids(value) if isinstance(value, Iterable) else number(1, 2**63)(name, value)


@dataclass(frozen=True)
class Partition(Check):
    name = "partition"
    default = True
    in_search = True

    samples: int | tuple[Hashable, ...] | None = option(None, optional(_samples))

    def validate(self, options: Options) -> None:
        if self.samples is not None:
            options.require_ids("samples=")

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        if trial.options.ids and self.samples is None:
            yield [_one_rank_plan(trial)]

    def judge(self, trial: Trial) -> Result:
        options, history, groups = trial.options, trial.reference.history, trial.cell.groups
        if trial.cell.ranks == 1 and options.ids is None:
            return skipped("one rank has nothing to share out; with ids= its samples are checked")
        if result := partition.shares(history, groups, options.allow):
            return result
        if self.samples is not None:
            return partition.covers_declared(history, groups, self.samples)
        if options.ids is None:
            return passed("samples were not compared: that takes ids=")
        single = trial.runs.run(_one_rank_plan(trial))
        if single.fault or not len(single.streams[0]):
            return inconclusive(
                f"the run to compare with, on one rank without workers, {'failed' if single.fault else 'is empty'}",
                *((single.fault.headline, *single.fault.lines) if single.fault else ()),
                "if the job cannot run that way, state what an epoch should cover with samples=",
            )
        return partition.covers_as_one_rank(history, groups, single.streams[0])


def _one_rank_plan(trial: Trial) -> Plan:
    """The run whose samples are the standard: one rank, or one group of replicas."""
    reference, cell = trial.reference, trial.cell
    stream = reference.history.streams[0]
    if stream.facts.step_bound and len(stream.epochs) == 1:
        return reference.plan  # nothing could be compared anyway
    ranks = len(cell.groups[0])
    if len(trial.options.groups(ranks)) > 1:
        ranks = 1
    return (
        reference.plan if (ranks, 0) == (cell.ranks, cell.workers) else trial.fresh("one rank", ranks=ranks, workers=0)
    )
