"""Judges every restart: where it resumed, and whether its data continues from there.

`restart.py` builds a `Verdict` from a restart's history. The two questions are answered by `placing.py` and
`batches/resume.py`, each against the uninterrupted run (the reference).
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

from ...records.files import Files, shown
from ...records.history import Cut, History
from ...records.options import Allow
from ...records.plan import Plan
from ...records.results import Evidence, Result, inconclusive, passed
from ...records.warnings import PlacedByTime
from ...records.words import listed
from ..batches import first_try, resume, samples
from . import cuts, rereading
from .checkpoint import Checkpoint, Positions, RunChain
from .placing import ResumePosition, place


@dataclass(frozen=True, eq=False)
class Verdict:
    """The judgement of one restart from one checkpoint. `data` is its result, computed on first use."""

    checkpoint: Checkpoint
    plan: Plan
    restarted: History
    allow: Allow

    @cached_property
    def resume_position(self) -> ResumePosition:
        return place(self.checkpoint, self.restarted, self._goes_on_from)

    @cached_property
    def starts(self) -> Positions:
        """The position in the reference from which each rank has to continue.

        It is the first candidate that the data fits, or else the likeliest. If the restart loaded no checkpoint, it is
        where the checkpoint was written.
        """
        places = self.resume_position.places
        if not places:
            return (self.resume_position.written_at,) * len(self.checkpoint.positions)
        if len(places) == 1:
            return places[0]
        return next(filter(self._goes_on_from, places), places[0])

    @cached_property
    def cut(self) -> Cut:
        """The epoch and step to report: where the restart resumed, or for a torn checkpoint, where the save was."""
        if self.checkpoint.tear or self.starts == self.checkpoint.positions:
            return self.checkpoint.cut
        return cuts.after_batches(self.checkpoint.run_chain.expected.streams[0], self.starts[0])

    @property
    def when(self) -> str:
        """The words that begin a failure's headline, such as "after resuming at step 3 of epoch 0"."""
        if self.checkpoint.tear:
            return f"after a kill during the save {self.cut}"
        return resume.when(
            self.plan,
            self.cut,
        )

    @property
    def is_refused(self) -> bool:
        """True if the restart crashed before its first batch."""
        fault = self.restarted.fault
        return fault is not None and fault.kind == "crash" and not len(self.restarted.streams[fault.rank])

    @cached_property
    def data(self) -> Result:
        """The result of comparing the restart's batches with those of the reference."""
        result = self._compare_data()
        if not result.ok and self.plan.origin and self.plan.origin.winner:
            winner = self.plan.origin.winner
            race = f"every rank writes the loader's state to one file, and here rank {winner} was the last to do so"
            result = result.with_details(race)
        if result.symptom in ("values", "reshuffled", "wrong-epoch"):
            result = replace(result, accepted_by=self._accepted_by())
        if result.traces and not result.accepted_by:
            result = replace(result, damage=self._damage())
        result = result.with_evidence(Evidence(restarts=1, batches=self.restarted.batch_count))
        if self.resume_position.places and not self.checkpoint.tear:
            result = rereading.with_count(result, self.checkpoint.run_chain.expected, self.starts, self.restarted)
        return replace(result, cut=self.cut, starts=self.starts, plan=self.plan)

    @property
    def has_the_same_data(self) -> bool:
        return not resume.differing_ranks(self.checkpoint.run_chain.expected, self.starts, self.restarted)

    @property
    def is_exact(self) -> bool:
        """True if the restart resumed from a checkpoint, and has exactly the reference's batches from there on."""
        return self.data.status == "passed" and bool(self.resume_position.places) and self.has_the_same_data

    def continued(self) -> RunChain:
        """Returns the chain of runs with this restart as its last run, so that the job can be restarted again."""
        chain = self.checkpoint.run_chain
        start = self.starts[0]
        facts = self.restarted.streams[0].facts.script
        # The restart counts its steps and batches from 0, and the chain counts them from the start of the job.
        moments = list(chain.moments[:start])
        for moment in facts.moments:
            optimizer_steps = chain.moments[start].optimizer_steps + moment.optimizer_steps
            moments.append(moment._replace(optimizer_steps=optimizer_steps))
        earlier = [write for write in chain.files.writes if write.position <= self.checkpoint.positions[0]]
        writes = [write._replace(position=min(write.position, start)) for write in earlier]
        writes += [write._replace(position=write.position + start) for write in facts.writes if write.position]
        expected = resume.spliced(chain.expected, self.starts, self.restarted)
        return RunChain(self.plan, self.restarted, self.starts, expected, moments, Files(writes))

    def _accepted_by(self) -> tuple[str, ...]:
        """Returns the fewest keys of `allow=` with which the restart would pass. It is empty if none would do."""
        for names in (("values",), ("order",), ("order", "values")):
            allow = Allow(order="order" in names, values="values" in names)
            if resume.continues(self.checkpoint.run_chain.expected, self.starts, self.restarted, allow, "").ok:
                return names
        return ()

    def _damage(self) -> int:
        """Counts the samples that the restart lost or repeated, over all ranks.

        If samples cannot be told apart, all that shows is how many batches it has too many or too few.
        """
        expected = self.checkpoint.run_chain.expected
        identified = samples.identified(expected, self.restarted)
        if not identified:
            return abs(sum(self.starts) + self.restarted.batch_count - expected.batch_count)
        balance: Counter[Hashable] = Counter()
        for reference, start, restarted in zip(identified[0].streams, self.starts, identified[1].streams, strict=True):
            balance.update(restarted.ids())
            balance.subtract(reference.ids(start))
        return sum(map(abs, balance.values()))

    def _goes_on_from(self, starts: Positions) -> bool:
        return resume.continues(self.checkpoint.run_chain.expected, starts, self.restarted, self.allow, "").ok

    def _compare_data(self) -> Result:
        """Compares the batches, and allows for a restart that did not resume or whose position is uncertain."""
        position = self.resume_position
        expected = self.checkpoint.run_chain.expected
        restarted = self.restarted
        result = resume.continues(expected, self.starts, restarted, self.allow, self.when)
        if self.checkpoint.tear:
            # A job may ignore a torn checkpoint and load nothing.
            return result if position.places else passed()
        if not position.places and restarted.fault:
            return first_try.advised(result, restarted.fault)
        if not position.places and len(restarted.streams[0]):
            newest = [path for path, write in self.checkpoint.files.items() if write.position == self.checkpoint.newest]
            result = first_try.not_resumed(self.when, self.cut, newest, [write.path for write in position.loaded])
            return replace(result, traces=resume.traces(expected, self.starts, restarted, [0]))
        facts = restarted.streams[0].facts
        if result.traces and restarted.is_script and position.loaded:
            result = result.with_details(f"the restart loaded {listed(shown(it.path for it in position.loaded), 2)}")
        if result.traces and not facts.in_standard_loop:
            if facts.loader_site:
                result = result.with_details(f"the loader is built at {facts.loader_site}")
            if facts.loader_was_not_loaded:
                result = result.with_details("the restart never called the loader's load_state_dict")
        if not position.is_sure and (result.ok or not position.has_known_weights):
            why = "do not change there" if position.has_known_weights else "match no step of the uninterrupted run"
            return inconclusive(
                f"{self.when}, we cannot tell which step the job is at. Its weights {why}, "
                "and its files do not show when it saved",
                fix="let every step change the weights, restore all of them, and save without a background thread",
            )
        if result.ok and not position.has_known_weights:
            return result.with_warnings(PlacedByTime())
        return result
