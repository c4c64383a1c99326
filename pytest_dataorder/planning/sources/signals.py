"""The checkpoints that a script leaves when it gets a signal in the middle of a step."""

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
    checkpoint: Checkpoint
    trained_on: bool  # then it is taken to be killed, soon after any save for the signal


def positions(trial: Trial) -> list[int]:
    """In the middle of an epoch, if possible where no save is due anyway; and on an epoch's last batch."""
    if not trial.discovery_run.is_script:
        raise Blocked(skipped("only a script can be sent a signal: return a dataorder.Script"))
    stream = trial.reference.history.streams[0]
    changes = trial.life().files.changes(len(stream))
    epoch = stream.epochs[1 if len(stream.epochs) > 2 else 0]
    middle = (epoch.start + epoch.stop) // 2
    inside = min(epoch[:-1] or epoch, key=lambda at: (at + 1 in changes, at in changes, at == 0, abs(at - middle)))
    return list(dict.fromkeys([inside, epoch.stop - 1] if epoch.stop < len(stream) else [inside]))


def reaches(trial: Trial) -> list[Reach]:
    """Those that differ, for this job, from a signal to all its processes at once."""
    workers = trial.reference.history.streams[0].facts.workers
    ways: dict[Reach, bool] = {"ranks": workers != 0, "one ahead": trial.cell.ranks > 1}
    return [reach for reach, differs in ways.items() if differs]


def signalled(trial: Trial, signal: int, position: int, reach: Reach) -> Signalled:
    reference = trial.reference.history
    plan = replace(
        trial.saving(range(position, position + GRACE_BATCHES)),
        interruption=Interruption(signal=signal, signal_at=position, reach=reach),
        most_batches=most_batches_after(reference),
    )
    history = trial.runs.run(plan)
    stream, facts = history.streams[0], history.streams[0].facts.script
    got_the_signal = len(stream) in stream.facts.saved
    if history.fault and not got_the_signal:
        raise Blocked(sanity.of_fault(history.fault, history, UNINTERRUPTED))
    # The signal may end the last batch before all of its backward passes, so that one is not compared.
    if not got_the_signal or stream.digests[:position] != reference.streams[0].digests[:position]:
        raise Blocked(inconclusive(_UNREPEATABLE))
    moments = [*facts.moments, *filter(None, [facts.after_the_signal])]
    life = replace(RunChain.uninterrupted(plan, history), expected=reference, moments=moments)
    if len(stream) < len(reference.streams[0]):
        return Signalled(life.checkpoint(len(stream)), trained_on=False)
    unplanned = set(life.files.changes(len(stream))) - set(trial.life().files.changes(len(stream)))
    offer = min(unplanned & stream.facts.saved - {position}, default=position) if facts.saves_in_step else position
    return Signalled(life.checkpoint(offer), trained_on=True)


def had_saved(trial: Trial, position: int) -> bool:
    with suppress(Blocked):
        return bool(Copies(trial).from_each(until=position))
    return False
