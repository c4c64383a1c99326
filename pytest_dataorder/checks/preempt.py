"""A script gets a signal in the middle of a step. Once it has exited, a restart must go on with the right data."""

from __future__ import annotations

import signal as signals
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..compare import sanity
from ..compare.scripts.files import Files
from ..errors import UsageError
from ..model.history import History, Stream
from ..model.parsers import option
from ..model.plan import Interruption
from ..model.results import Result, inconclusive, passed, skipped
from ..model.words import count
from ..planning.checkpoint_restarts import from_checkpoints, life_of
from ..planning.restart import Life, Restart
from ..planning.resuming import most_batches_after
from ..planning.runs import Blocked
from ..planning.trial import UNINTERRUPTED, Needs, Trial
from .base import Check

_GRACE_BATCHES = 6  # within which a job that trains on has to save for the signal
_FIX = "let the handler only set a flag, and save on all ranks once the step is complete"
_UNREPEATABLE = "two runs differ before the signal, so there is no telling what should follow; see the repeat check"


def _signal(name: str, value: Any) -> signals.Signals:
    with suppress(KeyError, ValueError, TypeError):
        if isinstance(value, str) and not value.isdigit():
            found = signals.Signals["SIG" + value.upper().removeprefix("SIG")]
        else:
            found = signals.Signals(int(value))
        if found.name not in ("SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU"):  # the job would never exit
            return found
    raise UsageError(
        f"{name} takes a signal that asks a job to end, such as signal.SIGUSR1 or 'SIGUSR1', not {value!r}"
    )


@dataclass(frozen=True)
class Preempt(Check):
    name = "preempt"
    announces_pass = has_its_own_fix = True

    signal: signals.Signals = option(signals.SIGTERM, _signal)

    def judge(self, trial: Trial) -> Result:
        return skipped("only a script can be sent a signal: return a dataorder.Script")

    def for_scripts(self) -> Check:
        return _OfScript(self.signal)


class _OfScript(Preempt):
    needs = Needs(offers=True)

    def judge(self, trial: Trial) -> Result:
        results = []
        for position in _positions(trial.reference.history.streams[0]):
            results.append(self._at(trial, position))
            if not results[-1].ok:
                return results[-1]
        return next((result for result in results if result.notes), results[0])

    def for_experiments(self, failure: Result) -> Check | None:
        return None

    def _at(self, trial: Trial, position: int) -> Result:
        history, restart, trained_on = _signalled(trial, self.signal, position)
        written = [write for write in restart.files.values() if write.position > position]
        saved = any(write.binary or write in restart.loaded for write in written)
        epoch, step = trial.reference.history.streams[0].locate(position)
        did = f"{'saved' if saved else 'ignored it'} and trained on" if trained_on else _ending(history, saved)
        what = f"on {self.signal.name} in step {step} of epoch {epoch}, the job {did}"

        result = restart.result if restart.places or saved or _had_saved(trial, position) else passed()
        if not result.ok:
            result = replace(result, headline=f"{what}; {result.headline}", summary=True)
            return result.with_details(_FIX) if saved else result
        moments = restart.life.moments
        kept = moments[restart.position if restart.places else 0].optimizer_steps
        lost = count(max(0, moments[restart.offer if trained_on else -1].optimizer_steps - kept), "step")
        headline = f"{what}; {'a kill then would lose' if trained_on else 'it lost'} {lost}"
        notes = [] if saved else [f"no checkpoint came of the signal: {headline}"]
        return passed(headline).with_notes(*notes, *result.notes)


class _Signalled(NamedTuple):
    history: History
    restart: Restart
    trained_on: bool  # then it is taken to be killed, soon after any save for the signal


def _signalled(trial: Trial, signal: int, position: int) -> _Signalled:
    reference = trial.reference.history
    plan = replace(
        trial.saving(range(position, position + _GRACE_BATCHES)),
        interruption=Interruption(signal=signal, signal_at=position),
        most_batches=most_batches_after(reference),
    )
    history = trial.runs.run(plan)
    stream, facts = history.streams[0], history.streams[0].facts.script
    got_the_signal = len(stream) in stream.facts.saved
    if history.fault and not got_the_signal:
        raise Blocked(sanity.of_fault(history.fault, history, UNINTERRUPTED))
    if not got_the_signal or stream.digests[: position + 1] != reference.streams[0].digests[: position + 1]:
        raise Blocked(inconclusive(_UNREPEATABLE))
    moments = [*facts.moments, *filter(None, [facts.after_the_signal])]
    life = Life(plan, 0, reference, moments, Files(facts.writes), facts.saves_in_step)
    if len(stream) < len(reference.streams[0]):
        return _Signalled(history, Restart(trial, life, len(stream)), trained_on=False)
    unplanned = set(life.files.changes(len(stream))) - set(life_of(trial).files.changes(len(stream)))
    offer = min(unplanned & stream.facts.saved - {position}, default=position) if facts.saves_in_step else position
    return _Signalled(history, Restart(trial, life, offer), trained_on=True)


def _positions(stream: Stream) -> list[int]:
    """In the middle of an epoch, if possible where no save is due anyway; and on an epoch's last batch."""
    changes = Files(stream.facts.script.writes).changes(len(stream))
    epoch = stream.epochs[1 if len(stream.epochs) > 2 else 0]
    middle = (epoch.start + epoch.stop) // 2
    inside = min(epoch[:-1] or epoch, key=lambda at: (at + 1 in changes, at in changes, at == 0, abs(at - middle)))
    return list(dict.fromkeys([inside, epoch.stop - 1] if epoch.stop < len(stream) else [inside]))


def _ending(history: History, saved: bool) -> str:
    if history.fault is None:
        return "saved and exited" if saved else "exited without saving"
    cause = history.fault.headline.removesuffix(" while shutting down")
    return f"saved and ended ({cause})" if saved else f"died ({cause})"


def _had_saved(trial: Trial, position: int) -> bool:
    """Before its first checkpoint, a job may start afresh or fail to restart."""
    with suppress(Blocked):
        return bool(from_checkpoints(trial, until=position))
    return False
