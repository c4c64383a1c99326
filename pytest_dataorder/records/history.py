"""What a run did: the only thing that the checks look at."""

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

OWN_LOOP = "own loop"
SCRIPT = "script"
RESUMABLE = "Resumable"


class Cut(NamedTuple):
    """After `step` batches of `epoch`. Step 0 of a later epoch is the end of the one before it."""

    epoch: int
    step: int

    def __str__(self) -> str:
        if self.step:
            return f"at step {self.step} of epoch {self.epoch}"
        return f"at the end of epoch {self.epoch - 1}" if self.epoch else "before the first batch"


class Field(NamedTuple):
    digest: int
    kind: str  # such as "int64[4]"
    head: tuple[Any, ...]  # its first few values


Samples = tuple[Hashable, ...]


class Source(IntEnum):
    """Where a view takes a batch's samples from."""

    INDICES = 0  # what a map-style dataset was asked for
    NUMBERS = 1  # a field with one whole number per sample
    ROWS = 2  # fingerprints of a field's rows
    UNPADDED = 3  # the same, without their padding
    PIECES = 4  # fingerprints of short runs of tokens


class View(NamedTuple):
    """One way to tell a batch's samples apart without `ids`."""

    source: Source
    field: str


INDICES = View(Source.INDICES, "")


class Batch(NamedTuple):
    ids: Samples | None
    fields: Mapping[str, Field]
    views: Mapping[View, Samples] = {}


class Draw(NamedTuple):
    """A fetch from a dataset during which generators moved."""

    worker: int | None
    fetcher: int  # one process going through the dataset once
    iterable: bool
    states: Mapping[str, int]  # by generator: a digest of its state before the fetch
    fields: frozenset[int]  # digests of what was fetched, by which it is found among the batches


class ProbedPart(NamedTuple):
    """A part of a loader that a diagnosis reached."""

    path: str
    wrappers: tuple[str, ...] = ()  # the classes on the way to it that have no set_epoch
    knew_epoch: bool = False
    told: str | None = None  # the epoch that it had last been given
    told_late: bool = False  # it was given the right one after its iterator had started


class Shuffle(NamedTuple):
    """A permutation that an experiment saw."""

    place: str
    size: int
    is_global: bool  # it came from a global generator


class TornSave(NamedTuple):
    """What a kill at one moment of a save would leave."""

    offer: int
    snapshot: str
    files: Mapping[str, tuple[object, int]]  # by path: a digest, and the size
    cut_short: str | None = None
    home: str = ""  # from which those paths start


@dataclass(frozen=True)
class Fault:
    """Why a run did not finish."""

    kind: Literal["crash", "hang", "unsaveable", "overran", "misuse", "disk-full", "skip", "limit", "sandbox"]
    rank: int
    headline: str
    lines: tuple[str, ...] = ()
    offer: int | None = None
    raised: str = ""  # the class of the exception, if the rank raised one
    ending: str = ""  # otherwise how its process ended, such as "was killed by SIGTERM"


class ModelFacts(NamedTuple):
    strategy: str  # such as "DDP"
    precision: str  # such as "bfloat16"
    is_on_a_gpu: bool


class Refusal(NamedTuple):
    """An error in a job's output that the sandbox caused."""

    path: str  # as the error names it
    line: str
    is_hidden: bool  # it was no refused write: the path exists, but only for Python code


@dataclass
class Facts:
    """What a rank learned about the job beside its batches."""

    driver: str = OWN_LOOP
    after_last_batch: str = "same"
    epochs_entered: int = 0  # by the standard loop, which alone can see an empty epoch
    workers: int | None = None  # None: some, but the loader does not say how many
    drops_last: bool | None = None  # None: the loader does not say
    dataset_size: int | None = None
    replays: bool = False  # the driver has no state to restore
    step_bound: bool = False  # a step count ends the run, perhaps inside an epoch
    offered_at_start: bool = False
    saved: set[int] = field(default_factory=set)
    unused_methods: list[str] = field(default_factory=list)  # for saving and restoring
    ignored: set[str] = field(default_factory=set)  # the names in `ignore=` that some batch had
    draws: list[Draw] = field(default_factory=list)
    drawing_lines: frozenset[str] = frozenset()  # in the course of training, on any rank; only in an experiment
    probed: list[ProbedPart] = field(default_factory=list)
    shuffles: Counter[Shuffle] = field(default_factory=Counter)
    files_read: set[str] = field(default_factory=set)  # of its checkpoint, before its first batch
    state: TrainingState = field(default_factory=TrainingState)
    torn: list[TornSave] = field(default_factory=list)
    heard: set[str] = field(default_factory=set)  # while saves are torn: what was opened to write, or put in place
    runs_alone: bool = False  # two runs of it on one machine get in each other's way
    usual_offers: set[int] = field(default_factory=set)  # where the job itself is set up to save
    written: dict[int, dict[str, int]] = field(default_factory=dict)  # by offer: files that ranks may race for
    unshared_states: list[int] = field(default_factory=list)  # digests of states that a real job keeps one of
    on_cpu: bool = False  # it asked for a GPU, and got the CPU
    reads_the_gpus_generator: bool = False  # and got the CPU's
    has_simulated_gpu: bool = False  # for GPUs
    loader_site: str = ""  # these three are known only of a restart
    loader_was_not_loaded: bool = False  # though it has a load_state_dict
    generators_set: set[str] = field(default_factory=set)
    script: ScriptFacts = field(default_factory=ScriptFacts)
    model: ModelFacts | None = None  # known once a model with an optimizer has been called, if the state is watched

    @property
    def in_standard_loop(self) -> bool:
        return self.epochs_entered > 0


