"""The one judge of a restart: where it stands, whether its data goes on from there, and whether its state does."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ..records.history import Cut, History
from ..records.options import Allow
from ..records.plan import Plan
from ..records.results import Evidence, Result, inconclusive, passed
from ..records.warnings import PlacedByTime
from . import cuts, resume, state
from .checkpoint import Checkpoint, Positions, RunChain
from .placing import ResumePosition, place
from .scripts import first_try
from .scripts.files import Files


@dataclass(frozen=True)
class Verdict:
    checkpoint: Checkpoint
    plan: Plan
    restarted: History
    allow: Allow

    @cached_property
    def resume_position(self) -> ResumePosition:
        return place(self.checkpoint, self.restarted, self._goes_on_from)

    @cached_property
    def starts(self) -> Positions:
        """The first of its places that its data fits. Without any, where its checkpoint was written."""
        places = self.resume_position.places or [(self.resume_position.written_at,) * len(self.checkpoint.positions)]
        return next(filter(self._goes_on_from, places), places[0]) if len(places) > 1 else places[0]

    @cached_property
    def cut(self) -> Cut:
        if self.checkpoint.tear or self.starts == self.checkpoint.positions:
            return self.checkpoint.cut
        return cuts.after_batches(self.checkpoint.life.expected.streams[0], self.starts[0])

    @property
    def when(self) -> str:
        if self.checkpoint.tear:
            return f"after a kill during the save {self.cut}"
        return resume.when(self.plan, self.cut, "restarting" if self.restarted.is_script else "resuming")

    @property
    def is_refused(self) -> bool:
        """It raised before its first batch."""
        fault = self.restarted.fault
        return fault is not None and fault.kind == "crash" and not len(self.restarted.streams[fault.rank])

    @cached_property
    def data(self) -> Result:
        result = self._data()
        if not result.ok and self.plan.origin and (winner := self.plan.origin.winner):
            race = f"every rank writes the loader's state to one file, and here rank {winner} was the last to do so"
            result = result.with_details(race)
        if result.symptom in ("values", "reshuffled", "wrong-epoch"):
            result = replace(result, accepted_by=self._accepted_by())
        result = result.with_evidence(Evidence(restarts=1, batches=self.restarted.batch_count))
        return replace(result, cut=self.cut, starts=self.starts, plan=self.plan)

    @cached_property
    def state(self) -> Result | None:
        return self.state_described_as(None)

    def state_described_as(self, when: str | None) -> Result | None:
        """`when` begins the headline of a failure, in place of the usual words."""
        if not (self.resume_position.places and self.resume_position.is_sure):
            return None
        return state_after(self.data, self.checkpoint.life.expected, self.restarted, self.allow, when)

    @property
    def has_the_same_data(self) -> bool:
        return not resume.differing_ranks(self.checkpoint.life.expected, self.starts, self.restarted)

    @property
    def is_exact(self) -> bool:
        """Whether it has resumed from a checkpoint, and its batches are those that the reference has from there."""
        return self.data.status == "passed" and bool(self.resume_position.places) and self.has_the_same_data

    def continued(self) -> RunChain:
        """The job with this restart as its last run."""
        life, start, facts = self.checkpoint.life, self.starts[0], self.restarted.streams[0].facts.script
        moments = [
            moment._replace(optimizer_steps=life.moments[start].optimizer_steps + moment.optimizer_steps)
            for moment in facts.moments
        ]
        earlier = [write for write in life.files.writes if write.position <= self.checkpoint.positions[0]]
        writes = [write._replace(position=min(write.position, start)) for write in earlier]
        writes += [write._replace(position=write.position + start) for write in facts.writes if write.position]
        expected = resume.spliced(life.expected, self.starts, self.restarted)
        return RunChain(
            self.plan, self.restarted, self.starts, expected, [*life.moments[:start], *moments], Files(writes)
        )

    def _accepted_by(self) -> tuple[str, ...]:
        for names in (("values",), ("order",), ("order", "values")):
            allow = Allow(order="order" in names, values="values" in names)
            if resume.continues(self.checkpoint.life.expected, self.starts, self.restarted, allow, "").ok:
                return names
        return ()

    def _goes_on_from(self, starts: Positions) -> bool:
        return resume.continues(self.checkpoint.life.expected, starts, self.restarted, self.allow, "").ok

    def _data(self) -> Result:
        standing, expected, restarted = self.resume_position, self.checkpoint.life.expected, self.restarted
        result = resume.continues(expected, self.starts, restarted, self.allow, self.when)
        if self.checkpoint.tear:
            return result if standing.places else passed()
        if not standing.places and restarted.fault:
            return first_try.advised(result, restarted.fault)
        if not standing.places and len(restarted.streams[0]):
            newest = [path for path, write in self.checkpoint.files.items() if write.position == self.checkpoint.newest]
            result = first_try.not_resumed(self.when, self.cut, newest, [write.path for write in standing.loaded])
            return replace(result, traces=resume.traces(expected, self.starts, restarted, [0]))
        facts = restarted.streams[0].facts
        if result.traces and facts.loader_site and not facts.in_standard_loop:
            unused = ", and the restart never called its load_state_dict" * facts.loader_was_not_loaded
            result = result.with_details(f"the loader is built at {facts.loader_site}{unused}")
        if not standing.is_sure and (result.ok or not standing.has_known_weights):
            why = "stand still" if standing.has_known_weights else "are none that the reference had"
            return inconclusive(
                f"{self.when}, there is no telling where the job stands: its weights {why}, "
                "and its files do not show when it saved",
                "let every step change the weights, restore all of them, and save without a background thread",
            )
        return result.with_warnings(PlacedByTime()) if result.ok and not standing.has_known_weights else result


def state_after(
    data: Result, reference: History, restarted: History, allow: Allow, when: str | None = None
) -> Result | None:
    """None unless `data` is the verdict on a first restart that trained, as its reference did."""
    if (
        data.plan is None
        or data.plan.resumes != 1
        or restarted.fault
        or not all(map(state.trains, (reference, restarted)))
    ):
        return None
    result = state.compare(
        reference,
        data.starts,
        restarted,
        when or f"after resuming {data.cut}",
        has_the_same_data=not resume.differing_ranks(reference, data.starts, restarted),
        grants_draws=allow.values,
        ignore=data.plan.ignore,
    )
    return replace(result, cut=data.cut, plan=data.plan, evidence=state.evidence(reference, data.starts, restarted))
