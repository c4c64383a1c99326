"""What one run of the job did. The checks base their verdicts on these records alone.

Each rank writes its batches and its `Facts` to a journal (disk/journal.py). `launch/` reads them back as one `Stream`
for each rank, and the streams together make the run's `History`.

Three words recur. A *position* is the number of batches that a rank had seen in this run by some moment. An *offer* is
a point at which the job could save a checkpoint. A *digest* is a hash of some content.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import pairwise, takewhile
from typing import Any, Literal, NamedTuple

from ..errors import UsageError
from .state import TrainingState
from .training import ScriptFacts
from .variables import LoaderPlace, Variable

# Values of `Facts.driver` that other code tests for.
OWN_LOOP = "own loop"
SCRIPT = "script"
RESUMABLE = "Resumable"


class Cut(NamedTuple):
    """The step at which a checkpoint is saved: after `step` batches of `epoch`.

    Step 0 of a later epoch is the end of the epoch before it.
    """

    epoch: int
    step: int

    def __str__(self) -> str:
        if self.step:
            return f"at step {self.step} of epoch {self.epoch}"
        return f"at the end of epoch {self.epoch - 1}" if self.epoch else "before the first batch"


class Field(NamedTuple):
    """A summary of one part of a batch, such as the tensor under one key of a dict."""

    digest: int
    kind: str  # its type and shape, such as "int64[4]"
    head: tuple[Any, ...]  # its first few values


Samples = tuple[Hashable, ...]  # one id for each sample of a batch


class Source(IntEnum):
    """What a `View` uses to identify the samples of a batch."""

    INDICES = 0  # what a map-style dataset was asked for
    NUMBERS = 1  # a field with one whole number per sample
    ROWS = 2  # fingerprints of a field's rows
    UNPADDED = 3  # the same, without their padding
    TOKENS = 4  # the tokens of each row, as bytes. They are identified one by one (checks/batches/tokens.py)


class View(NamedTuple):
    """One way to identify the samples of a batch when the user gives no `ids` function."""

    source: Source
    field: str  # the name of the field that is used; empty for the dataset's indices


INDICES = View(Source.INDICES, "")
TOKEN_TYPE = "uint16"  # a token is recorded by its low 16 bits, which is enough to tell runs of tokens apart


class Batch(NamedTuple):
    """What is recorded of one batch."""

    ids: Samples | None  # what the user's `ids` function returned; None if there is no such function
    fields: Mapping[str, Field]  # by the field's name
    views: Mapping[View, Samples] = {}  # the samples, as each view identifies them


class Draw(NamedTuple):
    """A fetch of one batch from a dataset that used random numbers, as an augmentation does.

    If a pass begins to use them late, its first fetch is recorded too, without states.
    """

    worker: int | None  # the id of the DataLoader worker; None in the rank's own process
    fetcher: int  # is the same for all fetches of one process in one pass through the dataset
    iterable: bool  # the dataset is an IterableDataset
    states: Mapping[str, int]  # by the name of each RNG that advanced: a digest of its state before the fetch
    fields: frozenset[int]  # digests of the fetched fields, by which the fetch is matched to a recorded batch


class ProbedPart(NamedTuple):
    """A part of a loader, such as a sampler, that an experiment gave the epoch to or whose RNG it restored."""

    path: str  # the attributes that lead from the loader to this part
    wrappers: tuple[str, ...] = ()  # the classes on the way to it that have no set_epoch
    knew_epoch: bool = False  # the job had already given it the right epoch
    told: str | None = None  # the epoch that the job had last given it, if any
    told_late: bool = False  # the job gave it the right epoch, but only after its iterator had started


class Shuffle(NamedTuple):
    """A random permutation that the job made during an experiment."""

    place: str  # where in the code it was made
    size: int  # the number of items that were shuffled
    is_global: bool  # it came from a global RNG


class TornSave(NamedTuple):
    """The files that would be left if the job were killed at one moment in the middle of a save."""

    offer: int  # the offer at which the job was saving
    snapshot: str  # the name of the folder that holds a copy of these files
    files: Mapping[str, tuple[object, int]]  # by path: a digest, and the size. A folder's path ends in "/"
    cut_short: str | None = None  # the path of the file that we truncated, to simulate an unfinished write
    home: str = ""  # the folder to which these paths are relative


class GpuNeed(NamedTuple):
    """Something in a script's configuration that its libraries leave out on CPUs."""

    feature: str  # such as "FSDP" or "fp16"
    is_essential: bool = False  # without it the job saves and loads in another way, so no verdict would hold


