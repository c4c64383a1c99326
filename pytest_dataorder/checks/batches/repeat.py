"""The rules of the `repeat` check: two uninterrupted runs must see the same data.

`same` compares two runs, and `sharing.py` also uses it to compare replicas. `explain` names the cause of a difference.
"""

from dataclasses import replace

from ...records.history import History
from ...records.options import Allow
from ...records.results import Result, failed
from ...records.symptoms import RepeatSymptom
from ...records.words import ranks_among
from . import allowance, describe, samples
from .resume import differing_ranks, traces

_HEADLINES = {
    "unseeded": "two uninterrupted runs with the same seed differ on {}",
    "hash-seed": "the data depends on PYTHONHASHSEED on {}, as the order of a set and the hash() of a string do",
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


def explain(reference: History, discovery: History, again: History, rehashed: History, allow: Allow) -> Result:
    """Returns the failure that says why the discovery run differs from the uninterrupted run (`reference`).

    It may differ by being a second run, by its other hash seed, or by never saving. `again` repeats the discovery run,
    and `rehashed` repeats it with the reference's hash seed. If both equal it, only saving is left as the cause.
    """
    if not same(discovery, again, allow):
        symptom: RepeatSymptom = "unseeded"
    elif same(discovery, rehashed, allow):
        symptom = "save-disturbs"
    else:
        symptom = "hash-seed"
    differing = differing_ranks(reference, [0] * len(discovery.streams), discovery)
    rank, position = next(iter(differing.items()))
    reference, discovery = samples.identified(reference, discovery) or (reference, discovery)
    epoch, step = reference.streams[rank].locate(position)
    return failed(
        symptom,
        _HEADLINES[symptom].format(ranks_among(sorted(differing), len(discovery.streams))),
        *describe.about_ignoring(reference.streams[rank], position, discovery.streams[rank], position),
        first_difference=describe.first_mismatch(
            rank, reference.streams[rank], position, discovery.streams[rank], position
        ),
        rank=rank,
        epoch=epoch,
        step=step,
        traces=traces(reference, None, discovery, list(differing)),
    )
