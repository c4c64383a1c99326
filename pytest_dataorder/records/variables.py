"""The variables of a job's data pipeline, which the search for causes compares between two runs.

engine/variables.py asks for them with a `VariableProbe`, and rank/recording/pipeline/ reads and sets them. No ordinary
run does either.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

# The parts of a rank that read data. Each DataLoader worker is one more, named as in "worker 0".
DATASET = "dataset"  # a DataLoader without workers, as it fetches
SAMPLER = "sampler"
LOOP = "loop"  # the user's code outside any DataLoader


class LoaderPlace(NamedTuple):
    """Where a DataLoader was when it handed over a certain batch."""

    pass_key: tuple[int, int]  # see `patching.torch_internals.number_passes`
    number: int  # the batches that it had handed over before, in this pass


class Address(NamedTuple):
    """When and where a variable is read within one rank."""

    part: str  # `DATASET`, `SAMPLER`, `LOOP` or a worker
    function: str  # it is read when this function first runs; empty if it is read as the DataLoader begins on the batch
    call: int  # counts the suspended or new generators of that function; -1 for attributes
    name: str  # such as `dataset.sources[0].position`, or the name of a local variable
    # An attribute is read again if a new generator changes it before its loop, as `__iter__` may restore or reset it.
    is_after_set_up: bool = False


class Variable(NamedTuple):
    """What a variable held."""

    address: Address
    digest: int
    pickled: bytes | None  # None if it cannot be copied to another run
    size: int | None  # the number of its items, if it has any
    shown: str  # its repr, if that is short
    site: str  # where it is first assigned, such as "data.py:31"
    is_in_a_library: bool = False
    is_a_global_rng: bool = False
    is_assigned_in_the_loop: bool = False  # a local variable that a new generator lacks as its loop begins


@dataclass(frozen=True)
class VariableProbe:
    """Has each rank read its variables just before one batch is made, and perhaps set some.

    A DataLoader makes a batch long before it is trained on. So a first run, without `places`, finds out when.
    """

    positions: tuple[int, ...]  # of that batch, by rank
    places: tuple[LoaderPlace | None, ...] | None = None  # by rank; None for a batch that no DataLoader made
    methods: frozenset[str] | None = None  # the only methods to read an object in; None for the first few that run
    values: frozenset[tuple[int, Address, bytes]] = field(default=frozenset(), repr=False)  # to set, with their ranks