@dataclass(frozen=True)
class RunError:
    """Why a run did not finish. Its `kind` is one of these:

    - "crash": a rank raised an exception, or its process died.
    - "hang": the run stopped making progress.
    - "unsaveable": saving a checkpoint raised an exception.
    - "overran": the job went on for more batches than its plan allows.
    - "misuse": the plugin was used wrongly.
    - "disk-full": there was no room left for the run's files.
    - "skip": the user's code skipped the test.
    - "limit": the job needs something that the plugin cannot provide, such as a real GPU.
    - "sandbox": the sandbox is what stopped the job.
    """

    kind: Literal["crash", "hang", "unsaveable", "overran", "misuse", "disk-full", "skip", "limit", "sandbox"]
    rank: int
    headline: str
    lines: tuple[str, ...] = ()  # to print below the headline as they are, such as a traceback
    offer: int | None = None  # the offer at which a save failed
    raised: str = ""  # the class of the exception, if the rank raised one
    ending: str = ""  # otherwise how its process ended, such as "was killed by SIGTERM"
    fix: str = ""

    @property
    def details(self) -> list[str]:
        """`lines` as the details of a result, where the indent keeps them as they are."""
        return [f"  {line}" for line in self.lines]


class ModelFacts(NamedTuple):
    """How the job trains its model, for the summary in the report."""

    strategy: str  # such as "DDP"
    precision: str  # such as "bfloat16"
    is_on_a_gpu: bool


class Refusal(NamedTuple):
    """An error in a job's output that the sandbox caused."""

    path: str  # as the error names it
    line: str  # the line of output that holds the error
    is_hidden: bool  # the cause is not a refused write, but a path that exists only for Python code


