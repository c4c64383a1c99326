"""A shuffle must follow the epoch and the seed, and workers must draw their own numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ..compare import variety
from ..model.parsers import flag, option, optional
from ..model.plan import Plan
from ..model.results import Result
from ..planning.runs import Blocked
from ..planning.trial import Needs, Trial
from .base import Check

_DISTANT_SEED = 1_000_003  # samplers add the epoch to the seed, so a near one would only shift the epochs
_MORE_EPOCHS = 13


@dataclass(frozen=True)
class Variety(Check):
    name = "variety"
    default = True
    needs = Needs(samples=True)

    shuffled: bool | None = option(None, optional(flag))

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        yield [_reseeded_plan(trial)]

    def judge(self, trial: Trial) -> Result:
        result = self._judge(trial, trial.options.epochs)
        if result.symptom in ("same-every-epoch", "seed-ignored") and not trial.options.steps:
            # A shuffle of a few shards repeats by chance; over many epochs it does not.
            with suppress(Blocked):
                if (longer := self._judge(trial, trial.options.epochs + _MORE_EPOCHS)).ok:
                    return longer
        return result

    def _judge(self, trial: Trial, epochs: int) -> Result:
        other = replace(_reseeded_plan(trial), epochs=epochs)
        run = trial.finished(replace(trial.scout_plan, epochs=epochs))
        reseeded = trial.finished(other, f"with job.seed = {other.seed}")
        return variety.judge(run, reseeded, trial.cell.groups, self.shuffled, trial.options.allow, trial.cell.workers)


def _reseeded_plan(trial: Trial) -> Plan:
    return replace(trial.scout_plan, name="another seed", seed=trial.options.seed + _DISTANT_SEED)
