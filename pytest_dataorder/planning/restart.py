"""Restarts a job from a checkpoint, and hands what it did to the judge."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ..compare import resume, sanity
from ..compare.checkpoint import Checkpoint, RunChain
from ..compare.judge import Verdict
from ..records.history import History
from ..records.plan import Origin, Plan
from ..records.results import Result
from .runs import Blocked
from .thresholds import OTHER_SEED, RESTART_SECONDS
from .trial import Trial


@dataclass(frozen=True)
class Restart:
    trial: Trial
    checkpoint: Checkpoint
    saves: frozenset[int] = frozenset()  # its own offers, for a further restart
    attempt: int = 0
    stop_after: int | None = None  # batches. If they are not exactly right, the restart is run again to its end

    @cached_property
    def plan(self) -> Plan:
        checkpoint, options, before = self.checkpoint, self.trial.options, self.checkpoint.life.plan
        offer, torn = checkpoint.offer, checkpoint.tear.state.snapshot if checkpoint.tear else None
        return self.trial.fresh(
            f"{before.name}, then offer {offer}" if before.origin else f"resumed from offer {offer}",
            seed=options.seed + (0 if options.reseed else OTHER_SEED * (before.resumes + 1)),
            restore_rng=options.restore_rng,
            other_hash_seed=True,
            saves=self.saves,
            origin=Origin(before, offer, checkpoint.positions, torn, checkpoint.hidden),
            most_batches=before.most_batches or most_batches_after(checkpoint.life.history),
            clock_ahead=RESTART_SECONDS + 2 * min(before.resumes, 10),
            probe=self.trial.probe,
            stop_after=self.stop_after,
            watch_state=before.watch_state and self.stop_after is None,
            reads_saves=before.reads_saves,
            attempt=self.attempt,
        )

    @cached_property
    def verdict(self) -> Verdict:
        """Where ranks race to write a file, the worst winner counts."""
        if self.stop_after is not None:
            return self._verdict_of_a_brief_one()
        verdicts = map(self._with_winner, self.checkpoint.rivals)
        first = next(verdicts)
        return next((each for each in verdicts if not each.data.ok), first) if first.data.ok else first

    @property
    def result(self) -> Result:
        return self.verdict.data

    @property
    def in_full(self) -> Restart:
        return replace(self, stop_after=None)

    @property
    def has_to_go_further(self) -> bool:
        """Whether it was followed briefly, and that has settled nothing."""
        return self.stop_after is not None and not self._brief.restarted.fault and not self._brief.is_exact

    @cached_property
    def _brief(self) -> Verdict:
        return self._verdict_on(self.plan)

    def _verdict_of_a_brief_one(self) -> Verdict:
        if not self.has_to_go_further:
            return self._brief
        whole = self.in_full.verdict
        is_another_stream = resume.differing_ranks(whole.restarted, [0] * self.plan.ranks, self._brief.restarted)
        if whole.is_exact and self._brief.data.status == "failed" and is_another_stream:
            return self._brief  # a failure counts even if it does not come again
        return whole

    def continued(self) -> RunChain:
        history, expected = self.trial.runs.run(self.plan), self.checkpoint.life.expected.streams[0]
        if history.fault and history.fault.kind == "unsaveable":
            raise Blocked(sanity.of_fault(history.fault, history, self.verdict.when, self.plan.start[0], expected))
        return self.verdict.continued()

    def _with_winner(self, winner: int) -> Verdict:
        assert self.plan.origin is not None
        plan = replace(self.plan, origin=replace(self.plan.origin, winner=winner))
        if (fault := self.trial.runs.run(plan).fault) and fault.kind == "unsaveable":
            plan = replace(plan, saves=frozenset())  # that is the next restart's failure, not this one's
        verdict = self._verdict_on(plan)
        if verdict.restarted.streams[0].facts.script.was_cut and not verdict.data.ok:
            longer = [self._to_the_same_end(plan, place[0]) for place in verdict.resume_position.places]
            verdicts = (self._verdict_on(each) for each in longer)
            return next((each for each in verdicts if each.data.ok), None) or self._verdict_on((longer or [plan])[0])
        return verdict

    def _to_the_same_end(self, plan: Plan, start: int) -> Plan:
        """A script's steps are counted from where its folder was copied, but its checkpoint may be older."""
        return replace(plan, steps=plan.steps and plan.steps + plan.start[0] - start)

    def _verdict_on(self, plan: Plan) -> Verdict:
        return Verdict(self.checkpoint, plan, self.trial.runs.run(plan), self.trial.options.allow)


def most_batches_after(reference: History) -> int:
    """Past which a run that should be like this one is stopped."""
    return 3 * max(map(len, reference.streams)) + 100
