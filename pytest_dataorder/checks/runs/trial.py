"""A cell under test, and the two uninterrupted runs that all its checks share.

The discovery run goes first. It is never asked to save, and shows where the job could. The reference then saves at the
chosen offers, and restarts are compared with it. The engine builds a `Trial` and hands it to each check.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from ...records.files import Files
from ...records.history import History, Stream
from ...records.options import Cell, GpuChoice, Options
from ...records.plan import Plan, Probe
from ...records.results import Result, inconclusive
from ...records.settings import Settings
from ...records.training import Counting
from ...subject.packed import Subject
from ..batches import epochs, first_try, sanity, sharing
from ..batches.sharing import Groups
from ..thresholds import DISCOVERY_SECONDS, FEWEST_COPIES, MOST_COPIED_BYTES, MOST_COPIES, REPLANS
from . import cuts
from .checkpoint import RunChain
from .cuts import Point, evenly, point_of
from .requests import Blocked, Runs

T = TypeVar("T")

UNINTERRUPTED = "in an uninterrupted run"


@dataclass(frozen=True)
class Needs:
    """What a check requires of the shared runs. `|` combines the needs of several checks."""

    offers: bool = False  # the job has to offer checkpoints
    points: frozenset[Point] = frozenset()  # the reference has to save at these
    restarts: bool = False  # only a script is restarted, so no other job has to offer checkpoints
    draws: bool = False  # the discovery run has to watch the dataset's generators
    copies: int = 0  # the most copies of a script's folder to make; `offers` asks for the usual number
    only: frozenset[int] = frozenset()  # an experiment copies a script's folder at just these positions

    def __or__(self, other: Needs) -> Needs:
        return Needs(
            offers=self.offers | other.offers,
            points=self.points | other.points,
            restarts=self.restarts | other.restarts,
            draws=self.draws | other.draws,
            copies=max(self.copies, other.copies),
            only=self.only | other.only,
        )


@dataclass(frozen=True)
class Reference:
    """The uninterrupted run that saves the checkpoints, and that restarts are compared with."""

    plan: Plan
    history: History
    unsaveable: Mapping[int, Result] = field(default_factory=dict)  # the failure of each offer whose save raised
    aimed: Mapping[Point, int] = field(default_factory=dict)  # the offer that was chosen for each point

    def offer_for(self, point: Point) -> int:
        """Returns the offer at which this run saved for a point. Raises `Blocked` if there is no usable one."""
        stream = self.history.streams[0]
        offer = self.aimed.get(point) or point.offer_in(stream)
        if offer in self.unsaveable:
            raise Blocked(self.unsaveable[offer])
        # An offer that is no longer the best for its point will do if it is still the same kind of cut.
        fits = offer <= len(stream.offers) and point_of(stream, cuts.cut_of(stream, offer)) is point
        if point in self.aimed and (fits or offer == _offers([point], stream).get(point)):
            return offer
        reason = "the number of batches changes from run to run, so we cannot pick the step to save at"
        raise Blocked(inconclusive(reason, fix="seed the loader"))


@dataclass(frozen=True)
class Trial:
    """One cell under test: the job, its options, and its runs so far.

    Whatever needs a run that has not been made yet raises `RunsNeeded`. Each plan runs only once, so a copy of a trial
    reuses the runs whose plans are unchanged.
    """

    subject: Subject
    settings: Settings
    cell: Cell
    needs: Needs
    runs: Runs
    probe: Probe = field(default_factory=Probe)
    guide: History | None = None  # shows where the offers are, in place of this trial's own discovery run
    counting: Counting = field(default_factory=Counting)
    fixed_rng_lines: frozenset[str] = frozenset()
    has_fixed_augmentation: bool = False  # `fixed_rng_lines` has the lines that augment samples
    memory: dict[Hashable, Any] = field(default_factory=dict)  # shared by all copies of the trial

    @property
    def options(self) -> Options:
        return self.cell.options

    def remembered(self, key: Hashable, comparison: T) -> T:
        """Returns the first comparison that was made under this key, with all that it has worked out since."""
        first: T = self.memory.setdefault(key, comparison)
        return first

    def new_plan(self, name: str, **changes: Any) -> Plan:
        """Returns the plan of an uninterrupted run, with `changes` applied.

        Settings that act only on a resume are left out, so that experiments on those settings share this run.
        """
        values = {**self.options.for_ranks(functions=False), "restore_rng": False}
        probe = replace(self.probe, other_reentry=False)
        plan = Plan(name=name, ranks=self.cell.ranks, workers=self.cell.workers, probe=probe, **values)
        return replace(
            plan, plain=self.cell.plain, counting=self.counting, fixed_rng_lines=self.fixed_rng_lines, **changes
        )

    def plan_saving_at(self, offers: Iterable[int]) -> Plan:
        """Returns the plan of an uninterrupted run that saves at these offers.

        Training state is recorded even if the `state` check is not selected, so that a mismatch can be a warning.
        """
        plan = self.new_plan("reference", saves=frozenset(offers), watch_state="state" not in self.options.skip)
        # `ignore=` may name something that is only in a saved file.
        reads_saves = "state" in self.options.wanted and bool(self.options.ignore)
        wanted = self.options.wanted
        return replace(
            plan, reads_saves=reads_saves, gathers_shards="elastic" in wanted, may_get_a_signal="preempt" in wanted
        )

    def finished(self, plan: Plan, when: str = UNINTERRUPTED) -> History:
        """Returns a plan's history. Raises `Blocked` if the run does not reach its end."""
        history = self.runs.history_of(plan)
        if history.fault:
            raise Blocked(replace(sanity.of_run_error(history.fault, history, when), plan=plan))
        return history

    def with_gpu(self, gpu: GpuChoice) -> Trial:
        return replace(self, cell=replace(self.cell, options=replace(self.options, gpu=gpu)))

    def with_fixed_rng(self, only: Iterable[int]) -> Trial:
        """Returns the same trial with a fixed RNG and fixed shuffles. It takes an uninterrupted run to find them.

        A script's folder is copied at only the positions in `only`.
        """
        probe = Probe(fixed_rng=True, fixed_permutations=True)
        needs = Needs(only=frozenset(only))
        fixed = replace(self, probe=probe, guide=self.discovery_run, needs=self.needs | needs)
        with suppress(Blocked):  # whoever uses the trial will report it
            facts = fixed.reference.history.streams[0].facts
            # A shuffle that is made just once, such as a split, is part of the data, so it is left alone.
            made_once = frozenset(shuffle for shuffle, times in facts.shuffles.items() if times == 1)
            lines = self.fixed_rng_lines | facts.drawing_lines
            return replace(fixed, probe=replace(probe, free_permutations=made_once), fixed_rng_lines=lines)
        return fixed

    def copies_behind(self, failure: Result) -> frozenset[int]:
        """Returns the position of the copy of a script's folder that a failure goes back to, if there is one.

        Experiments on a script make only that copy.
        """
        origin = failure.plan and failure.plan.origin
        while origin and origin.run.origin:
            origin = origin.run.origin
        return frozenset([origin.offer] if origin and self.discovery_run.is_script else [])

    def run_chain(self, plan: Plan | None = None) -> RunChain:
        """Returns an uninterrupted run, by default the reference, as a chain of one run."""
        plan = plan or self.reference.plan
        return RunChain.uninterrupted(plan, self.finished(plan))

    @cached_property
    def discovery_plan(self) -> Plan:
        """The plan of the run that never saves.

        It is named "repeat" because users know the run by that check.
        """
        return self.new_plan(
            "repeat", other_hash_seed=True, watch_dataset_rngs=self.needs.draws, clock_ahead=DISCOVERY_SECONDS
        )

    @property
    def discovery_run(self) -> History:
        """The history that shows where the offers are."""
        return self.guide or self.runs.history_of(self.discovery_plan)

    @cached_property
    def groups(self) -> Groups:
        """The groups of ranks that each take one share of the data."""
        return sharing.replica_groups(self.discovery_run, self.options)

    @cached_property
    def obstacle(self) -> Result | None:
        """The result that keeps every check from being judged, or None."""
        return self._unfit(self.discovery_run)

    @cached_property
    def reference(self) -> Reference:
        """The uninterrupted run that saves. Raises `Blocked` if the job cannot be checked."""
        if self.obstacle:
            raise Blocked(self.obstacle)
        discovered = self.discovery_run.streams[0]
        if self.discovery_run.is_script:
            return self._reference_of_a_script(discovered)
        return self._reference_at_offers(discovered)

    def _reference_of_a_script(self, discovered: Stream) -> Reference:
        """A script's folder is copied at some of the positions where the discovery run changed it."""
        most_copies = 0
        if self.needs.offers or self.needs.restarts:
            most_copies = self.needs.copies or MOST_COPIES
        plan = self.plan_saving_at(self.needs.only or _positions_to_copy(discovered, most_copies))
        history = self.runs.history_of(plan)
        if unfit := self._unfit(history):
            raise Blocked(unfit)
        return Reference(plan, history)

    def _reference_at_offers(self, discovered: Stream) -> Reference:
        """For a job that saves where it is asked to. It has to run again if a save fails or the offers have moved."""
        aimed = self._aim(discovered)
        unsaveable: dict[int, Result] = {}
        replans = 0
        while True:
            plan = self.plan_saving_at({*aimed.values(), *self._first_pinned_offer(discovered)} - unsaveable.keys())
            history = self.runs.history_of(plan)
            fault = history.fault
            if fault and fault.offer is not None and fault.kind == "unsaveable":
                # Only the checks that need this checkpoint fail for it.
                cut = cuts.cut_of(discovered, min(fault.offer, len(discovered.offers)))
                unsaveable[fault.offer] = replace(sanity.of_run_error(fault, history, str(cut)), cut=cut)
                continue
            if unfit := self._unfit(history):
                raise Blocked(unfit)
            actual = self._aim(history.streams[0])
            if actual == aimed or replans == REPLANS:
                return Reference(plan, history, unsaveable, aimed)
            # Epochs of varying length have moved the offers.
            aimed = actual
            replans += 1

    @cached_property
    def of_new_data(self) -> Trial:
        """The trial for checks on samples: a script's histories lack the backward passes that take no new data."""
        if self.discovery_run.is_script:
            return replace(self, runs=_OfNewData(self.runs), guide=self.discovery_run)
        return self

    @property
    def _only_pinned(self) -> bool:
        """True if the user gave `cuts=`, and no selected check needs one of the default points."""
        return bool(self.options.cuts) and not self.needs.points

    def _aim(self, stream: Stream) -> dict[Point, int]:
        """Returns the offer at which the reference should save for each point.

        The points are the same whichever checks are selected, so that one check alone replays its failure.
        """
        if self._only_pinned:
            return {}
        not_skipped = (point for point in Point if point.value not in self.options.skip)
        offers = _offers(self.needs.points.union(not_skipped), stream)
        if "twice" in self.options.skip or _offers([Point.MID_EPOCH_N], stream):
            offers.pop(Point.EPOCH_0_END, None)
        return offers

    def _first_pinned_offer(self, stream: Stream) -> list[int]:
        """Returns the offer for the first of `cuts=` in a list, which is empty unless only those cuts are saved."""
        offer = cuts.offer_at(stream, self.options.cuts[0]) if self._only_pinned else None
        return [] if offer is None else [offer]

    def _unfit(self, history: History) -> Result | None:
        """Returns why an uninterrupted run cannot serve the checks, or None if it can."""
        need = history.gpu_need
        if need and need.is_essential and not self.counting.as_locked:  # a lock holds the device that it was made on
            return inconclusive(
                f"the job is configured for {need.feature}, which its library leaves out on CPUs",
                fix="remove gpu=False, and it gets a simulated GPU",
            )
        if history.fault:
            result = sanity.of_run_error(history.fault, history, UNINTERRUPTED)
            return first_try.advised(result, history.fault) if history.is_script else result
        if history.is_script:
            return first_try.nothing_trained(history) or sanity.nothing_to_compare(history, workers=self.cell.workers)
        return sanity.nothing_to_check(
            history, workers=self.cell.workers, epochs=self.options.epochs, needs_offers=self.needs.offers
        )


