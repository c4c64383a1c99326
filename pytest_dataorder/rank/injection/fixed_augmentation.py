"""An experiment: at chosen lines, every draw gives one and the same number. The generators go on as usual."""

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

_PATIENCE = 1000  # equal draws at one line for one batch; a loop that draws until it likes the result has to end


class FixedAugmentation:
    """Also writes down the lines that draw in the course of training. What is drawn before it is data."""

    def __init__(self, plan: Plan, folder: RunFolder, position: Callable[[], int]) -> None:
        self._plan, self._folder, self._position = plan, folder, position
        self._noted: set[str] = set()
        self._times, self._counted_at = Counter[str](), 0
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
        frame, drawn = caller(), draw()
        line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        if line not in self._noted and self._is_of_interest(generator):
            self._noted.add(line)
            self._folder.add_drawing_line(line)
        if line not in self._plan.fixed_rng_lines:
            return drawn
        if self._counted_at != self._position():
            self._times, self._counted_at = Counter(), self._position()
        self._times[line] += 1
        with ExitStack() as restoring:
            for each in (generator, *of_gpus()):  # the device decides which of torch's it is
                if kind := KINDS.get(Generator if isinstance(each, Generator) else type(each)):
                    restoring.callback(kind.set_state, each, kind.get_state(each))
                    kind.seed(each, self._times[line] // _PATIENCE)
            return _all_alike(draw())

    def _is_of_interest(self, generator: Any) -> bool:
        if self._plan.probe.fixed_rng:  # which sees to fetches, and lets a dataset seed its own generators
            return not self._is_fetching and self._position() > 0 and generator in GLOBAL.values()
        return self._is_fetching or self._position() > 0


def _all_alike(drawn: Any) -> Any:
    """So that a sample gets the same wherever it lies in its batch."""
    if isinstance(drawn, torch.Tensor) and drawn.numel() > 1 and not drawn.is_meta:
        drawn.detach().fill_(drawn.flatten()[0].item())
    elif isinstance(drawn, numpy.ndarray) and drawn.size > 1 and drawn.flags.owndata:
        drawn.fill(drawn.flat[0])
    return drawn
