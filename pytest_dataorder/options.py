"""What a test asks for: its options, and the cells that they make."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .errors import UsageError
from .history import Cut

POINTS = ("mid-epoch-0", "mid-epoch-n", "last-batch", "epoch-end")
DEFAULT_CHECKS = (*POINTS, "twice", "repeat", "partition", "variety")
CHECKS = (*DEFAULT_CHECKS, "chain", "sweep", "elastic", "lock")
RESUMING_CHECKS = frozenset({*POINTS, "twice", "chain", "sweep", "elastic"})


@dataclass(frozen=True)
class Allow:
    """How inexact a loader is by design."""

    lost: int = 0
    repeated: int = 0
    order: bool = False
    values: bool = False


@dataclass(frozen=True)
class Scenario:
    """One draw of the search. Its cuts wrap around, so they fit a stream of any size."""

    ranks: int
    workers: int
    seed: int
    noise: int
    cuts: tuple[Cut, ...]


@dataclass(frozen=True)
class Options:
    """docs/reference.md describes each."""

    ranks: tuple[int, ...] = (1, 2)
    workers: tuple[int, ...] = (0,)
    epochs: int = 3
    seed: int = 0
    steps: int | None = None
    ids: Callable[[Any], Any] | None = None
    samples: int | tuple[Hashable, ...] | None = None
    reseed: bool = True
    set_epoch: bool = True
    restore_rng: bool = False
    noise: int | Callable[..., object] = 1
    checks: tuple[str, ...] = DEFAULT_CHECKS
    skip: tuple[str, ...] = ()
    known: Mapping[str, str] = field(default_factory=dict)
    shuffled: bool | None = None
    allow: Allow = field(default_factory=Allow)
    replicas: int | Callable[[int], Hashable] = 1
    collectives: bool = True
    max_cuts: int = 200
    cuts: tuple[Cut, ...] = ()
    arguments: Mapping[str, Any] = field(default_factory=dict)
    search: int = 0
    strategies: Mapping[str, Any] = field(default_factory=dict)
    scenario: Scenario | None = None
    resume_ranks: tuple[int, ...] = ()
    resume_workers: tuple[int, ...] = ()
    resume_order: bool = False
    given: Mapping[str, Any] = field(default_factory=dict)  # as the user wrote them

    @property
    def wanted(self) -> tuple[str, ...]:
        return tuple(name for name in CHECKS if name in self.checks and name not in self.skip)

    @property
    def excused(self) -> frozenset[str]:
        """Checks that the user has given up on, one way or the other."""
        return frozenset({*self.skip, *(key.partition(":")[0] for key in self.known)})

    def under(self, drawn: Scenario) -> Options:
        return replace(
            self,
            scenario=drawn,
            ranks=(drawn.ranks,),
            workers=(drawn.workers,),
            seed=drawn.seed,
            noise=self.noise if callable(self.noise) or not self.noise else drawn.noise,
            checks=("chain", *(name for name in self.checks if name in ("repeat", "partition"))),
        )

    def cells(self) -> list[Cell]:
        if not self.ranks or not self.workers:
            raise UsageError(
                "the matrix is empty, so nothing would be checked: list at least one rank and worker count"
            )
        return [Cell(ranks, workers, self) for ranks in self.ranks for workers in self.workers]

    def groups(self, ranks: int) -> list[list[int]]:
        """The ranks that must see the same stream as each other."""
        groups: dict[Hashable, list[int]] = {}
        for rank in range(ranks):
            groups.setdefault(self.replicas(rank) if callable(self.replicas) else rank // self.replicas, []).append(
                rank
            )
        return list(groups.values())


@dataclass(frozen=True)
class Cell:
    ranks: int
    workers: int
    options: Options

    @property
    def id(self) -> str:
        return f"ranks{self.ranks}-workers{self.workers}" + "-pinned" * bool(self.options.cuts)
