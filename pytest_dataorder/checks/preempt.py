"""The `preempt` check: a script gets a signal in mid-step, and a restart must then continue with the right data.

A pass says how many steps the job lost.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from signal import Signals
from typing import Any, NamedTuple

from ..errors import UsageError
from ..records.history import History
from ..records.parsers import Cli, option
from ..records.plan import Interruption, Reach
from ..records.results import Evidence, Result, inconclusive, passed, skipped, total_evidence
from ..records.warnings import NoCheckpointOnSignal, SignalStopsAtTheTop
from ..records.words import count, sentence
from .base import Check
from .batches import sanity
from .runs import source_of
from .runs.checkpoint import Checkpoint, RunChain
from .runs.copies import Copies
from .runs.requests import Blocked
from .runs.restart import Restart, most_batches_after
from .runs.trial import UNINTERRUPTED, Needs, Trial
from .state import with_state
from .thresholds import GRACE_BATCHES

_FIX = "let the handler only set a flag. Once the step is complete, have the ranks agree on it by all_reduce, and save"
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
    interruption = "after a signal"
    needs = Needs(restarts=True)

    signal: Signals = option(Signals.SIGTERM, _parse_signal, cli=Cli("NAME", "what preempt sends (default: SIGTERM)"))

    def judge(self, trial: Trial) -> Result:
        positions = _signal_positions(trial)
        tries: list[tuple[int, Reach]] = [(position, "all") for position in positions]
        tries += [(positions[0], reach) for reach in _other_reaches(trial)]
        results = []
        for position, reach in tries:
            result = self._signal_and_restart(trial, position, reach)
            if not result.ok:
                return result
            results.append(result)
        shown = next((result for result in results if result.warnings), results[0])
        shown = replace(shown, evidence=total_evidence(results))
        has_saved = any(NoCheckpointOnSignal not in map(type, result.warnings) for result in results)
        if has_saved and (cure := _cure_for_the_top_process(trial, self.signal, positions[0])):
            return shown.with_warnings(SignalStopsAtTheTop(self.signal.name, cure))
        return shown

    def for_experiments(self, failure: Result) -> Check | None:
        return None

    def _signal_and_restart(self, trial: Trial, position: int, reach: Reach) -> Result:
        """Sends the signal after `position` batches, restarts the script, and judges that restart."""
        checkpoint, trained_on = _signalled(trial, self.signal, position, reach)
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
        must_resume = verdict.resume_position.places or saved or _had_saved(trial, position)
        result = with_state(source_of(trial), restart) if must_resume else passed()
        if not result.ok:
            result = replace(result, headline=f"{event}. {sentence(result.headline)}", stands_alone=saved)
            return replace(result, advice=(_FIX,)) if saved else result
        moments = checkpoint.run_chain.moments
        resumed_at = verdict.starts[0] if verdict.resume_position.places else 0
        steps_kept = moments[resumed_at].optimizer_steps
        ended_at = checkpoint.offer if trained_on else -1
        steps_done = moments[ended_at].optimizer_steps
        lost = count(max(0, steps_done - steps_kept), "step")
        headline = f"{event}. {'A kill then would lose' if trained_on else 'It lost'} {lost}"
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


_UNREPEATABLE = "two runs differ before the signal, so we cannot tell what should follow. See the repeat check"


class Signalled(NamedTuple):
    """The script's folder after a signal."""

    checkpoint: Checkpoint
    trained_on: bool  # the script kept training, so we treat it as killed soon after any save for the signal


def _signal_positions(trial: Trial) -> list[int]:
    """Returns the positions at which to send the signal.

    One is in the middle of an epoch, if possible where no save is due anyway. The other is that epoch's last batch,
    unless the run ends there.
    """
    if not trial.discovery_run.is_script:
        raise Blocked(skipped("only a script can be sent a signal"))
    stream = trial.reference.history.streams[0]
    changes = trial.run_chain().files.changes(len(stream))
    epoch = stream.epochs[1 if len(stream.epochs) > 2 else 0]
    middle = (epoch.start + epoch.stop) // 2

    def badness(position: int) -> tuple[bool, bool, bool, int]:
        return position + 1 in changes, position in changes, position == 0, abs(position - middle)

    inside = min(epoch[:-1] or epoch, key=badness)
    last_batch = epoch.stop - 1
    if epoch.stop < len(stream) and last_batch != inside:
        return [inside, last_batch]
    return [inside]


def _other_reaches(trial: Trial) -> list[Reach]:
    """Returns the ways to deliver a signal that differ, for this job, from sending it to all processes at once."""
    workers = trial.reference.history.streams[0].facts.workers
    ways: dict[Reach, bool] = {"ranks": workers != 0, "one ahead": trial.cell.ranks > 1}
    return [reach for reach, differs in ways.items() if differs]


def _signalled(trial: Trial, signal: int, position: int, reach: Reach) -> Signalled:
    """Runs the script, sends it the signal after `position` batches, and returns the checkpoint that it leaves."""
    reference = trial.reference.history
    plan = replace(
        trial.plan_saving_at(range(position, position + GRACE_BATCHES)),
        interruption=Interruption(signal=signal, signal_at=position, reach=reach),
        most_batches=most_batches_after(reference),
    )
    history = trial.runs.history_of(plan)
    stream = history.streams[0]
    facts = stream.facts.script
    got_the_signal = len(stream) in stream.facts.saved
    if history.fault and not got_the_signal:
        raise Blocked(sanity.of_run_error(history.fault, history, UNINTERRUPTED))
    # The signal may end the last batch before all of its backward passes, so that one is not compared.
    if not got_the_signal or stream.digests[:position] != reference.streams[0].digests[:position]:
        raise Blocked(inconclusive(_UNREPEATABLE))
    moments = list(facts.moments)
    if facts.after_the_signal:
        moments.append(facts.after_the_signal)
    life = replace(RunChain.uninterrupted(plan, history), expected=reference, moments=moments)
    if len(stream) < len(reference.streams[0]):
        return Signalled(life.checkpoint(len(stream)), trained_on=False)
    # The script kept training. A change to its folder that the reference lacks is its save for the signal.
    unplanned = set(life.files.changes(len(stream))) - set(trial.run_chain().files.changes(len(stream)))
    offer = position
    if facts.saves_in_step:
        offer = min(unplanned & (stream.facts.saved - {position}), default=position)
    return Signalled(life.checkpoint(offer), trained_on=True)


def _cure_for_the_top_process(trial: Trial, signal: Signals, position: int) -> str | None:
    """Says what to change if a signal to the command's top process alone would not let the ranks save.

    A command that runs as it is gets that signal. Where we start the ranks, its launcher has said what it passes on.
    """
    facts = trial.reference.history.streams[0].facts.script
    to_all = "have the scheduler signal every process"
    if facts.is_hosted:
        interruption = Interruption(signal=signal, signal_at=position, reach="top")
        history = trial.runs.history_of(trial.new_plan("signal to the top process", interruption=interruption))
        stream = history.streams[0]
        if stream.facts.script.signal_arrived or len(stream) <= position:  # a shorter run was never signalled
            return None
        return f"start the job with `exec` in a shell script, or pass the signal on and wait for the job, or {to_all}"
    if facts.forwarded_signals is None or signal in facts.forwarded_signals:
        return None
    return f"the launcher does not pass it on, so name it in torchrun's --signals-to-handle, or {to_all}"


def _had_saved(trial: Trial, position: int) -> bool:
    """Whether the script had written a checkpoint by this position. It takes restarts to tell."""
    with suppress(Blocked):
        return bool(Copies(trial).from_each(until=position))
    return False
