"""What a rank records about a training script, which knows nothing of the plugin.

A script does not tell us its batches or its checkpoints, so rank/recording/scripts/ infers them from its backward
passes and its files. A `position` is the number of batches so far.

A batch's fields are of two kinds. An *input* is a tensor that is passed to the model. An *operand* is any other tensor
that is combined with what the model computed, such as the labels.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .warnings import CheckWarning

Weights = Mapping[str, tuple[float, ...]]  # by parameter: its sum, and then a few of its values


class Write(NamedTuple):
    """A file that was found to be new, changed or deleted."""

    position: int  # the number of batches when we noticed the change
    path: str  # within the run's home, so under `output` or one of the sandbox's layers
    size: int | None  # None if the file was deleted
    appended: bool = False  # the file only grew at its end, as a log does
    binary: bool = False  # it has a zero byte near its start


class Fetch(NamedTuple):
    """The DataLoader's batch from which a model's batch was made."""

    dataset: int  # identifies the dataset, so it is equal for all loaders of one dataset
    epoch: int  # identifies one pass through a loader
    number: int  # the batch's index within that pass
    whole: bool  # the model got the whole batch, and not a slice of it or a mix of several
    fields: frozenset[int] = frozenset()  # digests of the fetched fields, if RNG use was being recorded


class Counting(NamedTuple):
    """How a script's backward passes are counted as batches.

    By default each pass is one batch. The engine corrects that from what the discovery run shows.
    """

    idle: frozenset[str] = frozenset()  # passes with one of these values of `StepRecord.place` do not train
    joining: frozenset[str] = frozenset()  # passes with one of these values of `StepRecord.kind` join the batch before
    warm_up: int = 0  # this many passes at the start are a warm-up, and not batches
    # Count as the `lock` check does: each pass that has inputs is a batch of just those inputs, whatever else is
    # inferred.
    as_locked: bool = False


class Lineage(NamedTuple):
    """Where a batch's fields come from."""

    # For each input that was computed from parameters: the operands that it was computed from.
    computed: Mapping[str, frozenset[str]] = {}
    drawn: frozenset[str] = frozenset()  # operands that depend on random numbers on which no input depends


class DataFields(NamedTuple):
    """Which fields count as a batch's data. By default all inputs do, and no operand does."""

    operands: frozenset[str] = frozenset()  # the operands that are data too
    state: frozenset[str] = frozenset()  # the inputs that are training state, and not data


# Whether a backward pass has new data:
#   "fetched"         it has new data from a DataLoader
#   "fetched before"  it has the same data from a DataLoader as the last pass that had any
#   "own"             it has new data that we cannot trace to a DataLoader
#   "had before"      it has only data that the last such pass had too
#   "no data"         it has none, apart from random noise
Freshness = Literal["fetched", "fetched before", "own", "had before", "no data"]


class StepRecord(NamedTuple):
    """The state of a script as the first backward pass of a batch begins."""

    weights: Weights  # empty in a long run, unless a checkpoint may hold this step
    optimizer_steps: int  # how many this run has taken so far
    fetch: Fetch | None  # None if the batch cannot be traced to a DataLoader
    undid_the_last: bool = False  # the script undid the pass before this one, as it does after a warm-up
    lineage: Lineage = Lineage()
    line: str = ""  # the source line that started the backward pass
    modules: str = ""  # the class names of the modules that the pass reaches
    freshness: Freshness = "own"
    weights_digest: int = 0  # a hash of `weights`, which every step keeps

    @property
    def place(self) -> str:
        """Identifies passes that come from the same source line and reach the same modules."""
        return f"{self.line} {self.modules}"

    @property
    def kind(self) -> str:
        """Identifies passes that play the same role in a batch.

        The source line is left out, since a restart may finish its epoch in a separate loop.
        """
        return f"{self.freshness} {self.modules}"


@dataclass
class Partners:
    """The groups of ranks that work on one model together, as far as one rank can see them."""

    stages: set[frozenset[int]] = field(default_factory=set)  # each rank handles another part of the same samples
    sharing: set[frozenset[int]] = field(default_factory=set)  # the ranks compute one layer together
    sharded: set[frozenset[int]] = field(default_factory=set)  # each rank keeps a shard of a parameter
    averaging: set[frozenset[int]] = field(default_factory=set)  # the ranks average their gradients


class Launching(NamedTuple):
    """How a job's runs are started. The engine finds the right `way` by trying:

    - "untried": no run has shown yet what the job needs.
    - "suspected": the job is a Python script that seems to start ranks of its own.
    - "in our ranks": we start the ranks, and each runs the job.
    - "as it is": we run the command unchanged, and it starts its own ranks.
    """

    variables: tuple[tuple[str, str], ...] = ()  # the environment variables that the launch command sets
    way: Literal["untried", "suspected", "in our ranks", "as it is"] = "untried"
    # The job needs the sandbox. A rank has to know that as it starts, before its factory shows what the job is.
    is_sandboxed: bool = False

    @property
    def is_hosted(self) -> bool:
        """True if we start the command once, and it starts the ranks."""
        return self.way in ("suspected", "as it is")


@dataclass
class ScriptFacts:
    """The part of a rank's `Facts` that is about scripts."""

    moments: list[StepRecord] = field(default_factory=list)  # one for each batch; only rank 0 has weights
    writes: list[Write] = field(default_factory=list)  # recorded only on rank 0
    # When this rank last wrote each path. Unlike `writes`, it has those that were gone again by the next batch.
    paths_written: dict[str, int] = field(default_factory=dict)
    data_fields: DataFields = field(default_factory=DataFields)
    partners: Partners = field(default_factory=Partners)
    # Files are written by the training loop and not by a background thread, so they show at once.
    saves_in_step: bool = False
    ended_a_pass: bool = False  # the run's last batch was also the last of its loader
    added: tuple[str, ...] = ()  # the arguments that were added to the command for this restart
    unmatched: str | None = None  # a placeholder whose pattern matched nothing, so that there was no restart
    # The job did not run, because it has to be started in this other way. A trainer may set this too.
    needs: Launching | None = None
    loaded_from_the_user: list[str] = field(default_factory=list)  # binary files that a first run read as it started
    # The signals that the command's launcher passes on; None if we did not start the ranks in a launcher's place.
    forwarded_signals: frozenset[int] | None = None
    is_hosted: bool = False  # the command ran as it is, and started the ranks
    program: tuple[str, ...] = ()  # what such a command has Python run in this rank, if we could start that ourselves
    python_prefix: str = ""  # the environment of that Python
    signal_arrived: bool = False  # a signal to that command's top process alone gave rank 0 time to save
    warnings: list[CheckWarning] = field(default_factory=list)
    lacks_operands: bool = False  # more labels, masks and the like reached a loss than are recorded
    inputs_too_deep: set[str] = field(default_factory=set)  # arguments with data that is nested too deep to record
    is_too_long: bool = False  # the script was ended because it took too long
    was_cut: bool = False  # we ended the script, after `steps` batches or earlier
    was_stopped_early: bool = False  # it is a restart that we did not follow to its end
    got_a_signal: bool = False
    has_handler: bool = False  # the script had a handler for that signal
    after_the_signal: StepRecord | None = None  # the state after its last backward pass or optimizer step
    folder_watch: Any = None  # the `FolderWatch` of a job that got a signal, with which the engine copies what it left