@dataclass(frozen=True)
class Stream:
    """One rank's batches, as columns. A position counts the batches before it."""

    labels: Sequence[int]  # the epoch given to `record`
    digests: Sequence[int]
    keys: Sequence[int]  # a digest of the ids; without ids, of the batch
    batches: Sequence[Batch]
    offers: Sequence[int]  # the position of offer 1, 2, ...
    facts: Facts = field(default_factory=Facts)
    inferred: Sequence[Samples] | None = None  # stands in for ids
    inferred_from: View | None = None

    def __len__(self) -> int:
        return len(self.digests)

    @cached_property
    def epochs(self) -> list[range]:
        """The positions of each epoch. Epochs count from 0 in the order they came, whatever their labels."""
        changes = [at for at, (before, label) in enumerate(pairwise(self.labels), 1) if before != label]
        return [range(*ends) for ends in pairwise([0, *changes, len(self)])] if len(self) else []

    @property
    def epoch_starts(self) -> tuple[tuple[int, int], ...]:
        """Each epoch's first position and its label."""
        return tuple((span.start, self.labels[span.start]) for span in self.epochs)

    @cached_property
    def has_ids(self) -> bool:
        return self.inferred is not None or (len(self) > 0 and self.batches[0].ids is not None)

    def locate(self, position: int) -> tuple[int, int]:
        """The epoch and step of a batch. Positions past the end extend the last epoch."""
        if not self.epochs:
            return 0, position
        epoch = bisect_right(self.epochs, position, key=lambda span: span.start) - 1
        return epoch, position - self.epochs[epoch].start

    def position_of(self, offer: int) -> int:
        return self.offers[offer - 1] if offer else 0

    def between(self, start: int = 0, stop: int | None = None) -> Iterable[Batch]:
        return self.batches[start:stop]

    def samples(self, start: int = 0, stop: int | None = None) -> Iterable[Samples]:
        """Batch by batch."""
        if self.inferred is not None:
            return self.inferred[start:stop]
        return (batch.ids or () for batch in self.between(start, stop))

    def ids(self, start: int = 0, stop: int | None = None) -> Iterator[Hashable]:
        return (sample for batch in self.samples(start, stop) for sample in batch)

    @cached_property
    def views(self) -> dict[View, list[Samples]]:
        """Each view in the leading batches that have it."""
        views: dict[View, list[Samples]] = {view: [] for view in (self.batches[0].views if len(self) else ())}
        for position, batch in enumerate(takewhile(lambda batch: batch.views, self.batches)):
            for view, column in views.items():
                if len(column) == position and view in batch.views:
                    column.append(batch.views[view])
        return views

    @cached_property
    def columns(self) -> dict[str, list[int | None]]:
        """Each field's digest in every batch."""
        columns: dict[str, list[int | None]] = {name: [] for name in (self.batches[0].fields if len(self) else ())}
        for batch in self.batches:
            for name, column in columns.items():
                column.append(batch.fields[name].digest if name in batch.fields else None)
        return columns


@dataclass(frozen=True)
class History:
    streams: Sequence[Stream]
    fault: Fault | None = None
    read: frozenset[str] = frozenset()  # the attributes of `job` that the user's code looked at
    is_script: bool = False
    last_words: tuple[str, ...] = ()  # the end of what a script's rank 0 printed
    own_ranks: int | None = None  # a command started so many, against the plan, and was ended
    sandbox_may_matter: bool = False  # it may have refused a write or a connection without our hearing of it

    @property
    def batch_count(self) -> int:
        """Over all ranks."""
        return sum(map(len, self.streams))


def plain_ids(ids: Any) -> Samples:
    """Sample ids as plain values, whatever container they came in."""
    plain = _plain(sorted(ids) if isinstance(ids, set | frozenset) else ids)
    return plain if isinstance(plain, tuple) else (plain,)


def _plain(value: Any) -> Hashable:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if type(value) in (int, str, bytes, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, float):
        return float(value) if value == value else "nan"
    if isinstance(value, Iterable) and not isinstance(value, Mapping | str | bytes):
        return tuple(map(_plain, value))
    if isinstance(value, str) or type(value).__module__.partition(".")[0] in ("pathlib", "uuid"):
        return str(value)
    raise UsageError(f"sample ids are numbers, strings, bytes or tuples of those, not {type(value).__name__}")