@dataclass
class Facts:
    """Everything that a rank learned about the job, apart from its batches.

    The rank fills this in as it runs, and hands it over when it ends. Many fields are filled in only if the run's
    `Plan` asks for them. The *standard loop* is the training loop that we run when the user gives us only a loader.
    """

    driver: str = OWN_LOOP  # the name of the driver that ran the job (see rank/drivers/)
    # The epoch in which a checkpoint from an epoch's last batch resumes: the "same" one or the "next" one.
    after_last_batch: str = "same"
    epochs_entered: int = 0  # counted only by the standard loop, which alone can see an empty epoch
    workers: int | None = None  # the loader's workers; None if it has some, but does not say how many
    has_persistent_workers: bool = False  # some DataLoader of the job has
    drops_last: bool | None = None  # the loader's `drop_last`; None if it does not say
    dataset_size: int | None = None
    replays: bool = False  # the loader has no state to restore, so it resumes by replaying the epoch
    read_before_training: int | None = None  # batches of the training DataLoader; None if the job has none
    step_bound: bool = False  # a step count ends the run, so its last epoch may be incomplete
    offered_at_start: bool = False  # the job could save before its first batch, which is offer 0
    saved: set[int] = field(default_factory=set)  # the offers at which a checkpoint was saved
    unused_methods: list[str] = field(default_factory=list)  # the loader's save and load methods that went unused
    ignored: set[str] = field(default_factory=set)  # the names in `ignore=` that some batch had
    draws: list[Draw] = field(default_factory=list)  # recorded only with `Plan.watch_dataset_rngs`
    # The source lines that used random numbers during training, on any rank. Only experiments record them.
    drawing_lines: frozenset[str] = frozenset()
    probed: list[ProbedPart] = field(default_factory=list)  # the parts of the loader that the plan's `Probe` reached
    loader_place: LoaderPlace | None = None  # these two are recorded only for a `VariableProbe`
    variables: list[Variable] = field(default_factory=list)
    shuffles: Counter[Shuffle] = field(default_factory=Counter)  # how often each permutation was made
    files_read: set[str] = field(default_factory=set)  # the checkpoint's files that it read before its first batch
    state: TrainingState = field(default_factory=TrainingState)  # recorded only with `Plan.watch_state`
    torn: list[TornSave] = field(default_factory=list)  # recorded for the offers in `Interruption.tears`
    has_untorn_states: bool = False  # its saves went through more states than we copy
    # The absolute paths that we saw being opened for writing, renamed into place or linked while saves were being torn.
    paths_seen_written: set[str] = field(default_factory=set)
    runs_alone: bool = False  # two runs of this job on one machine would get in each other's way
    usual_offers: set[int] = field(default_factory=set)  # the offers at which the job itself is set up to save
    # By offer, and then by file name: a digest of what this rank wrote. Ranks may race to write the same file.
    written: dict[int, dict[str, int]] = field(default_factory=dict)
    # Digests of this rank's loader state at each save, where a real job would keep the state of only one rank.
    unshared_states: list[int] = field(default_factory=list)
    on_cpu: bool = False  # the job asked for a GPU, and was redirected to the CPU
    reads_the_gpus_generator: bool = False  # it asked for the state of the GPU's RNG, and got that of the CPU's
    has_simulated_gpu: bool = False  # it ran with the simulated GPU of fake_cuda/
    # The next four fields are filled in only for a restart.
    loader_site: str = ""  # where in the code the loader is built
    loader_was_not_loaded: bool = False  # the loader has a load_state_dict, which was never called
    generators_set: set[str] = field(default_factory=set)  # the global RNGs whose state the job set
    # For each of those that was moved again before the first batch: what did that, and where in the user's code.
    generators_moved: dict[str, tuple[str, str]] = field(default_factory=dict)
    script: ScriptFacts = field(default_factory=ScriptFacts)
    model: ModelFacts | None = None  # known once a model has been called, if the state is watched

    @property
    def in_standard_loop(self) -> bool:
        """True if our own training loop drove the job's loader."""
        return self.epochs_entered > 0


