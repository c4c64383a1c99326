"""The source of checkpoints for a job that saves wherever it is asked to: a loader, a trainer or the user's own loop.

Such a job makes an offer at each point where it could save, and a plan lists the offers to take up.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ...records.history import Cut
from ...records.plan import Interruption, Plan
from ...records.results import Result, all_rereads, inconclusive, passed, total_evidence, worst
from ...records.warnings import SavingMayDisturb
from ...records.words import count, listed
from ..batches import resume
from ..thresholds import MOST_CUTS
from . import cuts
from .checkpoint import RunChain
from .cuts import POINTS, Point, offer_in_a_later_epoch
from .requests import Blocked, is_stuck
from .restart import Restart
from .source import Choice, Source, Survey, restarts_of


class Offers(Source):
    """Resumes a job from its offers. `Source` documents the methods that it overrides."""

    restarts = "resumes"

    def at(self, point: Point) -> Restart:
        """Returns the restart from the reference's checkpoint at a point. Raises `Blocked` if there is none."""
        reference = self.trial.reference
        offer = reference.offer_for(point)
        stream = reference.history.streams[0]
        saves = []
        # The runs that `twice` resumes from save whether or not that is selected, so that any one check replays.
        if "twice" not in self.trial.options.skip and point not in (Point.LAST_BATCH, Point.EPOCH_END):
            if point is Point.MID_EPOCH_0:
                saves = [1]
            elif later := offer_in_a_later_epoch(stream, offer):
                saves = [cuts.renumbered(stream, later, offer)]
        return self._restart(self.trial.run_chain(), offer, cuts.cut_of(stream, offer), saves)

    def choice(self, point: Point) -> Choice:
        """Like `at`, but it returns the reason for a missing checkpoint instead of raising it."""
        is_offered = point in self.trial.reference.aimed
        try:
            return Choice(point.value, self.at(point), is_offered)
        except Blocked as blocked:
            return Choice(point.value, blocked.result, is_offered)

    def usual(self) -> list[Choice]:
        choices = [self.choice(point) for point in POINTS]
        self.trial.runs.ask_for(restart.plan for restart in restarts_of(choices))
        return choices

    def mid_epoch(self) -> Iterable[Restart]:
        return map(self.at, (Point.MID_EPOCH_0, Point.MID_EPOCH_N))

    def saving_again(self) -> list[Choice]:
        reference = self.trial.reference
        later = Point.MID_EPOCH_N if Point.MID_EPOCH_N in reference.aimed else Point.EPOCH_0_END
        points = [Point.MID_EPOCH_0, later] if len(reference.history.streams[0].epochs) >= 3 else [Point.MID_EPOCH_0]
        return [self.choice(point) for point in points]

    def after(self, first: Restart) -> Iterator[Restart]:
        life = first.continued()
        offer = min(first.saves, default=0)
        stream = life.history.streams[0]
        end = len(life.expected.streams[0])
        position = life.starts[0] + stream.position_of(offer) if 0 < offer <= len(stream.offers) else None
        saves_soon = first.checkpoint.offer == self.trial.reference.aimed.get(Point.MID_EPOCH_0)
        if not saves_soon and (position is None or position >= end):
            raise Blocked(inconclusive("the resumed run cannot save again before its last batch"))
        if position is None:
            reason = "the resumed run cannot save after any of its batches"
            raise Blocked(inconclusive(reason, fix="call job.checkpoint in a resumed run too"))
        yield self._restart(life, offer)

    def every(self, most: int | None) -> Survey:
        stream = self.trial.reference.history.streams[0]
        offers = cuts.every_offer(stream)
        sampled = cuts.boundaries_first(stream, offers, most or MOST_CUTS)
        chosen = {offer: cuts.cut_of(stream, offer) for offer in sampled}
        if not chosen:
            raise Blocked(inconclusive("the job cannot save before its last batch", fix="call job.checkpoint earlier"))
        scope = count(len(chosen), "checkpoint")
        if len(chosen) < len(offers):
            scope += f" (sampled from {len(offers):,}, since max_cuts={len(chosen)})"
        shared = self._from_one_reference(chosen)
        self._ask_for_single_saves(chosen, shared)
        judged = []
        failures = []
        for offer, cut in chosen.items():
            is_right = offer in shared and shared[offer].result.ok
            result = shared[offer].result if is_right else self._with_one_save(offer, cut)
            judged.append(result)
            if result.ok:
                continue
            failures.append(result)
            if result.symptom == "hang":
                scope += ", as far as the first hang"
                break
        if failures:
            failures.insert(0, self.explained(worst(failures)))
            warnings = []
        else:
            warnings = _warn_that_saving_disturbs([restart for restart in shared.values() if not restart.result.ok])
        otherwise = passed(scope, evidence=total_evidence(judged), rereads=all_rereads(judged)).with_warnings(*warnings)
        return Survey(list(chosen.values()), failures, otherwise)

    def only_at(self, cut: Cut) -> Result:
        return self.follow([cut])

    def follow(self, chain: Sequence[Cut]) -> Result:
        """Saves and resumes at each cut in turn, and returns the first result that is not ok, or else the last."""
        stream = self.trial.discovery_run.streams[0]
        offers = [offer for cut in chain if (offer := cuts.offer_at(stream, cut)) is not None]
        if len(offers) < len(chain):
            missed = next(cut for cut in chain if cuts.offer_at(stream, cut) is None)
            sizes = f"the epochs have {listed(map(len, stream.epochs))} batches"
            return inconclusive(f"the job cannot save {missed}, or no batch follows there", sizes)
        # Each resumed run numbers its offers from its own first batch.
        numbers = [cuts.renumbered(stream, offer, before) for before, offer in zip([0, *offers], offers, strict=False)]
        life = self.trial.run_chain(self.trial.plan_saving_at(numbers[:1]))
        restart = None
        results = []
        for index, cut in enumerate(chain):
            try:
                life = restart.continued() if restart else life
                restart = self._restart(life, numbers[index], cut, numbers[index + 1 : index + 2])
                result = restart.result
            except Blocked as blocked:
                result = blocked.result
            results.append(result)
            if not result.ok:
                earlier = f"this is resume {index + 1}. The earlier ones, {listed(chain[:index])}, were right"
                return result.with_details(earlier) if index else result
        return replace(result, evidence=total_evidence(results), rereads=all_rereads(results))

    def tearing(self) -> Plan:
        offers = frozenset([self.correct_restarts()[0].checkpoint.offer])
        return replace(self.trial.plan_saving_at(offers), interruption=Interruption(tears=offers))

    def saving_later(self, restarts: Sequence[Restart]) -> list[Restart]:
        stream = self.trial.reference.history.streams[0]
        for restart in restarts:
            checkpoint = restart.checkpoint
            if later := offer_in_a_later_epoch(stream, checkpoint.offer):
                with suppress(Blocked):
                    life = self.trial.run_chain(
                        replace(self.trial.plan_saving_at([checkpoint.offer, later]), reads_saves=True)
                    )
                    saves = [cuts.renumbered(stream, later, checkpoint.offer)]
                    return [self._restart(life, checkpoint.offer, checkpoint.cut, saves)]
        return []

    def explained(self, failure: Result) -> Result:
        """Turns `reshuffled` into `wrong-epoch` if the unknown order is that of the epoch after the reference's last.

        It takes an uninterrupted run with one more epoch to see that order.
        """
        plan, runs = failure.plan, self.trial.runs
        if failure.symptom != "reshuffled" or plan is None or failure.cut is None:
            return failure
        expected = runs.history_of(plan.first)
        if len(expected.streams[0].epochs) < 2:
            return failure
        longer = runs.history_of(replace(plan.first, epochs=plan.epochs + 1))
        pairs = zip(longer.streams, expected.streams, strict=True)
        if longer.fault or any(list(long.keys[: len(short)]) != list(short.keys) for long, short in pairs):
            return failure
        when = resume.when(plan, failure.cut)
        rejudged = resume.continues(expected, plan.start, runs.history_of(plan), self.trial.options.allow, when, longer)
        if rejudged.symptom != "wrong-epoch":
            return failure
        return replace(failure, symptom=rejudged.symptom, headline=rejudged.headline)

    def _restart(self, life: RunChain, offer: int, cut: Cut | None = None, saves: Iterable[int] = ()) -> Restart:
        """Returns the restart from an offer. Raises `Blocked` if a rank did not save there, or no batch follows."""
        if absent := [rank for rank, stream in enumerate(life.history.streams) if offer not in stream.facts.saved]:
            reason = f"rank {absent[0]} never reached the call of job.checkpoint at which the others saved"
            advice = "every rank has to call job.checkpoint at the same points of its loop"
            raise Blocked(inconclusive(reason, fix=advice, rank=absent[0]))
        checkpoint = life.checkpoint(offer, cut)
        if checkpoint.positions[0] >= len(life.expected.streams[0]):
            reason = f"no batch follows the checkpoint {checkpoint.cut}"
            raise Blocked(inconclusive(reason, fix="use more samples or epochs", cut=checkpoint.cut))
        return Restart(self.trial, checkpoint, frozenset(saves))

    def _from_one_reference(self, chosen: dict[int, Cut]) -> dict[int, Restart]:
        """Runs the restarts from a single uninterrupted run that saves at all the chosen offers.

        That run does not save before the first batch, since doing so often starts the loader early.
        """
        offers = [offer for offer in chosen if offer]
        restarts = {}
        saving_plan = self.trial.plan_saving_at(offers)
        for offer in offers:
            with suppress(Blocked):
                restarts[offer] = self._restart(self.trial.run_chain(saving_plan), offer, chosen[offer])
        self.trial.runs.ask_for(restart.plan for restart in restarts.values())
        return restarts

    def _ask_for_single_saves(self, chosen: dict[int, Cut], shared: dict[int, Restart]) -> None:
        """Asks for all the runs of `_with_one_save` at once, since there may be thousands."""
        doubtful = {}
        for offer, cut in chosen.items():
            if offer not in shared or not shared[offer].result.ok:
                doubtful[offer] = cut
            if offer in shared and is_stuck(shared[offer].verdict.restarted):
                break
        self.trial.runs.ask_for([self.trial.plan_saving_at([offer]) for offer in doubtful], side_by_side=False)
        plans = []
        for offer, cut in doubtful.items():
            if is_stuck(self.trial.runs.history_of(self.trial.plan_saving_at([offer]))):
                break
            with suppress(Blocked):
                plans.append(self._from_one_save(offer, cut).plan)
        self.trial.runs.ask_for(plans, side_by_side=False)

    def _from_one_save(self, offer: int, cut: Cut) -> Restart:
        return self._restart(self.trial.run_chain(self.trial.plan_saving_at([offer])), offer, cut)

    def _with_one_save(self, offer: int, cut: Cut) -> Result:
        """Restarts from a run that saves only at this offer, since another save may have disturbed the data."""
        try:
            return self._from_one_save(offer, cut).result
        except Blocked as blocked:
            return replace(blocked.result, cut=cut)


def _warn_that_saving_disturbs(failed: list[Restart]) -> list[SavingMayDisturb]:
    """Returns a warning if some restarts failed only from the run that saved at every cut.

    Each has to fail a second time. Otherwise its failure comes and goes, and is raised as the check's result.
    """
    for restart in failed:
        if replace(restart, attempt=1).result.ok:
            raise Blocked(restart.result)
    return [SavingMayDisturb(len(failed))] if failed else []
