"""The runs of one cell: which there are, and how one follows from another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..checks import cuts, resume, sanity
from ..errors import Skip
from ..history import Cut, History
from ..options import POINTS, RESUMING_CHECKS, Cell
from ..plan import Origin, Plan, Probe
from ..report import Result, inconclusive
from .runner import Runner

_REPLANS = 2
_OTHER_SEED = 7919
UNINTERRUPTED = "in an uninterrupted run"


@dataclass(frozen=True)
class Reference:
    plan: Plan
    history: History
    points: dict[str, int | Result]


@dataclass(frozen=True)
class Leg:
    """A judged run, from which the job may be resumed."""

    plan: Plan
    expected: History  # what a resume from it has to continue
    result: Result
    unsaveable: Result | None = None


class Trial:
    def __init__(self, cell: Cell, runner: Runner, probe: Probe | None = None, scout: History | None = None) -> None:
        """An experiment passes a `probe`, and a `scout` if it can do with another run's offers."""
        self.cell, self.options, self.runner = cell, cell.options, runner
        self.is_experiment = probe is not None
        self.last_resumed: Plan | None = None
        self._probe, self._scout = probe or Probe(), scout

    def fresh(self, name: str, **changes: Any) -> Plan:
        options = self.options
        plan = Plan(
            name=name,
            ranks=self.cell.ranks,
            workers=self.cell.workers,
            seed=options.seed,
            epochs=options.epochs,
            steps=options.steps,
            noise=1 if callable(options.noise) else options.noise,
            set_epoch=options.set_epoch,
            restore_rng=False,
            collectives=options.collectives,
            probe=replace(self._probe, other_reentry=False),
        )
        return replace(plan, **changes)

    def saving(self, offers: Iterable[int]) -> Plan:
        return self.fresh("reference", saves=frozenset(offers))

    @property
    def plain(self) -> Plan:
        """The run that never saves. It goes first, and shows where the offers are."""
        return self.fresh(
            "repeat", other_hash_seed=True, sketch=self.options.ids is None and "variety" in self.options.wanted
        )

    @property
    def scout(self) -> History:
        return self._scout or self.runner.run(self.plain)

    @cached_property
    def obstacle(self) -> Result | None:
        """What keeps every check from being judged."""
        if (fault := self.scout.fault) and fault.kind == "skip" and not self.is_experiment:
            raise Skip(fault.headline)
        return self._unfit(self.scout)

    @cached_property
    def reference(self) -> Reference | Result:
        points, unsaveable, replans = self._points(self.scout), dict[int, Result](), 0
        while True:
            plan = self.saving(offer for offer in points.values() if isinstance(offer, int) and offer not in unsaveable)
            history = self.runner.run(plan)
            if (fault := history.fault) and fault.offer is not None and fault.kind == "unsaveable":
                # Only the checks that need this checkpoint fail for it.
                cut = cuts.cut_of(self.scout.streams[0], min(fault.offer, len(self.scout.streams[0].offers)))
                unsaveable[fault.offer] = replace(sanity.of_fault(fault, history, str(cut)), cut=cut)
                continue
            if unfit := self._unfit(history):
                return unfit
            actual = self._points(history)
            if actual == points or replans == _REPLANS:
                break
            points, replans = actual, replans + 1  # epochs of varying length moved the offers
        for name, offer in points.items():
            if isinstance(offer, int):
                points[name] = unsaveable.get(offer) or (
                    offer if actual.get(name) == offer else _moved(history, name, offer)
                )
        return Reference(plan, history, points)

    def start(self, plan: Plan) -> Leg:
        """An uninterrupted run, as the first leg of a job."""
        history = self.runner.run(plan)
        return Leg(
            plan, history, sanity.of_fault(history.fault, history, UNINTERRUPTED) if history.fault else Result("passed")
        )

    def resuming(self, origin: Plan, offer: int, saves: Iterable[int] = ()) -> Plan | Result:
        streams = self.runner.run(origin).streams
        if absent := [rank for rank, stream in enumerate(streams) if offer not in stream.facts.saved]:
            return inconclusive(
                f"rank {absent[0]} never reached the offer at which a checkpoint was due",
                "every rank has to call job.checkpoint at the same points of its loop",
                rank=absent[0],
            )
        before = origin.origin.positions if origin.origin else [0] * origin.ranks
        positions = tuple(earlier + stream.position_of(offer) for earlier, stream in zip(before, streams, strict=True))
        return self.fresh(
            f"{origin.name}, then offer {offer}" if origin.origin else f"resumed from offer {offer}",
            seed=self.options.seed + (0 if self.options.reseed else _OTHER_SEED * (origin.resumes + 1)),
            restore_rng=self.options.restore_rng,
            other_hash_seed=True,
            saves=frozenset(saves),
            origin=Origin(origin, offer, positions),
            most_batches=origin.most_batches or 3 * max(map(len, streams)) + 100,
            probe=self._probe,
        )

    def resume(self, leg: Leg, offer: int, cut: Cut, saves: Iterable[int] = ()) -> Leg:
        plan = leg.unsaveable or self.resuming(leg.plan, offer, saves)
        if isinstance(plan, Result):
            return replace(leg, result=plan)
        assert plan.origin is not None
        positions = plan.origin.positions
        if positions[0] >= len(leg.expected.streams[0]):
            return replace(
                leg, result=inconclusive(f"no batch follows the cut {cut}: use more samples or epochs", cut=cut)
            )
        when = f"after resuming {'again ' * (plan.resumes > 1)}{cut}"
        history, unsaveable = self.runner.run(plan), None
        if history.fault and history.fault.kind == "unsaveable":  # that is the next resume's failure, not this one's
            unsaveable = sanity.of_fault(history.fault, history, when, positions[0], leg.expected.streams[0])
            history = self.runner.run(plan := replace(plan, saves=frozenset()))
        self.last_resumed = plan
        result = resume.continues(leg.expected, positions, history, self.options.allow, when)
        if result.symptom == "reshuffled" and (beyond := self._one_epoch_further(plan, leg.expected)):
            result = resume.continues(leg.expected, positions, history, self.options.allow, when, beyond)
        expected = resume.spliced(leg.expected, positions, history) if result.ok and plan.saves else leg.expected
        return Leg(plan, expected, replace(result, cut=cut), unsaveable)

    def _one_epoch_further(self, plan: Plan, expected: History) -> History | None:
        if self.is_experiment or len(expected.streams[0].epochs) < 2:
            return None
        longer = self.runner.run(replace(plan.first, epochs=plan.epochs + 1))
        pairs = zip(longer.streams, expected.streams, strict=True)
        return longer if not longer.fault and all(list(a.keys[: len(b)]) == list(b.keys) for a, b in pairs) else None

    def _points(self, history: History) -> dict[str, int | Result]:
        stream, wanted = history.streams[0], self.options.wanted
        if self.options.cuts and not {*POINTS, "twice", "elastic"} & {*wanted}:
            offer = cuts.offer_at(stream, self.options.cuts[0])
            return {} if offer is None else {"chain": offer}
        # The same offers whichever checks are selected, so that one check alone replays its failure.
        needed = {"twice": ["mid-epoch-0"], "elastic": POINTS[:2]}
        unused = set(self.options.skip) - {point for name in wanted for point in needed.get(name, ())}
        return {name: offer for name, offer in cuts.choose_points(stream).items() if name not in unused}

    def _unfit(self, history: History) -> Result | None:
        if history.fault:
            return sanity.of_fault(history.fault, history, UNINTERRUPTED)
        needs_offers = not RESUMING_CHECKS.isdisjoint(self.options.wanted)
        return sanity.nothing_to_check(
            history, workers=self.cell.workers, epochs=self.options.epochs, needs_offers=needs_offers
        )


def _moved(history: History, name: str, offer: int) -> int | Result:
    """An offer that is no longer the best for its point will do if it is still the same kind of cut."""
    stream = history.streams[0]
    if offer <= len(stream.offers) and cuts.point_of(stream, cuts.cut_of(stream, offer)) == name:
        return offer
    return inconclusive(
        "the number of batches changes from run to run, so this point cannot be aimed at: seed the loader"
    )
