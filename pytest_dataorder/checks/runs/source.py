"""The interface through which a check chooses among a job's complete checkpoints, whatever kind of job it is.

`Offers` and `Copies` implement it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from ...records.history import Cut
from ...records.plan import Plan
from ...records.results import Result, inconclusive, skipped
from .requests import Blocked
from .restart import Restart
from .trial import Trial


class Choice(NamedTuple):
    """A restart that a source has chosen, or the reason why it cannot be made."""

    check: str  # the name of the check that reports its failure
    restart: Restart | Result  # or why there can be none
    is_offered: bool = True  # False if the reference has no offer for this point

    @property
    def result(self) -> Result:
        """The restart's result, or the reason why there is none."""
        return self.restart.result if isinstance(self.restart, Restart) else self.restart


class Survey(NamedTuple):
    """The outcome of restarting from every checkpoint, which the `sweep` check reports."""

    tried: Sequence[Cut]
    failures: Sequence[Result]  # the one to show comes first
    otherwise: Result  # a pass, whose headline says how much was tried


@dataclass(frozen=True)
class Source(ABC):
    """Chooses a job's checkpoints and returns restarts from them. Any method may ask for runs or raise `Blocked`."""

    trial: Trial
    restarts: ClassVar[str]  # the word for this job's restarts in messages

    @abstractmethod
    def usual(self) -> list[Choice]:
        """Returns the restarts that the default checks make."""

    @abstractmethod
    def mid_epoch(self) -> Iterable[Restart]:
        """Yields restarts from near the middle of epoch 0 and of epoch 1."""

    @abstractmethod
    def saving_again(self) -> list[Choice]:
        """Returns early restarts that save again, for the `twice` check: one soon, and one in a later epoch."""

    @abstractmethod
    def after(self, first: Restart) -> Iterable[Restart]:
        """Yields the second restarts, from what `first` saved. `first` comes from `saving_again`."""

    @abstractmethod
    def every(self, most: int | None) -> Survey:
        """Restarts from every checkpoint, or from `most` of them, and sums up the results."""

    @abstractmethod
    def only_at(self, cut: Cut) -> Result:
        """Returns the result of restarting at one cut, for an experiment on a failure that `every` found."""

    @abstractmethod
    def tearing(self) -> Plan:
        """Returns the plan of a run whose saves are copied at each file operation."""

    @property
    def has_large_checkpoints(self) -> bool:
        """True if restarts have to be chosen and ordered so as to spare the disk."""
        return False

    def tries_after(self, first: Restart) -> Iterable[Restart]:
        """Returns the restarts that `after` chooses from, so that they can go side by side."""
        return self.after(first)

    def saving_later(self, restarts: Sequence[Restart]) -> list[Restart]:
        """Returns a restart that saves again where its reference does too, so that the two saves can be compared.

        The list is empty if the given restarts already show what they save later.
        """
        return []

    def held_back(self) -> list[Restart]:
        """Returns restarts from a run whose background saves were each delayed by a step."""
        return []

    def explained(self, failure: Result) -> Result:
        """Returns the failure with a more precise symptom, if a further run can show one."""
        return failure

    def correct_restarts(self, choices: Sequence[Choice] | None = None) -> list[Restart]:
        """Returns the restarts whose data is correct, for checks that build on one.

        It needs all of `choices`, by default the usual ones. If none is correct, it raises `Blocked` with the reason.
        """
        choices = choices or self.usual()
        made = [choice for choice in choices if isinstance(choice.restart, Restart)]
        if not made:
            raise Blocked(min((choice.result for choice in choices), key=lambda result: result.ok))
        if correct := [restart for restart in restarts_of(made) if restart.result.ok]:
            return correct
        accounted_for = self.trial.options.accounted_for
        reported = next((choice.check for choice in made if choice.check in accounted_for), None)
        if reported:
            result = skipped(f"{reported} did not pass, and this check needs a resume with the right data")
        else:
            reason = "this check needs a resume with the right data, and there is none"
            result = inconclusive(reason, made[0].result.headline, fix=f"run the {made[0].check} check first")
        samples_unidentified = made[0].result.samples_unidentified and self.trial.options.allow.values
        raise Blocked(replace(result, samples_unidentified=samples_unidentified))


def restarts_of(choices: Iterable[Choice]) -> list[Restart]:
    """Returns the restarts of those choices that have one, without running them."""
    return [choice.restart for choice in choices if isinstance(choice.restart, Restart)]
