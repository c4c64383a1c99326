"""What a rank sees of a script that knows nothing of the plugin. A position counts the batches before it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Weights = Mapping[str, tuple[float, ...]]  # by parameter: its sum, and then a few of its values


class Write(NamedTuple):
    """A file that was found new, changed or gone."""

    position: int  # the batches before the look that found it
    path: str  # within the run's home, so under `output` or `diverted`
    size: int | None  # None: it is gone
    appended: bool = False
    binary: bool = False


class Fetch(NamedTuple):
    """The DataLoader's batch from which a model's batch was made."""

    dataset: int  # equal for the loaders of one dataset
    epoch: int  # equal for one pass through a loader
    number: int  # within that pass
    whole: bool  # and not a slice of it, or a mix of several
    fields: frozenset[int] = frozenset()  # digests of what was fetched, if generators were watched then


class Moment(NamedTuple):
    """The job as a backward pass begins."""

    weights: Weights
    optimizer_steps: int
    fetch: Fetch | None
    undid_the_last: bool = False  # nothing is left of the pass before this one


@dataclass
class ScriptFacts:
    moments: list[Moment] = field(default_factory=list)  # one for each batch; only rank 0 has weights
    writes: list[Write] = field(default_factory=list)  # only on rank 0
    saves_in_step: bool = False  # the training loop writes its files itself, so they show at once
    ended_a_pass: bool = False  # the last batch was its loader's last
    added: tuple[str, ...] = ()  # to its command, for this restart
    unmatched: str | None = None  # a {latest:GLOB} that matched nothing, so that there was no restart
    after_the_signal: Moment | None = None  # as the last backward pass or optimizer step left the job
    folder_watch: Any = None  # of a job that got a signal, for a look at what it leaves
