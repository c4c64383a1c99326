"""The verdicts of whole cells, as users get them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, get_args

from .results import Result, RunSymptom
from .warnings import CheckWarning


@dataclass(frozen=True)
class JobSummary:
    """What was run. The strategy and the precision are None for a job that steps no torch optimizer."""

    ranks: int
    device: str  # "cpu", "simulated gpu" or "gpu"
    strategy: str | None
    precision: str | None
    steps: int  # the batches of an uninterrupted run, on rank 0
    checkpoints: int  # that a script wrote, or that any other job offered


@dataclass(frozen=True)
class CellReport:
    nodeid: str
    ranks: int
    workers: int
    seconds: float
    results: Mapping[str, Result]
    driver: str | None = None
    kept: str | None = None
    warnings: Sequence[CheckWarning] = ()
    plain: bool = False
    job: JobSummary | None = None  # None for a search that found nothing

    @property
    def notes(self) -> list[str]:
        return [warning.text for warning in self.warnings]

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results.values())

    @property
    def checked(self) -> bool:
        return any(result.status != "skipped" for result in self.results.values())

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "results": {name: _result_dict(result) for name, result in self.results.items()},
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


def _result_dict(result: Result) -> dict[str, Any]:
    return {
        **{name: getattr(result, name) for name in ("status", "symptom", "rank", "epoch", "step", "message")},
        "harmless": result.harmless,
        "accepted_by": list(result.accepted_by) if result.harmless else [],
        "cut": result.cut and result.cut._asdict(),
        "causes": list(result.causes),
        "notes": list(result.notes),
        "warnings": [warning.to_dict() for warning in result.warnings],
        "evidence": asdict(result.evidence),
        "curves": [
            {**curve._asdict(), "reference": [*map(list, curve.reference)], "resumed": [*map(list, curve.resumed)]}
            for curve in result.curves
        ],
        "traces": [
            {**trace._asdict(), "epoch_sizes": list(trace.epoch_sizes), "spans": [s._asdict() for s in trace.spans]}
            for trace in result.traces
        ],
    }


def alike(results: Mapping[str, Result]) -> list[list[str]]:
    """The checks that did not pass, with those that fail the same way together."""
    groups: dict[object, list[str]] = {}
    for name, result in results.items():
        if not result.ok:
            # A symptom tells how a stream went wrong; an error is told by its text.
            by_symptom = result.traces and not result.summary
            text = result.details[-1:] if result.symptom in get_args(RunSymptom) and result.details else result.headline
            key = "harmless" if result.harmless else (result.symptom, None if by_symptom else text)
            groups.setdefault(key, []).append(name)
    return list(groups.values())
