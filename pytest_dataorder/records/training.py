"""What a rank sees of a script that knows nothing of the plugin. A position counts the batches before it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .warnings import CheckWarning

Weights = Mapping[str, tuple[float, ...]]  # by parameter: its sum, and then a few of its values


class Write(NamedTuple):
    """A file that was found new, changed or gone."""

    position: int  # the batches before the look that found it
    path: str  # within the run's home, so under `output` or one of the sandbox's layers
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


class Counting(NamedTuple):
    """How a script's backward passes make its batches."""

    idle: frozenset[str] = frozenset()  # passes at these places are no training
    joining: frozenset[str] = frozenset()  # passes of these kinds belong to the batch before them
    warm_up: int = 0  # so many at the start are no batches
    as_locked: bool = False  # each pass that has inputs is a batch of just those, whatever else is inferred


class Lineage(NamedTuple):
    """Where a batch's fields come from."""

    computed: Mapping[str, frozenset[str]] = {}  # inputs that the model made, with the operands that it made them from
    drawn: frozenset[str] = frozenset()  # operands with a draw in them that no input has


class DataFields(NamedTuple):
    operands: frozenset[str] = frozenset()  # that are data, beside the inputs
    state: frozenset[str] = frozenset()  # inputs that are none


Freshness = Literal["fetched", "fetched before", "own", "had before", "no data"]


class StepRecord(NamedTuple):
    """The job as a batch's first backward pass begins."""

    weights: Weights
    optimizer_steps: int
    fetch: Fetch | None
    undid_the_last: bool = False  # nothing is left of the pass before this one
    lineage: Lineage = Lineage()
    line: str = ""
    modules: str = ""  # that the pass reaches
    freshness: Freshness = "own"

    @property
    def place(self) -> str:
        return f"{self.line} {self.modules}"

    @property
    def kind(self) -> str:
        """Without the line, since a restart may finish its epoch in a loop of its own."""
        return f"{self.freshness} {self.modules}"


@dataclass
class Partners:
    """Groups of ranks, as one of them sees them."""

    stages: set[frozenset[int]] = field(default_factory=set)  # each has another part of the same samples
    sharing: set[frozenset[int]] = field(default_factory=set)  # they compute a layer together
    sharded: set[frozenset[int]] = field(default_factory=set)  # each keeps a part of a parameter
    averaging: set[frozenset[int]] = field(default_factory=set)  # their gradients


class Launching(NamedTuple):
    """How a job's runs are started. A Python script is `suspected` of starting ranks of its own."""

    variables: tuple[tuple[str, str], ...] = ()  # that its launch line sets
    way: Literal["untried", "suspected", "in our ranks", "as it is"] = "untried"
    is_sandboxed: bool = False  # a rank has to know that as it starts, before its factory shows what the job is

    @property
    def is_hosted(self) -> bool:
        """We start the command once, and it starts the ranks."""
        return self.way in ("suspected", "as it is")


@dataclass
class ScriptFacts:
    moments: list[StepRecord] = field(default_factory=list)  # one for each batch; only rank 0 has weights
    writes: list[Write] = field(default_factory=list)  # only on rank 0
    data_fields: DataFields = field(default_factory=DataFields)
    partners: Partners = field(default_factory=Partners)
    saves_in_step: bool = False  # the training loop writes its files itself, so they show at once
    ended_a_pass: bool = False  # the last batch was its loader's last
    added: tuple[str, ...] = ()  # to its command, for this restart
    unmatched: str | None = None  # a placeholder whose pattern matched nothing, so that there was no restart
    needs: Launching | None = None  # it has to be started in this way, and did not run. A trainer may set this too
    warnings: list[CheckWarning] = field(default_factory=list)
    is_too_long: bool = False  # and was ended for that
    was_cut: bool = False  # after its steps, or earlier
    was_stopped_early: bool = False  # it is a restart that we did not follow to its end
    got_a_signal: bool = False
    has_handler: bool = False  # for that signal
    after_the_signal: StepRecord | None = None  # as the last backward pass or optimizer step left the job
    folder_watch: Any = None  # of a job that got a signal, for a look at what it leaves
