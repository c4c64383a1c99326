"""What one run is to do.

The checks make plans, the engine runs them, and every rank gets a copy. Equal plans describe the same
run, so plans serve as cache keys. history.py explains "position" and "offer".
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .history import Shuffle
from .options import RankOptions
from .training import Counting
from .variables import VariableProbe

WATCHED_FETCHES = 4  # each RNG is recorded in this many fetches that use it, in each process and pass through a dataset

# Who gets a signal: every process, the ranks without their workers, the last rank one batch before the others, or only
# the process that the command starts as. In that last case the run ends once it shows whether the signal arrives.
Reach = Literal["all", "ranks", "one ahead", "top"]


@dataclass(frozen=True)
class Probe:
    """What an experiment changes inside the ranks, usually to find a failure's cause. The default changes nothing."""

    other_start: str | None = None  # the global RNG of this name starts from another seed
    other_draws: str | None = None  # extra random numbers are taken from the global RNG of this name
    # Pairs of (position, epoch). At each we call set_epoch on the parts inside the loader's wrappers.
    epoch_starts: tuple[tuple[int, int], ...] = ()
    keep_generators: bool = False  # we save and restore the loader's own RNGs
    fixed_permutations: bool = False  # every shuffle gives one fixed permutation
    free_permutations: frozenset[Shuffle] = frozenset()  # the shuffles that are exempt from `fixed_permutations`
    fixed_rng: bool = False  # the global RNGs are seeded anew for each fetch and each layer
    finds_draws: bool = False  # changes nothing, but records the source lines that use random numbers
    # At this position, copies of the schedulers are stepped far ahead to record their rates.
    forecast: int | None = None
    other_reentry: bool = False  # use the opposite of the driver's `after_last_batch`
    one_hash_seed: bool = False  # all ranks get the same PYTHONHASHSEED
    advanced_dataset_rng: str | None = None  # we advance the dataset's RNG of this name before each watched fetch
    clock: int | None = None  # the clock of every run starts at this time
    capture: tuple[int, int] | None = None  # (rank, position) of a batch to write out whole
    no_persistent_workers: bool = False  # each epoch starts new DataLoader workers
    variables: VariableProbe | None = None  # the variables of the data pipeline are read, or set
    unwatched: bool = False  # a script is sandboxed but not recorded, and is ended once it trains


@dataclass(frozen=True)
class Origin:
    """The checkpoint that a run resumes from."""

    run: Plan  # the run that saved it
    offer: int  # the offer at which it was saved
    positions: tuple[int, ...]  # the batches that each rank had seen by then, over all earlier runs
    torn: str | None = None  # resume from the snapshot of this name instead, which is from the middle of the save
    hidden: frozenset[str] = frozenset()  # files and folders that are removed from the checkpoint first
    winner: int = 0  # if several ranks wrote the same file, this rank's version is loaded


@dataclass(frozen=True)
class Interruption:
    """The kills, delays and signals that a run simulates, as they would happen on a cluster."""

    tears: frozenset[int] = frozenset()  # the offers whose saves are copied before each file operation
    slow_rank: int | None = None  # this rank begins such a save only once the others can go no further
    holds_saves: bool = False  # each save in a background thread is delayed for one step
    signal: int | None = None  # this signal is sent to a script as it begins a backward pass
    signal_at: int = 0  # the number of batches before that pass
    reach: Reach = "all"


@dataclass(frozen=True, kw_only=True)
class Plan(RankOptions):
    """Everything that decides what one run does.

    Offers are numbered from 1 after a run's first batch. Offer 0 is one before that batch.
    """

    name: str  # also picks the state in which the global RNGs start
    ranks: int
    workers: int
    other_hash_seed: bool = False  # ranks alternate between two hash seeds, and this swaps them
    plain: bool = False  # one process without a group or a launcher's variables
    under_torchrun: bool = False  # a script gets torchrun's variables even on one rank
    counting: Counting = Counting()  # noqa: RUF009
    saves: frozenset[int] = frozenset()  # the offers at which to save a checkpoint
    origin: Origin | None = None  # the checkpoint to resume from; None for a fresh start
    most_batches: int | None = None  # a run that goes past this many batches has failed
    stop_after: int | None = None  # a script's restart is ended after this many batches, which is no failure
    attempt: int = 0  # makes a rerun differ from the first try, so that it does not come from the cache
    fixed_rng_lines: frozenset[str] = frozenset()  # source lines that get the same random numbers every time
    watch_dataset_rngs: bool = False  # record which RNGs advance while the dataset is read
    watch_state: bool = False  # record the training state: weights, optimizers, schedulers and so on
    # Record the tensors in the checkpoints that are saved at offers. A script's checkpoints are read whenever
    # `watch_state` is set.
    reads_saves: bool = False
    gathers_shards: bool = False  # also record whole tensors, to compare with a run on another number of ranks
    may_get_a_signal: bool = False  # a run like this one may get a signal, and so save at any step
    interruption: Interruption = Interruption()
    clock_ahead: int = 0  # the run's clock is this many seconds ahead
    probe: Probe = Probe()

    @property
    def generators(self) -> tuple[str, ...]:
        """The names of the global RNGs."""
        if self.gpu:
            return ("torch", "numpy", "random", "cuda")
        return ("torch", "numpy", "random")

    @property
    def resumes(self) -> int:
        """How many resumes lead up to this run, counting its own. It is 0 for a fresh start."""
        return self.origin.run.resumes + 1 if self.origin else 0

    @property
    def first(self) -> Plan:
        """The uninterrupted run that this one goes back to."""
        return self.origin.run.first if self.origin else self

    @property
    def start(self) -> tuple[int, ...]:
        """For each rank of the run that saved the checkpoint: the batches that it had seen, over all earlier runs."""
        return self.origin.positions if self.origin else (0,) * self.ranks

    def hash_seed(self, rank: int) -> int:
        """Which of the two hash seeds this rank gets: 0 or 1."""
        return 0 if self.probe.one_hash_seed else (rank + self.other_hash_seed) % 2