@dataclass(frozen=True)
class Stream:
    """The batches that one rank saw in one run.

    `labels`, `digests`, `keys` and `batches` are parallel: each has one item for each batch, indexed by position.
    """

    labels: Sequence[int]  # the epoch number under which the batch was recorded
    digests: Sequence[int]  # a digest of the whole batch
    keys: Sequence[int]  # a digest of the batch's sample ids; without ids, of the whole batch
    batches: Sequence[Batch]  # these are read from disk on demand
    offers: Sequence[int]  # the position of offer 1, 2, ...
    facts: Facts = field(default_factory=Facts)
    inferred: Sequence[Samples] | None = None  # the sample ids of each batch, if we inferred them
    inferred_from: View | None = None  # the view that gave those ids

    def __len__(self) -> int:
        return len(self.digests)

    @cached_property
    def epochs(self) -> list[range]:
        """The positions of each epoch. Epochs count from 0 in the order they came, whatever their labels."""
        starts = [position for position, (before, label) in enumerate(pairwise(self.labels), 1) if before != label]
        if not len(self):
            return []
        return [range(start, stop) for start, stop in pairwise([0, *starts, len(self)])]

    @property
    def epoch_starts(self) -> tuple[tuple[int, int], ...]:
        """Each epoch's first position and its label."""
        return tuple((span.start, self.labels[span.start]) for span in self.epochs)

    @cached_property
    def has_ids(self) -> bool:
        """True if the samples have ids, either from the user or inferred."""
        return self.inferred is not None or (len(self) > 0 and self.batches[0].ids is not None)

    def locate(self, position: int) -> tuple[int, int]:
        """The epoch and step of a batch. Positions past the end extend the last epoch."""
        if not self.epochs:
            return 0, position
        epoch = bisect_right(self.epochs, position, key=lambda span: span.start) - 1
        return epoch, position - self.epochs[epoch].start

    def position_of(self, offer: int) -> int:
        """The number of batches before this offer."""
        return self.offers[offer - 1] if offer else 0

    def between(self, start: int = 0, stop: int | None = None) -> Iterable[Batch]:
        return self.batches[start:stop]

    def samples(self, start: int = 0, stop: int | None = None) -> Iterable[Samples]:
        """The sample ids between two positions, as one tuple for each batch."""
        if self.inferred is not None:
            return self.inferred[start:stop]
        return (batch.ids or () for batch in self.between(start, stop))

    def ids(self, start: int = 0, stop: int | None = None) -> Iterator[Hashable]:
        """The sample ids between two positions, as one flat sequence."""
        return (sample for batch in self.samples(start, stop) for sample in batch)

    @cached_property
    def views(self) -> dict[View, list[Samples]]:
        """For each view of the first batch: the samples of every batch, up to the first batch that lacks the view."""
        first_views = self.batches[0].views if len(self) else ()
        views: dict[View, list[Samples]] = {view: [] for view in first_views}
        for position, batch in enumerate(takewhile(lambda batch: batch.views, self.batches)):
            for view, column in views.items():
                if len(column) == position and view in batch.views:
                    column.append(batch.views[view])
        return views

    @cached_property
    def columns(self) -> dict[str, list[int | None]]:
        """For each field of the first batch: its digest in every batch, or None where a batch lacks it."""
        names = self.batches[0].fields if len(self) else ()
        columns: dict[str, list[int | None]] = {name: [] for name in names}
        for batch in self.batches:
            for name, column in columns.items():
                column.append(batch.fields[name].digest if name in batch.fields else None)
        return columns


@dataclass(frozen=True)
class History:
    """The record of one run, on all its ranks."""

    streams: Sequence[Stream]  # one for each rank
    fault: RunError | None = None  # None if the run finished
    read: frozenset[str] = frozenset()  # which of `job.seed`, `job.epochs` and `job.steps` the user's code read
    is_script: bool = False
    last_words: tuple[str, ...] = ()  # the end of what a script's rank 0 printed
    own_ranks: int | None = None  # the command started this many ranks, against the plan, so we ended it
    sandbox_may_matter: bool = False  # the sandbox may have refused a write or a connection without our noticing
    gpu_need: GpuNeed | None = None  # found only in a script's run on CPUs

    @property
    def batch_count(self) -> int:
        """The number of batches, summed over all ranks."""
        return sum(map(len, self.streams))


def plain_ids(ids: Any) -> Samples:
    """Converts what the user's `ids` function returned, such as a tensor or a set, to a tuple of plain values."""
    plain = _plain(sorted(ids) if isinstance(ids, set | frozenset) else ids)
    return plain if isinstance(plain, tuple) else (plain,)


def _plain(value: Any) -> Hashable:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if type(value) in (int, str, bytes, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, float):
        return float(value) if value == value else "nan"  # a NaN would not equal itself in a comparison
    if isinstance(value, Iterable) and not isinstance(value, Mapping | str | bytes):
        return tuple(map(_plain, value))
    if isinstance(value, str) or type(value).__module__.partition(".")[0] in ("pathlib", "uuid"):
        return str(value)
    raise UsageError(f"sample ids are numbers, strings, bytes or tuples of those, not {type(value).__name__}")
