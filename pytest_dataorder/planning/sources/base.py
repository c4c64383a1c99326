"""What a check may choose among a job's whole checkpoints."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from ...records.history import Cut
from ...records.plan import Plan
from ...records.results import Result, inconclusive, skipped
from ...records.warnings import StateLost
from ..restart import Restart
from ..runs import Blocked
from ..trial import Trial


class Choice(NamedTuple):
    check: str  # the one that tells of its failure
    restart: Restart | Result  # or why there can be none
    is_offered: bool = True

    @property
    def result(self) -> Result:
        return self.restart.result if isinstance(self.restart, Restart) else self.restart


class Survey(NamedTuple):
    tried: Sequence[Cut]
    failures: Sequence[Result]  # the most telling one first
    otherwise: Result  # a pass, whose headline says how much was tried


@dataclass(frozen=True)
class Source(ABC):
    trial: Trial
    restarts: ClassVar[str]  # what messages call them

    @abstractmethod
    def usual(self) -> list[Choice]:
        """Those of the default checks."""

    @abstractmethod
    def mid_epoch(self) -> Iterable[Restart]:
        """Near the middle of epoch 0 and of epoch 1."""

    @abstractmethod
    def saving_again(self) -> list[Choice]:
        """Early restarts, of which one saves soon and one in a later epoch."""

    @abstractmethod
    def after(self, first: Restart) -> Iterable[Restart]:
        """From what one of those saved."""

    @abstractmethod
    def every(self, most: int | None) -> Survey: ...

    @abstractmethod
    def only_at(self, cut: Cut) -> Result:
        """For an experiment on one failure of that survey."""

    @abstractmethod
    def tearing(self) -> Plan:
        """A run whose saves are copied at each file operation."""

    def ahead(self) -> list[Restart]:
        """What `every` is sure to try."""
        return []

    def tries_after(self, first: Restart) -> Iterable[Restart]:
        """What `after` chooses from."""
        return self.after(first)

    def saving_later(self, restarts: Sequence[Restart]) -> list[Restart]:
        """If these do not show what they save later: one that does, from a reference that saves there too."""
        return []

    def held_back(self) -> list[Restart]:
        """From saves in the background that were each delayed by a step."""
        return []

    def stale(self) -> Result | None:
        """The failure of a restart that passed over a newer checkpoint, if the job picks its own."""
        return None

    def explained(self, failure: Result) -> Result:
        return failure

    def with_state(self, restart: Restart) -> Result:
        """The result of an interrupted job, with any state that it has lost and a polite restart has not."""
        data, options = restart.result, self.trial.options
        lost = restart.verdict.state if data.ok and restart.verdict.starts[0] else None
        if lost is None or lost.ok or lost.symptom == "saved":
            return data
        with suppress(Blocked):
            polite = [each.verdict.state for each in restarts_of(self.usual())]
            if any(result and result.symptom == lost.symptom for result in polite):
                return data
        lost = restart.verdict.state_described_as(restart.verdict.when) or lost
        return lost if "state" in options.wanted else data.with_warnings(StateLost(lost.headline))

    def sound(self, choices: Sequence[Choice] | None = None) -> list[Restart]:
        """The restarts whose data is right, for checks that build on one."""
        choices = choices or self.usual()
        if not (made := [choice for choice in choices if isinstance(choice.restart, Restart)]):
            raise Blocked(min((choice.result for choice in choices), key=lambda result: result.ok))
        if sound := [restart for restart in restarts_of(made) if restart.result.ok]:
            return sound
        if reported := next((each.check for each in made if each.check in self.trial.options.accounted_for), None):
            result = skipped(f"{reported} did not pass, so there is no resume on the right data to build on")
        else:
            reason = f"there is no resume on the right data to build on: see the {made[0].check} check"
            result = inconclusive(reason, made[0].result.headline, *made[0].result.details)
        raise Blocked(
            replace(
                result, samples_unidentified=made[0].result.samples_unidentified and self.trial.options.allow.values
            )
        )


def restarts_of(choices: Iterable[Choice]) -> list[Restart]:
    return [choice.restart for choice in choices if isinstance(choice.restart, Restart)]
