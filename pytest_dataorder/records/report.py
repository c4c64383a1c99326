"""The verdicts of whole cells, as users get them.

The engine makes a `CellReport` for each cell. The report/ folder renders them, and the Python API returns them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

from .options import Allow
from .results import Curve, Result, Trace
from .symptoms import RunSymptom
from .warnings import CheckWarning


@dataclass(frozen=True)
class JobSummary:
    """What was run. The strategy and the precision are None for a job that steps no torch optimizer."""

    ranks: int
    device: str  # "cpu", "simulated gpu" or "gpu"
    strategy: str | None
    precision: str | None
    steps: int  # the batches of an uninterrupted run, on rank 0
    epochs: int  # 1 if the job's batches show none
    checkpoints: int  # how many a script wrote; for any other job, how often it could have saved


@dataclass(frozen=True)
class CellReport:
    """The results of all checks for one combination of a rank count and a worker count."""

    nodeid: str  # the test's id, as pytest shows it
    ranks: int
    workers: int
    seconds: float
    results: Mapping[str, Result]  # by the check's name
    driver: str | None = None  # the name of the driver that ran the job
    kept: str | None = None  # the folder in which the runs' files were kept, if they were
    warnings: Sequence[CheckWarning] = ()
    plain: bool = False  # the job ran as one process, without a launcher
    job: JobSummary | None = None  # None for a search that found nothing
    skip: tuple[str, ...] = ()  # the checks that the user has left out
    allow: Allow = Allow()

    @property
    def notes(self) -> list[str]:
        """The texts of the warnings."""
        return [warning.text for warning in self.warnings]

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results.values())

    @property
    def checked(self) -> bool:
        """True unless every check was skipped."""
        return any(result.status != "skipped" for result in self.results.values())

    def to_dict(self) -> dict[str, Any]:
        """The cell as it appears in a JSON report."""
        same_as = {name: first for first, *others in alike(self.results) for name in others}
        return {
            **vars(self),
            "results": {name: _result_dict(result, same_as.get(name)) for name, result in self.results.items()},
            "skip": list(self.skip),
            "allow": asdict(self.allow),
            "notes": self.notes,
            "warnings": [warning.to_dict() for warning in self.warnings],
            "job": asdict(self.job) if self.job else None,
        }


@dataclass(frozen=True)
class Report:
    """The results of every cell that one call checked."""

    cells: tuple[CellReport, ...]

    @property
    def ok(self) -> bool:
        return all(cell.ok for cell in self.cells)


class ResumeFailure(AssertionError):
    """A check failed or could not tell. `report` holds every result."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def _result_dict(result: Result, same_as: str | None) -> dict[str, Any]:
    """`same_as` is the check under which the same failure is explained, if that is another one."""
    return {
        **{name: getattr(result, name) for name in ("status", "symptom", "rank", "epoch", "step", "message")},
        "headline": result.headline,
        "extent": result.extent,
        "first_difference": list(result.first_difference),
        "details": list(result.details),
        "fixes": list(result.fixes),
        "loss": result.loss._asdict() if result.loss else None,
        "same_as": same_as,
        "harmless": result.harmless,
        "accepted_by": list(result.accepted_by) if result.harmless else [],
        "cut": result.cut and result.cut._asdict(),
        "causes": list(result.causes),
        "notes": list(result.notes),
        "warnings": [warning.to_dict() for warning in result.warnings],
        "evidence": asdict(result.evidence),
        "curves": [_curve_dict(curve) for curve in result.curves],
        "traces": [_trace_dict(trace) for trace in result.traces],
    }


def _curve_dict(curve: Curve) -> dict[str, Any]:
    return {
        **curve._asdict(),
        "reference": [list(point) for point in curve.reference],
        "resumed": [list(point) for point in curve.resumed],
    }


def _trace_dict(trace: Trace) -> dict[str, Any]:
    return {
        **trace._asdict(),
        "epoch_sizes": list(trace.epoch_sizes),
        "spans": [span._asdict() for span in trace.spans],
    }


def alike(results: Mapping[str, Result]) -> list[list[str]]:
    """Groups the names of the checks that fail in the same way. Only the first of a group is diagnosed and explained.

    That is the one which tells most: if possible it is not harmless, has a cause, and covers many checkpoints.
    """
    groups: dict[object, list[str]] = {}
    for name, result in results.items():
        if result.status not in ("passed", "skipped"):
            groups.setdefault((result.status, _failure_key(result)), []).append(name)
    # Once they are diagnosed, one cause can turn out to be behind several groups.
    by_cause: dict[object, list[str]] = {}
    for key, names in groups.items():
        causes = next((results[name].causes for name in names if results[name].causes), ())
        by_cause.setdefault((results[names[0]].status, causes) if causes else key, []).extend(names)

    def rank(name: str) -> tuple[bool, bool, bool]:
        return results[name].harmless, not results[name].causes, not results[name].extent

    return [sorted(names, key=rank) for names in by_cause.values()]


def _failure_key(result: Result) -> object:
    """A value that is equal for results that fail the same way."""
    if result.harmless:
        return "harmless"
    if result.traces and not result.stands_alone:
        return result.symptom, None  # the symptom is enough to say how the batches differ
    if result.symptom in get_args(RunSymptom) and result.fault and result.fault.lines:
        return result.symptom, result.fault.lines[-1]  # an error is identified by its last line
    return result.symptom, result.headline
