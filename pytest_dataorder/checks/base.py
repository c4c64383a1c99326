"""What a check is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..planning.sources import source_of
from ..planning.trial import Needs, Trial
from ..records.history import Cut, Stream
from ..records.options import ALL, DEFAULT, Options
from ..records.plan import Plan
from ..records.results import Result
from ..records.warnings import CheckWarning


@dataclass(frozen=True)
class Check(ABC):
    """A subclass needs a `name` and `judge`. Its dataclass fields, declared with `option`, are its options."""

    name: ClassVar[str]
    default: ClassVar[bool] = False
    default_for_scripts: ClassVar[bool] = False
    chooses_its_cuts: ClassVar[bool] = False  # so it does not apply to a script, which saves where it likes
    judges_restarts: ClassVar[bool] = False  # a pass shows that the data goes on after one
    in_all: ClassVar[bool] = True  # it needs no further option or file
    in_search: ClassVar[bool] = False  # each scenario of a search runs it, if it is selected
    announces_pass: ClassVar[bool] = False  # the headline of a pass is printed below the grid
    needs_whole_restarts: ClassVar[bool] = False  # if it is asked for, each restart of a script runs to its end
    needs: ClassVar[Needs] = Needs()
    compares: ClassVar[Literal["batches", "tensors"]] = "batches"  # the evidence without which it cannot pass

    @classmethod
    def is_in(cls, group: str) -> bool:
        return (group == DEFAULT and cls.default) or (group == ALL and cls.in_all)

    @abstractmethod
    def judge(self, trial: Trial) -> Result:
        """Asks `trial.runs` for the runs that it needs, and compares their histories."""

    def waves(self, trial: Trial) -> Iterator[Sequence[Plan]]:
        """Runs that `judge` will ask for, to be started beside those of other checks, one wave after another."""
        return iter(())

    def explain(self, trial: Trial, failure: Result) -> Result:
        """Spends more runs on naming a failure. Experiments do without."""
        return failure

    def for_experiments(self, failure: Result) -> Check | None:
        """The check that the search for causes reruns."""
        return self

    def remark(self, trial: Trial, result: Result) -> CheckWarning | None:
        """If this check was not asked for: a warning on another's pass, from the runs that there are."""
        return None

    def avoid(self, stream: Stream, chain: list[Cut]) -> list[Cut]:
        """If the user has excused this check: the cuts of a drawn chain that would not find its failure again."""
        return chain

    def is_implied(self, options: Options) -> bool:
        """Whether the options turn it on without its being named."""
        return False

    def lacks(self, options: Options) -> str | None:
        """Why it cannot run under these options."""
        return None

    def validate(self, options: Options) -> None:  # noqa: B027 (most checks have nothing to refuse)
        """Raises `UsageError` for options that contradict each other."""


class ResumeCheck(Check):
    """A check whose failures are those of one resumed run."""

    needs = Needs(offers=True)
    judges_restarts = True

    def explain(self, trial: Trial, failure: Result) -> Result:
        return source_of(trial).explained(failure)
