"""A cell under test, and the two uninterrupted runs that all its checks share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..compare import cuts, replicas, sanity
from ..compare.checkpoint import RunChain
from ..compare.cuts import evenly
from ..compare.scripts import epochs, first_try
from ..compare.scripts.files import Files
from ..compare.sharing import Groups
from ..records.history import History, Stream
from ..records.options import Cell, Options
from ..records.plan import Plan, Probe
from ..records.results import Result, inconclusive
from ..records.settings import Settings
from ..records.training import Counting
from ..subject.packed import Subject
from .points import Point, point_of
from .runs import Blocked, Runs
from .thresholds import DISCOVERY_SECONDS, FEWEST_COPIES, MOST_COPIED_BYTES, MOST_COPIES, REPLANS

UNINTERRUPTED = "in an uninterrupted run"


@dataclass(frozen=True)
class Needs:
    """What checks ask of the shared runs."""

    offers: bool = False  # the job has to offer checkpoints
    points: frozenset[Point] = frozenset()  # the reference has to save at these
    restarts: bool = False  # they are made only of a script, so no other job has to offer any
    draws: bool = False  # the scout has to watch the dataset's generators
    copies: int = 0  # of a script's folder at most; `offers` asks for the usual number
    only: frozenset[int] = frozenset()  # for an experiment, just these

    def __or__(self, other: Needs) -> Needs:
        offers, restarts, draws = self.offers | other.offers, self.restarts | other.restarts, self.draws | other.draws
        copies, only = max(self.copies, other.copies), self.only | other.only
        return Needs(offers, self.points | other.points, restarts, draws, copies, only)


@dataclass(frozen=True)
class Reference:
    """The uninterrupted run that saves."""

    plan: Plan
    history: History
    unsaveable: Mapping[int, Result] = field(default_factory=dict)  # by offer
    aimed: Mapping[Point, int] = field(default_factory=dict)

    def offer_for(self, point: Point) -> int:
        stream = self.history.streams[0]
        offer = self.aimed.get(point) or point.offer_in(stream)
        if offer in self.unsaveable:
            raise Blocked(self.unsaveable[offer])
        # An offer that is no longer the best for its point will do if it is still the same kind of cut.
        fits = offer <= len(stream.offers) and point_of(stream, cuts.cut_of(stream, offer)) is point
        if point in self.aimed and (fits or offer == _offers([point], stream).get(point)):
            return offer
        reason = "the number of batches changes from run to run, so this point cannot be aimed at: seed the loader"
        raise Blocked(inconclusive(reason))


@dataclass(frozen=True)
class Trial:
    subject: Subject
    settings: Settings
    cell: Cell
    needs: Needs
    runs: Runs
    probe: Probe = field(default_factory=Probe)
    guide: History | None = None  # shows where the offers are, in place of a scout of this trial's own
    counting: Counting = field(default_factory=Counting)
    fixed_rng_lines: frozenset[str] = frozenset()
    has_fixed_augmentation: bool = False  # they are those that augment

    @property
    def options(self) -> Options:
        return self.cell.options

    def fresh(self, name: str, **changes: Any) -> Plan:
        """An uninterrupted run. What only acts on a resume is left out, so that experiments on it share this run."""
        values = {**self.options.for_ranks(functions=False), "restore_rng": False}
        probe = replace(self.probe, other_reentry=False)
        plan = Plan(name=name, ranks=self.cell.ranks, workers=self.cell.workers, probe=probe, **values)
        return replace(
            plan, plain=self.cell.plain, counting=self.counting, fixed_rng_lines=self.fixed_rng_lines, **changes
        )

    def saving(self, offers: Iterable[int]) -> Plan:
        """The state is watched even if nobody asked, for the sake of a note."""
        plan = self.fresh("reference", saves=frozenset(offers), watch_state="state" not in self.options.skip)
        return replace(
            plan, reads_saves="state" in self.options.wanted and bool(self.options.ignore)
        )  # it may name one

    def finished(self, plan: Plan, when: str = UNINTERRUPTED) -> History:
        """The history of a run that has to reach its end."""
        history = self.runs.run(plan)
        if history.fault:
            raise Blocked(replace(sanity.of_fault(history.fault, history, when), plan=plan))
        return history

    def with_gpu(self, gpu: bool) -> Trial:
        return replace(self, cell=replace(self.cell, options=replace(self.options, gpu=gpu)))

    def with_fixed_rng(self, only: Iterable[int]) -> Trial:
        """The same trial with the random draws out of the picture. Of a script's folder, just these copies are made."""
        probe, needs = Probe(fixed_rng=True, fixed_permutations=True), Needs(only=frozenset(only))
        steady = replace(self, probe=probe, guide=self.discovery_run, needs=self.needs | needs)
        with suppress(Blocked):  # whoever uses the trial will report it
            facts = steady.reference.history.streams[0].facts
            # A shuffle that is made just once, such as a split, is part of the data and no draw.
            once = frozenset(shuffle for shuffle, times in facts.shuffles.items() if times == 1)
            lines = self.fixed_rng_lines | facts.drawing_lines
            return replace(steady, probe=replace(probe, free_permutations=once), fixed_rng_lines=lines)
        return steady

    def copies_behind(self, failure: Result) -> frozenset[int]:
        """Experiments on a script copy only the checkpoint that failed."""
        origin = failure.plan and failure.plan.origin
        while origin and origin.run.origin:
            origin = origin.run.origin
        return frozenset([origin.offer] if origin and self.discovery_run.is_script else [])

    def life(self, plan: Plan | None = None) -> RunChain:
        """Of a run without interruption; by default, of the reference."""
        plan = plan or self.reference.plan
        return RunChain.uninterrupted(plan, self.finished(plan))

    @cached_property
    def discovery_plan(self) -> Plan:
        """The run that never saves. It goes first, and shows where the offers are. Users know it by its check."""
        return self.fresh("repeat", other_hash_seed=True, watch_draws=self.needs.draws, clock_ahead=DISCOVERY_SECONDS)

    @property
    def discovery_run(self) -> History:
        return self.guide or self.runs.run(self.discovery_plan)

    @cached_property
    def groups(self) -> Groups:
        """The ranks that take one share of the data between them."""
        return replicas.groups(self.discovery_run, self.options)

    @cached_property
    def obstacle(self) -> Result | None:
        """What keeps every check from being judged."""
        return self._unfit(self.discovery_run)

    @cached_property
    def reference(self) -> Reference:
        if self.obstacle:
            raise Blocked(self.obstacle)
        scouted = self.discovery_run.streams[0]
        if self.discovery_run.is_script:
            most = (self.needs.copies or MOST_COPIES) if self.needs.offers or self.needs.restarts else 0
            plan = self.saving(self.needs.only or chosen(scouted, most))
            if unfit := self._unfit(history := self.runs.run(plan)):
                raise Blocked(unfit)
            return Reference(plan, history)
        aimed, unsaveable, replans = self._aim(scouted), dict[int, Result](), 0
        while True:
            plan = self.saving({*aimed.values(), *self._first_pinned_offer(scouted)} - unsaveable.keys())
            history = self.runs.run(plan)
            if (fault := history.fault) and fault.offer is not None and fault.kind == "unsaveable":
                # Only the checks that need this checkpoint fail for it.
                cut = cuts.cut_of(scouted, min(fault.offer, len(scouted.offers)))
                unsaveable[fault.offer] = replace(sanity.of_fault(fault, history, str(cut)), cut=cut)
                continue
            if unfit := self._unfit(history):
                raise Blocked(unfit)
            actual = self._aim(history.streams[0])
            if actual == aimed or replans == REPLANS:
                return Reference(plan, history, unsaveable, aimed)
            aimed, replans = actual, replans + 1  # epochs of varying length moved the offers

    @cached_property
    def of_new_data(self) -> Trial:
        """For checks on samples. A script's runs are seen without the backward passes that take no new data."""
        return (
            replace(self, runs=_OfNewData(self.runs), guide=self.discovery_run)
            if self.discovery_run.is_script
            else self
        )

    @property
    def _only_pinned(self) -> bool:
        return bool(self.options.cuts) and not self.needs.points

    def _aim(self, stream: Stream) -> dict[Point, int]:
        """The same points whichever checks are selected, so that one check alone replays its failure."""
        if self._only_pinned:
            return {}
        offers = _offers(self.needs.points.union(p for p in Point if p.value not in self.options.skip), stream)
        if "twice" in self.options.skip or _offers([Point.MID_EPOCH_N], stream):
            offers.pop(Point.EPOCH_0_END, None)
        return offers

    def _first_pinned_offer(self, stream: Stream) -> list[int]:
        offer = cuts.offer_at(stream, self.options.cuts[0]) if self._only_pinned else None
        return [] if offer is None else [offer]

    def _unfit(self, history: History) -> Result | None:
        if history.fault:
            result = sanity.of_fault(history.fault, history, UNINTERRUPTED)
            return first_try.advised(result, history.fault) if history.is_script else result
        if history.is_script:
            return first_try.nothing_trained(history) or sanity.nothing_to_compare(history, workers=self.cell.workers)
        return sanity.nothing_to_check(
            history, workers=self.cell.workers, epochs=self.options.epochs, needs_offers=self.needs.offers
        )


