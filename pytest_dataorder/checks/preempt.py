"""The `preempt` check: a script gets a signal in mid-step, and a restart must then continue with the right data.

`planning/sources/signals.py` makes the runs that get the signal. A pass says how many steps the job lost.
"""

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
# How a headline says which processes got the signal.
_RECIPIENTS = {"all": "", "ranks": " to the ranks alone", "one ahead": " to the last rank, a step before the others,"}


def _parse_signal(name: str, value: Any) -> Signals:
    """Parses `signal=`, which is a number, or a name with or without "SIG"."""
    with suppress(KeyError, ValueError, TypeError):
        if isinstance(value, str) and not value.isdigit():
            signal = Signals["SIG" + value.upper().removeprefix("SIG")]
        else:
            signal = Signals(int(value))
        if signal.name not in ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU"):  # the job would never exit
            return signal
    raise UsageError(
        f"{name} takes a signal that asks a job to end, such as signal.SIGUSR1 or 'SIGUSR1', not {value!r}"
    )


@dataclass(frozen=True)
class Preempt(Check):
    name = "preempt"
    needs_whole_restarts = True
    announces_pass = True
    needs = Needs(restarts=True)

    signal: Signals = option(Signals.SIGTERM, _parse_signal)

    def judge(self, trial: Trial) -> Result:
        positions = signals.positions(trial)
        tries: list[tuple[int, Reach]] = [(position, "all") for position in positions]
        tries += [(positions[0], reach) for reach in signals.reaches(trial)]
        results = []
        for position, reach in tries:
            result = self._signal_and_restart(trial, position, reach)
            if not result.ok:
                return result
            results.append(result)
        shown = next((result for result in results if result.warnings), results[0])
        return replace(shown, evidence=total_evidence(results))

    def for_experiments(self, failure: Result) -> Check | None:
        return None

    def _signal_and_restart(self, trial: Trial, position: int, reach: Reach) -> Result:
        """Sends the signal after `position` batches, restarts the script, and judges that restart."""
        checkpoint, trained_on = signals.signalled(trial, self.signal, position, reach)
        restart = Restart(trial, checkpoint)
        history = checkpoint.run_chain.history
        verdict = restart.verdict
        writes_after_signal = [write for write in checkpoint.files.values() if write.position > position]
        saved = any(write.binary or write in verdict.resume_position.loaded for write in writes_after_signal)
        epoch, step = trial.reference.history.streams[0].locate(position)
        if trained_on:
            reaction = f"{'saved' if saved else 'ignored it'} and trained on"
        else:
            reaction = _ending(history, saved)
        event = f"on {self.signal.name}{_RECIPIENTS[reach]} in step {step} of epoch {epoch}, the job {reaction}"

        # Before its first checkpoint, a job may start afresh or fail to restart.
        must_resume = verdict.resume_position.places or saved or signals.had_saved(trial, position)
        result = source_of(trial).with_state(restart) if must_resume else passed()
        if not result.ok:
            result = replace(result, headline=f"{event}; {result.headline}", summary=True)
            return result.with_details(_FIX) if saved else result
        moments = checkpoint.run_chain.moments
        resumed_at = verdict.starts[0] if verdict.resume_position.places else 0
        steps_kept = moments[resumed_at].optimizer_steps
        ended_at = checkpoint.offer if trained_on else -1
        steps_done = moments[ended_at].optimizer_steps
        lost = count(max(0, steps_done - steps_kept), "step")
        headline = f"{event}; {'a kill then would lose' if trained_on else 'it lost'} {lost}"
        summary = passed(headline, evidence=Evidence(batches=history.batch_count))  # batches before the signal
        if not saved:
            summary = summary.with_warnings(NoCheckpointOnSignal(history.streams[0].facts.script.has_handler, headline))
        return summary.drawing_on(result)


def _ending(history: History, saved: bool) -> str:
    """Describes how a job ended after the signal, in words that follow "the job"."""
    if history.fault is None:
        return "saved and exited" if saved else "exited without saving"
    fault = history.fault
    cause = f"rank {fault.rank} {fault.ending}" if fault.ending else fault.headline
    return f"saved and ended ({cause})" if saved else f"died ({cause})"
