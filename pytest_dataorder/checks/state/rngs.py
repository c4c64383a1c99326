"""The second question: are the global RNGs the same?

The answer explains a difference in the gradients, and never fails a job by itself: a step may take random numbers that
change nothing, as a layer drop with a probability of 0 does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...records.history import Facts, History
from ...records.results import Cause
from .pairing import RankPair

_RNGS = {
    "torch": ("torch's RNG", "torch.set_rng_state"),
    "numpy": ("numpy's global RNG", "numpy.random.set_state"),
    "random": ("the RNG of Python's `random`", "random.setstate"),
    "cuda": ("the GPU's RNG", "torch.cuda.set_rng_state"),
}


class OtherRng(NamedTuple):
    name: str  # as messages call it
    cause: Cause


def other_rng(ranks: Sequence[RankPair], resumed: History) -> OtherRng | None:
    """Describes a global RNG that the restart's first step uses, and that is in another state than it was."""
    for pair in ranks:
        first = pair.resumed.first
        for calls, got in pair.calls() if first else ():
            for name, state in got.rngs.items():
                is_used = first is not None and first.rngs.get(name) != state
                if is_used and calls and all(call.rngs.get(name) != state for call in calls):
                    return _describe(name, resumed.streams[pair.rank].facts, pair.rank if len(ranks) > 1 else None)
    return None


def _describe(name: str, facts: Facts, rank: int | None) -> OtherRng:
    rng, setter = _RNGS[name]
    if rank:
        rng += f" on rank {rank}"
    if name not in facts.generators_set:
        what = f"is not restored: the restart never calls {setter}"
        fix = "save its state on each rank, and restore that just before training goes on"
        if name == "torch":
            fix += ". Also give each DataLoader a generator= of its own, since a new iterator moves torch's RNG"
    elif name not in facts.generators_moved:
        what = "is restored to another state than it had"
        fix = "save each rank's own state, and as late as you can"
    else:
        by, place = facts.generators_moved[name]
        what = f"is restored, and then moved by {by}{f' at {place}' if place else ''}"
        fix = "give the DataLoader a generator= of its own" if "DataLoader" in by else "restore it after that"
    return OtherRng(rng, Cause(f"the step uses {rng}, which {what}", fix))
