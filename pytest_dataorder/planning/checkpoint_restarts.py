"""Which copies of a script's folder hold a checkpoint, and so which restarts there are to judge."""

from __future__ import annotations

import math
from dataclasses import replace

from ..compare import sanity
from ..compare.scripts import first_try
from ..compare.scripts.files import kinds, likely_checkpoints
from ..model.folder_watch import Write
from .restart import Life, Restart
from .runs import Blocked
from .trial import Trial


def life_of(trial: Trial) -> Life:
    return Life.uninterrupted(trial.reference.plan, trial.reference.history)


def offers_of(trial: Trial, life: Life) -> list[int]:
    """The copies of the last run's folder, one for each distinct state."""
    distinct: dict[frozenset[Write], int] = {}
    for offer in sorted(trial.runs.run(life.plan).streams[0].facts.saved):
        distinct.setdefault(frozenset(life.files.at(life.start + offer).values()), offer)
    return [offer for files, offer in distinct.items() if files]


def from_checkpoints(trial: Trial, until: float = math.inf) -> list[Restart]:
    """A restart from each of the reference's copies that held a checkpoint. Stops at the first hang."""
    life, tried = life_of(trial), list[Restart]()
    for offer in [offer for offer in offers_of(trial, life) if offer <= until]:
        tried.append(restart := Restart(trial, life, offer))
        if (fault := restart.history.fault) and fault.kind in ("hang", "misuse", "disk-full"):
            if not any(each.places for each in tried):
                result = sanity.of_fault(fault, restart.history, restart.when(offer))
                raise Blocked(replace(result, plan=restart.plan))
            break
    first = next((restart for restart in tried if restart.places), None)
    if first is None:
        return _none_resumed(trial, tried)
    # Before the first that resumed, a copy holds a checkpoint if it has the kinds of file which that one needed.
    needed = kinds(write.path for write in first.loaded) or kinds(first.files)
    found = [
        each for each in tried if each.offer >= first.offer or (needed <= kinds(each.files) and not _is_early(each))
    ]
    if not any(likely_checkpoints(each.files.values(), "output") for each in found) and all(
        write.path.startswith("diverted/") for write in first.loaded or first.files.values()
    ):
        raise Blocked(first_try.no_checkpoint(trial.reference.history.streams[0]))
    return [each for each in found if not each.unmatched]


def early_restarts(trial: Trial) -> list[Restart]:
    """From the middle of epoch 0 and of epoch 1, as far as the script saves there."""
    life = life_of(trial)
    stream, offers = life.expected.streams[0], offers_of(trial, life)
    middles = [span.start + len(span) // 2 for span in stream.epochs[:-1][:2]] or [len(stream) // 4]
    found = []
    for middle in middles:
        # The nearest may be ambiguous, or hold no checkpoint yet.
        nearest = sorted(offers[:-1] or offers, key=lambda offer: abs(offer - middle))
        restarts = (Restart(trial, life, offer) for offer in nearest)
        found.append(next((each for each in restarts if each.places and each.result.status != "inconclusive"), None))
    if not any(found):
        return from_checkpoints(trial)[-1:]
    return list({each.offer: each for each in found if each}.values())


def _is_early(restart: Restart) -> bool:
    """It may have loaded a save from before the first batch, which a background thread finished late."""
    return bool(restart.loaded) and not restart.life.saves_in_step and not restart.history.fault


def _none_resumed(trial: Trial, tried: list[Restart]) -> list[Restart]:
    stream = trial.reference.history.streams[0]
    saved = [each for each in tried if likely_checkpoints(each.files.values(), "output") or each.loaded]
    if not saved:
        raise Blocked(first_try.no_checkpoint(stream))
    if pattern := saved[-1].unmatched:
        raise Blocked(first_try.no_match(stream, pattern))
    return [each for each in saved if not each.unmatched]
