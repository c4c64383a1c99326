"""The interface between a check and the engine, which calls these methods and names no particular check."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..records.history import Cut, Stream
from ..records.options import ALL, DEFAULT, Options
from ..records.results import Result
from ..records.warnings import CheckWarning
from .runs import source_of
from .runs.trial import Needs, Trial


@dataclass(frozen=True)
class Check(ABC):
    """One property of a job that can pass or fail.

    A subclass needs a `name` and `judge`. Its dataclass fields, declared with `option`, are its options.

    The engine calls `judge` again and again, until it has all the runs that it asks for (`runs/requests.py`). After a
    failure it may call `explain`, and rerun the check from `for_experiments` to look for the cause.
    """

    name: ClassVar[str]
    default: ClassVar[bool] = False
    default_for_scripts: ClassVar[bool] = False
    chooses_its_cuts: ClassVar[bool] = False  # it picks where to save, so it does not apply to a script
    judges_restarts: ClassVar[bool] = False  # a pass shows that the data continues after a restart
    in_all: ClassVar[bool] = True  # `all` selects it, as it needs no further option or file
    in_search: ClassVar[bool] = False  # each scenario of a search runs it, if it is selected
    announces_pass: ClassVar[bool] = False  # the headline of a pass is printed, since it says what was covered
    interruption: ClassVar[str] = "after a resume"  # ends the title of a failure
    needs_whole_restarts: ClassVar[bool] = False  # if the user names it, each restart of a script runs to its end
    needs: ClassVar[Needs] = Needs()  # what it requires of the runs that all checks share
    compares: ClassVar[Literal["batches", "tensors"]] = "batches"  # the evidence without which it cannot pass

    @classmethod
    def is_in(cls, group: str) -> bool:
        """Whether the group of checks with this name, `default` or `all`, includes this check."""
        return (group == DEFAULT and cls.default) or (group == ALL and cls.in_all)

    @abstractmethod
    def judge(self, trial: Trial) -> Result:
        """Compares the histories that it reads from `trial.runs`. It may raise `Blocked`."""

    def explain(self, trial: Trial, failure: Result) -> Result:
        """Returns a more precise failure, at the cost of further runs. Experiments do not call this."""
        return failure

    def for_experiments(self, failure: Result) -> Check | None:
        """Returns the check to rerun in the search for the cause of this failure, or None for no search."""
        return self

    def warning_if_not_selected(self, trial: Trial, result: Result) -> CheckWarning | None:
        """Returns a warning to add to another check's pass, based on the runs that were made for that.

        It is called only if this check was not selected.
        """
        return None

    def avoid(self, stream: Stream, chain: list[Cut]) -> list[Cut]:
        """Returns a search's chain of checkpoints without those that would hit this check's failure again.

        It is called if the user has excused this check.
        """
        return chain

    def is_implied(self, options: Options) -> bool:
        """Whether the options turn this check on although it was not named."""
        return False

    def lacks(self, options: Options) -> str | None:
        """Returns why this check cannot run under these options, or None if it can."""
        return None

    def validate(self, options: Options) -> None:  # noqa: B027 (most checks have nothing to refuse)
        """Raises `UsageError` for options that contradict each other."""


class ResumeCheck(Check):
    """A check whose failures are those of one resumed run."""

    needs = Needs(offers=True)
    judges_restarts = True

    def explain(self, trial: Trial, failure: Result) -> Result:
        return source_of(trial).explained(failure)
