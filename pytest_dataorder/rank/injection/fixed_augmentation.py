"""An experiment that turns random augmentation off, so that a sample can be recognized by its values.

At the source lines in `plan.fixed_rng_lines`, each call for random numbers returns the same number every time. The
generators still advance as usual. `apply_plan` installs this.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy
import torch
from torch import Generator

from ...disk.journal import RunFolder
from ...patching.draws import GLOBAL, KINDS, around_each_draw, of_gpus
from ...patching.patches import caller
from ...patching.torch_internals import around_each_fetch
from ...records.plan import Plan

# After this many calls at one line for one batch, the number changes. Otherwise rejection sampling might never end.
_PATIENCE = 1000


class FixedAugmentation:
    """Fixes the random numbers at the plan's lines, and records which lines use random numbers during training.

    Lines that do so only before training are not recorded, since what they make is the data itself.
    """

    def __init__(self, plan: Plan, folder: RunFolder, position: Callable[[], int]) -> None:
        self._plan = plan
        self._folder = folder
        self._position = position
        self._noted: set[str] = set()
        self._times = Counter[str]()  # calls by line, for the current batch
        self._counted_at = 0  # the position of that batch
        self._is_fetching = False
        around_each_fetch(self._fetch)
        around_each_draw(self._draw)

    def _fetch(self, fetcher: object, indices: object, fetch: Callable[[], Any]) -> Any:
        self._times.clear()
        was_fetching, self._is_fetching = self._is_fetching, True
        try:
            return fetch()
        finally:
            self._is_fetching = was_fetching

    def _draw(self, generator: Any, draw: Callable[[], Any]) -> Any:
        """Wraps each call for random numbers. At a fixed line, it repeats the call with a fixed seed.

        The first call advances the generator as usual, and the repeat leaves its state unchanged.
        """
        frame = caller()
        drawn = draw()
        line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        if line not in self._noted and self._is_of_interest(generator):
            self._noted.add(line)
            self._folder.add_drawing_line(line)
        if line not in self._plan.fixed_rng_lines:
            return drawn
        if self._counted_at != self._position():
            self._times = Counter()
            self._counted_at = self._position()
        self._times[line] += 1
        with ExitStack() as restoring:
            for rng in (generator, *of_gpus()):  # which of torch's generators is used depends on the device
                kind = KINDS.get(Generator if isinstance(rng, Generator) else type(rng))
                if kind:
                    restoring.callback(kind.set_state, rng, kind.get_state(rng))
                    kind.seed(rng, self._times[line] // _PATIENCE)
            return _all_alike(draw())

    def _is_of_interest(self, generator: Any) -> bool:
        """True if the line that is using `generator` right now should be recorded."""
        if self._plan.probe.fixed_rng:
            # `fix_the_rng` already covers fetches, and lets a dataset seed its own generators.
            return not self._is_fetching and self._position() > 0 and generator in GLOBAL.values()
        return self._is_fetching or self._position() > 0


def _all_alike(drawn: Any) -> Any:
    """Fills a tensor or array with its first value, so that a sample gets the same number anywhere in its batch."""
    if isinstance(drawn, torch.Tensor) and drawn.numel() > 1 and not drawn.is_meta:
        drawn.detach().fill_(drawn.flatten()[0].item())
    elif isinstance(drawn, numpy.ndarray) and drawn.size > 1 and drawn.flags.owndata:
        drawn.fill(drawn.flat[0])
    return drawn
