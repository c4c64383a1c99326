"""Plans the restart from a checkpoint, and hands the history of that run to `verdict.py`.

A `Source` creates restarts, and the checks read their verdicts.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ...records.history import History
from ...records.plan import Origin, Plan
from ...records.results import Result, severity
from ..batches import resume, sanity
from ..thresholds import OTHER_SEED, RESTART_SECONDS
from .checkpoint import Checkpoint, RunChain
from .requests import Blocked
from .trial import Trial
from .verdict import Verdict


@dataclass(frozen=True)
class Restart:
    """One restart from one checkpoint.

    Its `plan` is known at once. `verdict`, `result`, `has_to_go_further` and `continued` need its history, so they
    raise `RunsNeeded` until the engine has made that run.
    """

    trial: Trial
    checkpoint: Checkpoint
    saves: frozenset[int] = frozenset()  # the offers at which it saves again, for a further restart
    attempt: int = 0  # another number forces a rerun
    stop_after: int | None = None  # batches. If they are not exactly right, the restart is run again to its end

    @cached_property
    def plan(self) -> Plan:
        """The plan of the restarted run."""
        checkpoint = self.checkpoint
        options = self.trial.options
        before = checkpoint.run_chain.plan
        offer = checkpoint.offer
        torn = checkpoint.tear.state.snapshot if checkpoint.tear else None
        return self.trial.new_plan(
            f"{before.name}, then offer {offer}" if before.origin else f"resumed from offer {offer}",
            seed=options.seed + (0 if options.reseed else OTHER_SEED * (before.resumes + 1)),
            restore_rng=options.restore_rng,
            other_hash_seed=True,
            saves=self.saves,
            origin=Origin(before, offer, checkpoint.positions, torn, checkpoint.hidden),
            most_batches=before.most_batches or most_batches_after(checkpoint.run_chain.history),
            clock_ahead=RESTART_SECONDS + 2 * min(before.resumes, 10),
            probe=self.trial.probe,
            stop_after=self.stop_after,
            watch_state=before.watch_state and not before.origin,  # that of a second restart is not compared
            gathers_shards=before.gathers_shards,
            reads_saves=before.reads_saves,
            attempt=self.attempt,
        )

    @cached_property
    def verdict(self) -> Verdict:
        """The judge's verdict.

        If ranks race to write one file, each possible winner is tried, and the worst outcome counts.
        """
        if self.stop_after is not None:
            return self._verdict_of_a_brief_one()
        verdicts = map(self._with_winner, self.checkpoint.last_writers)
        return max(verdicts, key=lambda verdict: severity(verdict.data))

    @property
    def result(self) -> Result:
        """Whether the data continues correctly."""
        return self.verdict.data

    @property
    def in_full(self) -> Restart:
        """The same restart, followed to the end of the run."""
        return replace(self, stop_after=None)

    @property
    def has_to_go_further(self) -> bool:
        """True if the restart is followed only briefly, and neither broke off nor was exactly right."""
        return self.stop_after is not None and not self._brief.restarted.fault and not self._brief.is_exact

    @cached_property
    def _brief(self) -> Verdict:
        """The verdict on the first `stop_after` batches."""
        return self._verdict_on(self.plan)

    def _verdict_of_a_brief_one(self) -> Verdict:
        """Judges the brief run, and the restart once more to its end if that settles nothing."""
        if not self.has_to_go_further:
            return self._brief
        whole = self.in_full.verdict
        is_another_stream = resume.differing_ranks(whole.restarted, [0] * self.plan.ranks, self._brief.restarted)
        if whole.is_exact and self._brief.data.status == "failed" and is_another_stream:
            return self._brief  # a failure counts even if it does not come again
        return whole

    def continued(self) -> RunChain:
        """Returns the job's chain of runs with this restart as the last.

        Raises `Blocked` if one of the restart's own saves failed.
        """
        history = self.trial.runs.history_of(self.plan)
        expected = self.checkpoint.run_chain.expected.streams[0]
        if history.fault and history.fault.kind == "unsaveable":
            raise Blocked(sanity.of_run_error(history.fault, history, self.verdict.when, self.plan.start[0], expected))
        return self.verdict.continued()

    def _with_winner(self, winner: int) -> Verdict:
        """Judges the restart as if rank `winner` had been the last to write the files that ranks share."""
        assert self.plan.origin is not None
        plan = replace(self.plan, origin=replace(self.plan.origin, winner=winner))
        fault = self.trial.runs.history_of(plan).fault
        if fault and fault.kind == "unsaveable":
            plan = replace(plan, saves=frozenset())  # that is the next restart's failure, not this one's
        verdict = self._verdict_on(plan)
        if verdict.restarted.streams[0].facts.script.was_cut and not verdict.data.ok:
            # We ended the script after a number of steps, which was too early if it resumed from an older position.
            longer_plans = [self._to_the_same_end(plan, place[0]) for place in verdict.resume_position.places]
            for longer_plan in longer_plans:
                longer_verdict = self._verdict_on(longer_plan)
                if longer_verdict.data.ok:
                    return longer_verdict
            return self._verdict_on(longer_plans[0] if longer_plans else plan)
        return verdict

    def _to_the_same_end(self, plan: Plan, start: int) -> Plan:
        """Returns the plan with enough steps to get from `start` to the end of the uninterrupted run.

        A script's steps are counted from where its folder was copied, but the checkpoint in that copy may be older.
        """
        return replace(plan, steps=plan.steps and plan.steps + plan.start[0] - start)

    def _verdict_on(self, plan: Plan) -> Verdict:
        """Several checks judge the same restart, each in several rounds, so verdicts are remembered."""
        history = self.trial.runs.history_of(plan)
        allow = self.trial.options.allow
        key = plan, allow, self.checkpoint.cut, id(history), id(self.checkpoint.run_chain.history)
        return self.trial.remembered(key, Verdict(self.checkpoint, plan, history, allow))


def most_batches_after(reference: History) -> int:
    """Returns the number of batches after which a run that should resemble `reference` is stopped as a runaway."""
    return 3 * max(map(len, reference.streams)) + 100
