"""The checkpoints that a script leaves when it gets a signal in mid-step. The `preempt` check restarts from them."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...compare import sanity
from ...compare.checkpoint import Checkpoint, RunChain
from ...records.plan import Interruption, Reach
from ...records.results import inconclusive, skipped
from ..restart import most_batches_after
from ..runs import Blocked
from ..thresholds import GRACE_BATCHES
from ..trial import UNINTERRUPTED, Trial
from .copies import Copies

_UNREPEATABLE = "two runs differ before the signal, so there is no telling what should follow; see the repeat check"


class Signalled(NamedTuple):
    """The script's folder after a signal."""

    checkpoint: Checkpoint
    trained_on: bool  # the script kept training, so we treat it as killed soon after any save for the signal


def positions(trial: Trial) -> list[int]:
    """Returns the positions at which to send the signal.

    One is in the middle of an epoch, if possible where no save is due anyway. The other is that epoch's last batch,
    unless the run ends there.
    """
    if not trial.discovery_run.is_script:
        raise Blocked(skipped("only a script can be sent a signal: return a dataorder.Script"))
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


def reaches(trial: Trial) -> list[Reach]:
    """Returns the ways to deliver a signal that differ, for this job, from sending it to all processes at once."""
    workers = trial.reference.history.streams[0].facts.workers
    ways: dict[Reach, bool] = {"ranks": workers != 0, "one ahead": trial.cell.ranks > 1}
    return [reach for reach, differs in ways.items() if differs]


def signalled(trial: Trial, signal: int, position: int, reach: Reach) -> Signalled:
    """Runs the script, sends it the signal after `position` batches, and returns the checkpoint that it leaves."""
    reference = trial.reference.history
    plan = replace(
        trial.plan_saving_at(range(position, position + GRACE_BATCHES)),
        interruption=Interruption(signal=signal, signal_at=position, reach=reach),
        most_batches=most_batches_after(reference),
    )
    history = trial.runs.run(plan)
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


def had_saved(trial: Trial, position: int) -> bool:
    """Whether the script had written a checkpoint by this position. It takes restarts to tell."""
    with suppress(Blocked):
        return bool(Copies(trial).from_each(until=position))
    return False
