"""A script gets a signal in the middle of a step. Once it has exited, a restart must go on with the right data."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from signal import Signals
from typing import Any

from ..errors import UsageError
from ..planning.restart import Restart
from ..planning.sources import signals, source_of
from ..planning.trial import Needs, Trial
from ..records.history import History
from ..records.parsers import option
from ..records.plan import Reach
from ..records.results import Evidence, Result, passed, total_evidence
from ..records.warnings import NoCheckpointOnSignal
from ..records.words import count
from .base import Check

_FIX = "let the handler only set a flag; once the step is complete, have the ranks agree on it by all_reduce, and save"
_TO = {"all": "", "ranks": " to the ranks alone", "one ahead": " to the last rank, a step before the others,"}


def _signal(name: str, value: Any) -> Signals:
    with suppress(KeyError, ValueError, TypeError):
        if isinstance(value, str) and not value.isdigit():
            found = Signals["SIG" + value.upper().removeprefix("SIG")]
        else:
            found = Signals(int(value))
        if found.name not in ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU"):  # the job would never exit
            return found
    raise UsageError(
        f"{name} takes a signal that asks a job to end, such as signal.SIGUSR1 or 'SIGUSR1', not {value!r}"
    )


@dataclass(frozen=True)
class Preempt(Check):
    name = "preempt"
    needs_whole_restarts = True
    announces_pass = True
    needs = Needs(restarts=True)

    signal: Signals = option(Signals.SIGTERM, _signal)

    def judge(self, trial: Trial) -> Result:
        positions, results = signals.positions(trial), []
        tries: list[tuple[int, Reach]] = [(position, "all") for position in positions]
        for position, reach in tries + [(positions[0], reach) for reach in signals.reaches(trial)]:
            results.append(self._at(trial, position, reach))
            if not results[-1].ok:
                return results[-1]
        shown = next((result for result in results if result.warnings), results[0])
        return replace(shown, evidence=total_evidence(results))

    def for_experiments(self, failure: Result) -> Check | None:
        return None

    def _at(self, trial: Trial, position: int, reach: Reach) -> Result:
        checkpoint, trained_on = signals.signalled(trial, self.signal, position, reach)
        restart, history = Restart(trial, checkpoint), checkpoint.life.history
        verdict = restart.verdict
        written = [write for write in checkpoint.files.values() if write.position > position]
        saved = any(write.binary or write in verdict.resume_position.loaded for write in written)
        epoch, step = trial.reference.history.streams[0].locate(position)
        did = f"{'saved' if saved else 'ignored it'} and trained on" if trained_on else _ending(history, saved)
        what = f"on {self.signal.name}{_TO[reach]} in step {step} of epoch {epoch}, the job {did}"

        # Before its first checkpoint, a job may start afresh or fail to restart.
        counts = verdict.resume_position.places or saved or signals.had_saved(trial, position)
        result = source_of(trial).with_state(restart) if counts else passed()
        if not result.ok:
            result = replace(result, headline=f"{what}; {result.headline}", summary=True)
            return result.with_details(_FIX) if saved else result
        moments = checkpoint.life.moments
        kept = moments[verdict.starts[0] if verdict.resume_position.places else 0].optimizer_steps
        lost = count(max(0, moments[checkpoint.offer if trained_on else -1].optimizer_steps - kept), "step")
        headline = f"{what}; {'a kill then would lose' if trained_on else 'it lost'} {lost}"
        summary = passed(headline, evidence=Evidence(batches=history.batch_count))  # those before the signal
        if not saved:
            summary = summary.with_warnings(NoCheckpointOnSignal(history.streams[0].facts.script.has_handler, headline))
        return summary.drawing_on(result)


def _ending(history: History, saved: bool) -> str:
    if history.fault is None:
        return "saved and exited" if saved else "exited without saving"
    fault = history.fault
    cause = f"rank {fault.rank} {fault.ending}" if fault.ending else fault.headline
    return f"saved and ended ({cause})" if saved else f"died ({cause})"