@dataclass(frozen=True)
class _OfNewData:
    """A wrapper of `Runs` whose histories lack the backward passes that take no new data."""

    runs: Runs

    def history_of(self, plan: Plan) -> History:
        return epochs.with_new_data(self.runs.history_of(plan))

    def ask_for(self, plans: Iterable[Plan], *, side_by_side: bool = True) -> None:
        self.runs.ask_for(plans, side_by_side=side_by_side)


def _offers(points: Iterable[Point], stream: Stream) -> dict[Point, int]:
    """Returns the best offer for each of the points that has one."""
    offers = {}
    for point in points:
        with suppress(Blocked):  # the check that needs this point will say so
            offers[point] = point.offer_in(stream)
    return offers


def _positions_to_copy(stream: Stream, most_copies: int) -> list[int]:
    """Returns the positions at which to copy a script's folder, out of those at which it changed.

    They are spread over the run, and there are fewer if the copies would take too much disk space.
    """
    files = Files(stream.facts.script.writes)
    changes = files.changes(len(stream))
    byte_budget = MOST_COPIED_BYTES + files.bytes_to_copy(changes[-1:])
    for copy_count in range(min(most_copies, len(changes)), 0, -1):
        positions = _spread_favouring_epoch_ends(stream, changes, copy_count)
        if copy_count <= FEWEST_COPIES or files.bytes_to_copy(positions) <= byte_budget:
            return positions
    return []


def _spread_favouring_epoch_ends(stream: Stream, changes: list[int], count: int) -> list[int]:
    """Picks `count` of the positions in `changes`. Bugs gather at the ends of epochs, so a third are kept for those."""
    epoch_ends = {span.stop for span in stream.epochs}
    at_ends = evenly([position for position in changes if position in epoch_ends], count // 3)
    remaining = [position for position in changes if position not in at_ends]
    return sorted(at_ends + evenly(remaining, count - len(at_ends)))