@dataclass(frozen=True)
class _OfNewData:
    runs: Runs

    def run(self, plan: Plan) -> History:
        return epochs.with_new_data(self.runs.run(plan))

    def has_run(self, plan: Plan) -> bool:
        return self.runs.has_run(plan)

    def run_all(self, plans: Iterable[Plan]) -> None:
        self.runs.run_all(plans)


def _offers(points: Iterable[Point], stream: Stream) -> dict[Point, int]:
    offers = {}
    for point in points:
        with suppress(Blocked):  # the check that needs this point will say so
            offers[point] = point.offer_in(stream)
    return offers


def chosen(stream: Stream, most: int) -> list[int]:
    """Spread out, and fewer if their copies would be large."""
    files = Files(stream.facts.script.writes)
    changes = files.changes(len(stream))
    room = MOST_COPIED_BYTES + files.bytes_to_copy(changes[-1:])
    for number in range(min(most, len(changes)), 0, -1):
        positions = _spread(stream, changes, number)
        if number <= FEWEST_COPIES or files.bytes_to_copy(positions) <= room:
            return positions
    return []


def _spread(stream: Stream, changes: list[int], number: int) -> list[int]:
    """Faults gather at the ends of epochs, so up to a third go there."""
    ends = {span.stop for span in stream.epochs}
    at_ends = evenly([at for at in changes if at in ends], number // 3)
    return sorted(at_ends + evenly([at for at in changes if at not in at_ends], number - len(at_ends)))
