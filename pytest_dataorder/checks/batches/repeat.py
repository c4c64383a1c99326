"""The rules of the `repeat` check: two uninterrupted runs must see the same data.

`same` compares two runs, and `sharing.py` also uses it to compare replicas. `explain` names the cause of a difference.
"""

from dataclasses import replace

from ...records.history import History
from ...records.options import Allow
from ...records.results import RepeatSymptom, Result, failed
from ...records.words import ranks_among
from . import allowance, describe, samples
from .resume import differing_ranks, traces

_HEADLINES = {
    "unseeded": "two runs with the same job.seed differ on {}",
    "hash-seed": "the data depends on PYTHONHASHSEED on {}, as the order of a set or hash() of a string does",
    "save-disturbs": "saving a checkpoint changes the data that follows it on {}",
}


def same(one: History, other: History, allow: Allow) -> bool:
    """True if two runs have the same batches, or differ only in the order or values that `allow` grants."""
    starts = [0] * len(one.streams)
    if not differing_ranks(one, starts, other):
        return True
    allow = replace(allow, lost=0, repeated=0)  # These two apply only to a resume.
    if allow == Allow():
        return False
    identified = samples.identified(one, other)
    if not identified:
        return False
    return allowance.measure(allow, identified[0].streams, starts, identified[1].streams).within


def explain(reference: History, scout: History, again: History, rehashed: History, allow: Allow) -> Result:
    """Returns the failure that says why the discovery run (`scout`) differs from the uninterrupted run (`reference`).

    It may differ by being a second run, by its other hash seed, or by never saving. `again` repeats the discovery run,
    and `rehashed` repeats it with the reference's hash seed. If both equal it, only saving is left as the cause.
    """
    if not same(scout, again, allow):
        symptom: RepeatSymptom = "unseeded"
    elif same(scout, rehashed, allow):
        symptom = "save-disturbs"
    else:
        symptom = "hash-seed"
    differing = differing_ranks(reference, [0] * len(scout.streams), scout)
    rank, position = next(iter(differing.items()))
    reference, scout = samples.identified(reference, scout) or (reference, scout)
    epoch, step = reference.streams[rank].locate(position)
    return failed(
        symptom,
        _HEADLINES[symptom].format(ranks_among(sorted(differing), len(scout.streams))),
        *describe.first_mismatch(rank, reference.streams[rank], position, scout.streams[rank], position),
        rank=rank,
        epoch=epoch,
        step=step,
        traces=traces(reference, None, scout, list(differing)),
    )
