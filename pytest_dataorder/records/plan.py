"""What one run is to do. Equal plans describe the same run, so they serve as cache keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .history import Shuffle
from .options import RankOptions
from .training import Counting

WATCHED_FETCHES = 4  # of each process in each pass through a dataset

# Of a signal: every process, the ranks without their workers, or the last rank one batch before the others.
Reach = Literal["all", "ranks", "one ahead"]


@dataclass(frozen=True)
class Probe:
    """The one thing that a diagnosis changes inside the ranks."""

    other_start: str | None = None  # this global generator starts from another seed
    other_draws: str | None = None  # this global generator is drawn from more often
    epoch_starts: tuple[tuple[int, int], ...] = ()  # (position, label): deliver set_epoch inside wrappers
    keep_generators: bool = False
    fixed_permutations: bool = False
    free_permutations: frozenset[Shuffle] = frozenset()  # but not these
    fixed_rng: bool = False
    finds_draws: bool = False  # changes nothing, and notes the lines that draw
    forecast: int | None = None  # the optimizer step, counted from 0, before which schedulers are stepped far ahead
    other_reentry: bool = False
    one_hash_seed: bool = False
    stirred: str | None = None  # this generator of the dataset is drawn from before each watched fetch
    clock: int | None = None  # every run starts at this time
    capture: tuple[int, int] | None = None  # (rank, position) of a batch to write out whole
    unwatched: bool = False  # a script is only contained, and is ended once it trains


@dataclass(frozen=True)
class Origin:
    """The checkpoint that a run resumes from."""

    run: Plan
    offer: int
    positions: tuple[int, ...]  # batches that each rank had seen, over all earlier runs
    torn: str | None = None  # in its place, this snapshot from the middle of its save
    hidden: frozenset[str] = frozenset()  # files and folders that are taken out of it
    winner: int = 0  # of a race among ranks to write one file


@dataclass(frozen=True)
class Interruption:
    """How a run is disturbed, as on a cluster."""

    tears: frozenset[int] = frozenset()  # offers whose saves are copied at each file operation
    slow_rank: int | None = None  # it begins such a save only once the others can go no further
    holds_saves: bool = False  # those in the background, each for a step
    signal: int | None = None  # reaches a script as it begins a backward pass
    signal_at: int = 0  # the batches before that pass
    reach: Reach = "all"


@dataclass(frozen=True, kw_only=True)
class Plan(RankOptions):
    """Offers are numbered from 1 after a run's first batch; 0 is an offer before it."""

    name: str  # also picks the state in which the global generators start
    ranks: int
    workers: int
    other_hash_seed: bool = False
    plain: bool = False  # one process without a group or a launcher's variables
    under_torchrun: bool = False  # a script gets torchrun's variables even on one rank
    counting: Counting = Counting()  # noqa: RUF009
    saves: frozenset[int] = frozenset()
    origin: Origin | None = None
    most_batches: int | None = None  # past which the run has failed
    stop_after: int | None = None  # a script's restart is followed for only so many batches
    attempt: int = 0  # tells a rerun from the same run
    fixed_rng_lines: frozenset[str] = frozenset()  # at which every draw gives the same
    watch_draws: bool = False
    watch_state: bool = False
    reads_saves: bool = False  # at its offers; a script's are read whenever its state is watched
    interruption: Interruption = Interruption()
    clock_ahead: int = 0  # seconds
    probe: Probe = Probe()

    @property
    def generators(self) -> tuple[str, ...]:
        """The global ones."""
        return ("torch", "numpy", "random", *["cuda"] * self.gpu)

    @property
    def resumes(self) -> int:
        return self.origin.run.resumes + 1 if self.origin else 0

    @property
    def first(self) -> Plan:
        """The uninterrupted run that this one goes back to."""
        return self.origin.run.first if self.origin else self

    @property
    def start(self) -> tuple[int, ...]:
        """Batches that each rank of the run before had seen, over all earlier runs."""
        return self.origin.positions if self.origin else (0,) * self.ranks

    def hash_seed(self, rank: int) -> int:
        return 0 if self.probe.one_hash_seed else (rank + self.other_hash_seed) % 2
