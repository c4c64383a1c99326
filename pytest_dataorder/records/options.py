"""What a test asks for. docs/reference.md describes each option.

engine/parsing.py builds `Options` from the user's keywords. Each combination of a rank count and a worker count is a
`Cell`, which is checked separately.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Final, Literal

from ..errors import UsageError
from .history import Cut
from .parsers import (
    Cli,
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

# Names for groups of checks. Such a name stays in `Options.checks` beside the checks that it expands to, because it
# stands for other checks if the job turns out to be a script.
DEFAULT = "default"
ALL = "all"
GROUPS = DEFAULT, ALL
PLAIN = 0  # in `Options.ranks`, this stands for "plain": one process that no launcher started
GpuChoice = bool | Literal["real"]  # no GPU, a simulated one, or those of this machine
REAL: Final = "real"
MOST_CELLS = 256
MOST_RANKS = 256  # in a real process group
MOST_LONE_RANKS = 16_384  # with collectives=False, where ranks do not communicate
MOST_WORKERS = 64
MOST_STEPS = 10_000_000


@dataclass(frozen=True)
class Allow:
    """The differences that the user accepts, for a loader that is inexact by design."""

    lost: int = option(0, number(0, 2**63))  # how many samples a resume may skip, summed over all ranks
    repeated: int = option(0, number(0, 2**63))  # how many samples a resume may repeat, summed over all ranks
    order: bool = option(False, flag)  # the samples may come in another order
    values: bool = option(False, flag)  # the same samples may have other values


@dataclass(frozen=True)
class Scenario:
    """One random example that the search tries. Its cuts wrap around, so they fit a run of any length."""

    ranks: int
    workers: int
    seed: int
    noise: int
    cuts: tuple[Cut, ...]


def _ranks(name: str, value: Any) -> tuple[int, ...]:
    parse_count = number(1, MOST_LONE_RANKS)
    counts = [PLAIN if str(count) == "plain" else parse_count(name, count) for count in several(value)]
    return tuple(dict.fromkeys(counts))


def _noise(name: str, value: Any) -> Any:
    return int(value) if isinstance(value, bool) else number(0, 1000)(name, value)


def _gpu(name: str, value: Any) -> Any:
    if not isinstance(value, bool) and value != REAL:
        raise UsageError(f'{name} takes True, False or "{REAL}", not {value!r}')
    return value


def _allow(name: str, value: Any) -> Allow:
    return Allow(**parse_all("allowance", mapping(name, value), parsers_of(Allow)))


def _fields(name: str, value: Any) -> tuple[str, ...]:
    parse_field = instance(str, "the name of a field, or a list of them")
    return tuple(parse_field(name, field_name) for field_name in several(value))


def _cuts(name: str, value: Any) -> tuple[Cut, ...]:
    pairs = [several(pair) for pair in several(value)]
    if any(len(pair) != 2 for pair in pairs):
        raise UsageError(f"cuts takes a list of (epoch, step) pairs, not {value!r}")
    parse_number = number(0, MOST_STEPS)
    cuts = [Cut(parse_number(name, epoch), parse_number(name, step)) for epoch, step in pairs]
    return tuple(sorted(cuts))


@dataclass(frozen=True, kw_only=True)
class RankOptions:
    """The options that the ranks read.

    Declaring a field here is enough for it to be parsed, sent to the ranks and repeated in a search's pin.
    """

    epochs: int = option(3, number(1, 10_000), cli=Cli("N", "the value of {epochs} (default: 3)"))
    seed: int = option(0, number(0, 2**63 - 1), cli=Cli("N", "the value of {seed} (default: 0)"))
    # Run this many batches in all, instead of epochs.
    steps: int | None = option(
        None,
        optional(number(1, MOST_STEPS)),
        cli=Cli("N", "the value of {steps}; a command without that is ended after so many batches"),
    )
    ids: Callable[[Any], Any] | None = option(
        None,
        optional(instance(Callable, "a function from a batch to its sample ids")),
        cli=Cli("MODULE:FUNCTION", "gives the sample ids for a dict of the model's arguments"),
    )
    ignore: tuple[str, ...] = option(
        (), _fields, cli=Cli("FIELD,...", "arguments of the model to leave out of every comparison")
    )
    set_epoch: bool = option(True, flag)  # the standard loop calls set_epoch
    restore_rng: bool = option(False, flag)  # the standard loop restores the global RNGs from the checkpoint
    # We take extra random numbers from the global RNGs, as dropout would. This is a multiple of the usual amount, or a
    # function to call after each batch as well.
    noise: int | Callable[..., object] = option(
        1,
        function_or(_noise),
        cli=Cli("false|N", "how many extra random numbers each step takes, as a multiple (default: 1)"),
    )
    collectives: bool = option(True, flag)  # False runs the ranks in waves, so they cannot communicate
    gpu: GpuChoice = option(False, _gpu, cli=Cli(None, "run on a simulated GPU (default: if it needs one)"))

    def for_ranks(self, *, functions: bool) -> dict[str, Any]:
        """Returns either the options whose values are functions, or all the others.

        Plain values travel to the ranks in a plan. Functions travel with the factory, since they need the user's
        modules.
        """
        values = {declared.name: getattr(self, declared.name) for declared in fields(RankOptions)}
        return {name: value for name, value in values.items() if callable(value) == functions}


@dataclass(frozen=True, kw_only=True)
class Options(RankOptions):
    """All options of a test, except that an option which only one check reads is declared in that check."""

    reseed: bool = option(True, flag, cli=Cli("true|false", "false gives each restart another {seed}"))
    allow: Allow = option(Allow(), _allow, cli=Cli("values,order,lost=N,repeated=N", "what may differ after a restart"))
    # This many consecutive ranks must see the same batches. It may also be a function from a rank to its group.
    replicas: int | Callable[[int], Hashable] = option(
        1, function_or(number(1, MOST_LONE_RANKS)), cli=Cli("N", "this many consecutive ranks must see one stream")
    )

    ranks: tuple[int, ...] = option(
        (1, 2),
        _ranks,
        pinned=False,
        cli=Cli("N,...", "numbers of ranks (default: as the command says, or 1)"),
    )
    workers: tuple[int, ...] = option(
        (0,), numbers(0, MOST_WORKERS), pinned=False, cli=Cli("N,...", "values of {workers} (default: 0)")
    )
    checks: tuple[str, ...] = option(
        (DEFAULT,),
        names,
        pinned=False,
        cli=Cli(
            "NAME,...",
            "`default` is sweep, twice, repeat, partition, variety and a part of state. "
            "`all` adds the rest of state, torn, preempt and progress. There are also elastic and lock",
        ),
    )
    skip: tuple[str, ...] = option((), names, pinned=False, cli=Cli("NAME,...", "checks to leave out"))
    known: Mapping[str, str] = option(
        {},
        instance(Mapping, "a dict of {check: reason}"),
        pinned=False,
        cli=Cli("CHECK[:SYMPTOM]=REASON", "a failure that is expected"),
    )
    cuts: tuple[Cut, ...] = option((), _cuts, pinned=False)  # the steps at which to save, as a search's pin gives them
    arguments: Mapping[str, Any] = option({}, mapping, pinned=False)  # keyword arguments for the user's factory
    search: int = option(0, number(0, 1_000_000), pinned=False)  # how many random scenarios to try
    strategies: Mapping[str, Any] = option({}, mapping, pinned=False)
    scenario: Scenario | None = option(
        None, optional(instance(Scenario, "a value drawn from dataorder.scenarios()")), pinned=False
    )

    # Most restarts of a script are ended after a few batches. The default checks work this way.
    follows_restarts_briefly: bool = False
    unasked: frozenset[str] = (
        frozenset()
    )  # a script's default checks that the user did not name, in `checks` or `known`
    of_checks: Mapping[str, Any] = field(default_factory=dict)  # the values of the options that checks declare
    given: Mapping[str, Any] = field(default_factory=dict)  # the options as the user wrote them

    @property
    def wanted(self) -> frozenset[str]:
        """The names of the checks to run."""
        return frozenset(self.checks).difference(self.skip, GROUPS)

    @property
    def excused(self) -> frozenset[str]:
        """The checks that the user has skipped, or listed as known failures."""
        return frozenset({*self.skip, *(key.partition(":")[0] for key in self.known)})

    @property
    def accounted_for(self) -> frozenset[str]:
        """The checks that are run or excused, so that no other check has to report their failures."""
        return self.wanted | self.excused

    def cells(self) -> list[Cell]:
        if not self.ranks or not self.workers:
            raise UsageError(
                "the matrix is empty, so nothing would be checked: list at least one rank and worker count"
            )
        cells = []
        for ranks in self.ranks:
            for workers in self.workers:
                cells.append(Cell(ranks or 1, workers, self, plain=ranks == PLAIN))
        return cells

    def groups(self, ranks: int) -> list[list[int]]:
        """Splits the ranks into groups of replicas. The ranks of one group must see the same batches."""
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
    """One combination of a rank count and a worker count, with the test's options."""

    ranks: int
    workers: int
    options: Options
    plain: bool = False  # the job runs as one process, without a process group or a launcher's variables

    @property
    def id(self) -> str:
        name = f"ranks{self.ranks}-workers{self.workers}"
        if self.plain:
            name += "-plain"
        if self.options.cuts:
            name += "-pinned"
        return name

    @property
    def layout(self) -> dict[str, int | str]:
        """The keywords that select this cell alone."""
        return {"ranks": "plain" if self.plain else self.ranks, "workers": self.workers}

    @property
    def groups(self) -> list[list[int]]:
        return self.options.groups(self.ranks)
