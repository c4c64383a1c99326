"""Two uninterrupted runs must see the same data."""

from dataclasses import replace

from ..records.history import History
from ..records.options import Allow
from ..records.results import RepeatSymptom, Result, failed
from ..records.words import ranks_among
from . import allowance, describe, samples
from .resume import differing_ranks, traces

_HEADLINES = {
    "unseeded": "two runs with the same job.seed differ on {}",
    "hash-seed": "the data depends on PYTHONHASHSEED on {}, as the order of a set or hash() of a string does",
    "save-disturbs": "saving a checkpoint changes the data that follows it on {}",
}


def same(one: History, other: History, allow: Allow) -> bool:
    starts = [0] * len(one.streams)
    if not differing_ranks(one, starts, other):
        return True
    allow = replace(allow, lost=0, repeated=0)  # these are about resuming
    if allow == Allow() or not (identified := samples.identified(one, other)):
        return False
    return allowance.measure(allow, identified[0].streams, starts, identified[1].streams).within


def explain(reference: History, scout: History, again: History, rehashed: History, allow: Allow) -> Result:
    """`scout` differs from the reference in three ways; the last two runs leave only one of them each."""
    if not same(scout, again, allow):
        symptom: RepeatSymptom = "unseeded"
    else:
        symptom = "save-disturbs" if same(scout, rehashed, allow) else "hash-seed"
    hit = differing_ranks(reference, [0] * len(scout.streams), scout)
    rank, at = next(iter(hit.items()))
    reference, scout = samples.identified(reference, scout) or (reference, scout)
    epoch, step = reference.streams[rank].locate(at)
    return failed(
        symptom,
        _HEADLINES[symptom].format(ranks_among(sorted(hit), len(scout.streams))),
        *describe.first_mismatch(rank, reference.streams[rank], at, scout.streams[rank], at),
        rank=rank,
        epoch=epoch,
        step=step,
        traces=traces(reference, None, scout, list(hit)),
    )
