"""The second question: are the global RNGs the same?

The answer explains a difference in the gradients, and never fails a job by itself: a step may take random numbers that
change nothing, as a layer drop with a probability of 0 does.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...records.history import Facts, History
from .pairing import RankPair

_RNGS = {
    "torch": ("torch's RNG", "torch.set_rng_state"),
    "numpy": ("numpy's global RNG", "numpy.random.set_state"),
    "random": ("the RNG of Python's `random`", "random.setstate"),
    "cuda": ("the GPU's RNG", "torch.cuda.set_rng_state"),
}


def other_rng(ranks: Sequence[RankPair], resumed: History) -> str | None:
    """Describes a global RNG that the restart's first step uses, and that is in another state than it was."""
    for pair in ranks:
        first = pair.resumed.first
        for calls, got in pair.calls() if first else ():
            for name, state in got.rngs.items():
                is_used = first is not None and first.rngs.get(name) != state
                if is_used and calls and all(call.rngs.get(name) != state for call in calls):
                    return _describe(name, resumed.streams[pair.rank].facts, pair.rank if len(ranks) > 1 else None)
    return None


def _describe(name: str, facts: Facts, rank: int | None) -> str:
    rng, setter = _RNGS[name]
    if rank:
        rng += f" on rank {rank}"
    if name not in facts.generators_set:
        return f"the step uses {rng}, which is not restored: the restart never calls {setter}"
    if name not in facts.generators_moved:
        return (
            f"the step uses {rng}, which is restored to another state than it had; save each rank's, as late as you can"
        )
    by, place = facts.generators_moved[name]
    where = f" at {place}" if place else ""
    cure = "give the DataLoader a generator= of its own" if "DataLoader" in by else "restore it after that"
    return f"the step uses {rng}, which is restored, and then moved by {by}{where}: {cure}"
