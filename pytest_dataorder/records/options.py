"""What a test asks for: its options, and the cells that they make. docs/reference.md describes each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ..errors import UsageError
from .history import Cut
from .parsers import (
    flag,
    function_or,
    instance,
    mapping,
    names,
    number,
    numbers,
    option,
    optional,
    parse_all,
    parsers_of,
    several,
)

DEFAULT, ALL = GROUPS = "default", "all"  # each stays among the checks that it stands for, since a script has others
PLAIN = 0  # among the numbers of ranks: one process that no launcher started
MOST_CELLS = 256
MOST_RANKS = 256
MOST_LONE_RANKS = 16_384
MOST_WORKERS = 64
MOST_STEPS = 10_000_000


@dataclass(frozen=True)
class Allow:
    """How inexact a loader is by design."""

    lost: int = option(0, number(0, 2**63))
    repeated: int = option(0, number(0, 2**63))
    order: bool = option(False, flag)
    values: bool = option(False, flag)


@dataclass(frozen=True)
class Scenario:
    """One draw of the search. Its cuts wrap around, so they fit a stream of any size."""

    ranks: int
    workers: int
    seed: int
    noise: int
    cuts: tuple[Cut, ...]


def _ranks(name: str, value: Any) -> tuple[int, ...]:
    count = number(1, MOST_LONE_RANKS)
    return tuple(dict.fromkeys(PLAIN if str(each) == "plain" else count(name, each) for each in several(value)))


def _noise(name: str, value: Any) -> Any:
    return int(value) if isinstance(value, bool) else number(0, 1000)(name, value)


def _allow(name: str, value: Any) -> Allow:
    return Allow(**parse_all("allowance", mapping(name, value), parsers_of(Allow)))


def _fields(name: str, value: Any) -> tuple[str, ...]:
    return tuple(instance(str, "the name of a field, or a list of them")(name, each) for each in several(value))


def _cuts(name: str, value: Any) -> tuple[Cut, ...]:
    pairs = [several(pair) for pair in several(value)]
    if any(len(pair) != 2 for pair in pairs):
        raise UsageError(f"cuts takes a list of (epoch, step) pairs, not {value!r}")
    return tuple(sorted(Cut(*(number(0, MOST_STEPS)(name, each) for each in pair)) for pair in pairs))


@dataclass(frozen=True, kw_only=True)
class RankOptions:
    """The options that reach the ranks. A field here is parsed, sent and pinned with no other declaration."""

    epochs: int = option(3, number(1, 10_000))
    seed: int = option(0, number(0, 2**63 - 1))
    steps: int | None = option(None, optional(number(1, MOST_STEPS)))
    ids: Callable[[Any], Any] | None = option(
        None, optional(instance(Callable, "a function from a batch to its sample ids"))
    )
    ignore: tuple[str, ...] = option((), _fields)
    set_epoch: bool = option(True, flag)
    restore_rng: bool = option(False, flag)
    noise: int | Callable[..., object] = option(1, function_or(_noise))
    collectives: bool = option(True, flag)
    gpu: bool = option(False, flag)

    def for_ranks(self, *, functions: bool) -> dict[str, Any]:
        """Plain values travel in a plan. Functions travel with the factory, since they need the user's modules."""
        values = {each.name: getattr(self, each.name) for each in fields(RankOptions)}
        return {name: value for name, value in values.items() if callable(value) == functions}


@dataclass(frozen=True, kw_only=True)
class Options(RankOptions):
    """Options that only one check reads are declared in that check."""

    reseed: bool = option(True, flag)
    allow: Allow = option(Allow(), _allow)
    replicas: int | Callable[[int], Hashable] = option(1, function_or(number(1, MOST_LONE_RANKS)))

    ranks: tuple[int, ...] = option((1, 2), _ranks, pinned=False)
    workers: tuple[int, ...] = option((0,), numbers(0, MOST_WORKERS), pinned=False)
    checks: tuple[str, ...] = option((DEFAULT,), names, pinned=False)
    skip: tuple[str, ...] = option((), names, pinned=False)
    known: Mapping[str, str] = option({}, instance(Mapping, "a dict of {check: reason}"), pinned=False)
    cuts: tuple[Cut, ...] = option((), _cuts, pinned=False)
    arguments: Mapping[str, Any] = option({}, mapping, pinned=False)
    search: int = option(0, number(0, 1_000_000), pinned=False)
    strategies: Mapping[str, Any] = option({}, mapping, pinned=False)
    scenario: Scenario | None = option(
        None, optional(instance(Scenario, "a value drawn from dataorder.scenarios()")), pinned=False
    )

    follows_restarts_briefly: bool = False  # as the default checks do those of a script
    of_checks: Mapping[str, Any] = field(default_factory=dict)
    given: Mapping[str, Any] = field(default_factory=dict)  # as the user wrote them

    @property
    def wanted(self) -> frozenset[str]:
        return frozenset(self.checks).difference(self.skip, GROUPS)

    @property
    def excused(self) -> frozenset[str]:
        """Checks that the user has given up on, one way or the other."""
        return frozenset({*self.skip, *(key.partition(":")[0] for key in self.known)})

    @property
    def accounted_for(self) -> frozenset[str]:
        """Checks whose failures no other has to report."""
        return self.wanted | self.excused

    def cells(self) -> list[Cell]:
        if not self.ranks or not self.workers:
            raise UsageError(
                "the matrix is empty, so nothing would be checked: list at least one rank and worker count"
            )
        return [Cell(ranks or 1, workers, self, ranks == PLAIN) for ranks in self.ranks for workers in self.workers]

    def groups(self, ranks: int) -> list[list[int]]:
        """The ranks that must see the same stream as each other."""
        groups: dict[Hashable, list[int]] = {}
        for rank in range(ranks):
            key = self.replicas(rank) if callable(self.replicas) else rank // self.replicas
            groups.setdefault(key, []).append(rank)
        return list(groups.values())

    def validate_ranks(self, ranks: int) -> None:
        if isinstance(self.replicas, int) and ranks % self.replicas:
            raise UsageError(f"replicas={self.replicas} does not divide ranks={ranks}: set ranks= to its multiples")
        if self.collectives and ranks > MOST_RANKS:
            raise UsageError(
                f"ranks={ranks} is past the limit of {MOST_RANKS} ranks in a real group; "
                f"collectives=False runs up to {MOST_LONE_RANKS:,} ranks that do not communicate"
            )


@dataclass(frozen=True)
class Cell:
    ranks: int
    workers: int
    options: Options
    plain: bool = False

    @property
    def id(self) -> str:
        return f"ranks{self.ranks}-workers{self.workers}" + "-plain" * self.plain + "-pinned" * bool(self.options.cuts)

    @property
    def layout(self) -> dict[str, int | str]:
        """The keywords that select this cell alone."""
        return {"ranks": "plain" if self.plain else self.ranks, "workers": self.workers}

    @property
    def groups(self) -> list[list[int]]:
        return self.options.groups(self.ranks)
