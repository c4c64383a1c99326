"""Verdicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .history import Cut

FAULTS = ("crash", "hang", "unsaveable")
SYMPTOMS = (
    *FAULTS,
    *("values", "restarted", "wrong-epoch", "repeated", "skipped", "ended-early", "overran", "reshuffled"),
    *("unseeded", "hash-seed", "save-disturbs"),
    *("uneven", "diverged", "overlap", "missing"),
    *("same-every-epoch", "seed-ignored", "cloned-rng", "shuffled"),
    *("refused", "changed"),
)


class Span(NamedTuple):
    """Consecutive batches of a stream that stand in one relation to the reference."""

    start: int
    length: int
    relation: Literal["same", "values", "epoch", "earlier", "later", "foreign", "missing"]
    source: int | None  # where the reference has the first of them


class Trace(NamedTuple):
    """One rank's stream laid over its reference, for the timeline and the plot."""

    rank: int
    epoch_sizes: tuple[int, ...]
    cut: int | None
    spans: tuple[Span, ...]


@dataclass(frozen=True)
class Result:
    status: Literal["passed", "failed", "known", "skipped", "inconclusive"]
    headline: str = ""
    symptom: str | None = None
    rank: int | None = None
    epoch: int | None = None
    step: int | None = None
    cut: Cut | None = None
    chain: tuple[Cut, ...] = ()  # all cuts of a failing scenario
    details: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    traces: tuple[Trace, ...] = ()

    @property
    def ok(self) -> bool:
        return self.status not in ("failed", "inconclusive")

    @property
    def message(self) -> str:
        return "\n".join([self.headline, *self.details, *(f"cause  {cause}" for cause in self.causes)])


@dataclass(frozen=True)
class CellReport:
    nodeid: str
    ranks: int
    workers: int
    seconds: float
    results: Mapping[str, Result]
    driver: str | None = None
    kept: str | None = None

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results.values())

    @property
    def checked(self) -> bool:
        return any(result.status != "skipped" for result in self.results.values())

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "results": {name: _result_dict(result) for name, result in self.results.items()}}


@dataclass(frozen=True)
class Report:
    """The results of every cell that one call checked."""

    cells: tuple[CellReport, ...]

    @property
    def ok(self) -> bool:
        return all(cell.ok for cell in self.cells)


def passed(headline: str = "", **more: Any) -> Result:
    return Result("passed", headline, **more)


def failed(symptom: str | None, headline: str, *details: str, **more: Any) -> Result:
    return Result("failed", headline, symptom, details=details, **more)


def skipped(reason: str) -> Result:
    return Result("skipped", reason)


def inconclusive(reason: str, *details: str, **more: Any) -> Result:
    return Result("inconclusive", reason, details=details, **more)


def _result_dict(result: Result) -> dict[str, Any]:
    return {
        **{name: getattr(result, name) for name in ("status", "symptom", "rank", "epoch", "step", "message")},
        "cut": result.cut and result.cut._asdict(),
        "causes": list(result.causes),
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
            by_symptom = result.traces and name != "sweep"
            text = result.details[-1:] if result.symptom in FAULTS and result.details else result.headline
            groups.setdefault((result.symptom, None if by_symptom else text), []).append(name)
    return list(groups.values())
