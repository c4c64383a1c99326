"""The Hypothesis strategy for scenarios."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from hypothesis import strategies as st

from ...errors import UsageError
from ...records.history import Cut
from ...records.options import Scenario
from ..parsing import parse_options


def scenarios(
    ranks: int | str | Sequence[int | str] = (1, 2), workers: int | Sequence[int] = 0
) -> st.SearchStrategy[Scenario]:
    """Draws a layout, a seed, an amount of noise and a chain of one to four cuts, for `scenario=`."""
    layouts = parse_options({"ranks": ranks, "workers": workers, "collectives": False})
    if not layouts.ranks or not layouts.workers:
        raise UsageError("the matrix is empty, so there is no scenario to try")
    # Cuts wrap around, so step -1 is an epoch's last batch whatever its length.
    steps = st.integers(-8, 8) | st.integers(0, 127) | st.integers(0, 2**20)
    cuts = st.builds(Cut, st.integers(0, 59), steps)
    return st.builds(
        Scenario,
        ranks=st.sampled_from(sorted(layouts.ranks)),
        workers=st.sampled_from(sorted(layouts.workers)),
        seed=st.integers(0, 2**16),
        noise=st.integers(0, 3),
        cuts=st.lists(cuts, min_size=1, max_size=4).map(_summed),
    )


def _summed(offsets: list[Cut]) -> tuple[Cut, ...]:
    """Hypothesis likes to repeat a value within an example. As offsets, equal values still make new cuts."""
    return tuple(accumulate(offsets, lambda cut, offset: Cut(cut.epoch + offset.epoch, cut.step + offset.step)))
