"""Restarting a script from a copy of its folder, and judging whether it goes on as the reference does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..compare import cuts, resume
from ..compare.scripts import first_try, placing
from ..compare.scripts.files import Files
from ..model.folder_watch import Write
from ..model.history import Cut, History, Stream
from ..model.plan import Plan
from ..model.results import Result, failed, inconclusive
from ..model.training import Moment
from ..model.words import listed
from .resuming import later_plan
from .trial import Trial

_BY_TIME = (
    "a restart had weights that the reference never had, so it was placed by when its checkpoint was written; "
    "is the whole model restored?"
)
_ALLOW_VALUES = (
    "a step may mix in draws, such as noise or mixup, from generators that the script does not restore; "
    'if that is meant, say so with allow={"values": True}'
)


@dataclass(frozen=True)
class Life:
    """A job up to now, over all its runs: what a further restart has to continue."""

    plan: Plan  # of its last run
    start: int  # the batches before that run
    expected: History
    moments: Sequence[Moment]
    files: Files
    saves_in_step: bool

    @classmethod
    def uninterrupted(cls, plan: Plan, history: History) -> Life:
        facts = history.streams[0].facts.script
        return cls(plan, 0, history, facts.moments, Files(facts.writes), facts.saves_in_step)


@dataclass(frozen=True)
class Restart:
    trial: Trial
    life: Life
    offer: int  # batches of the last run before the copy was made
    saves: frozenset[int] = frozenset()

    @cached_property
    def plan(self) -> Plan:
        return later_plan(self.trial, self.life.plan, self.offer, (self.stopped_at,) * self.life.plan.ranks, self.saves)

    @cached_property
    def history(self) -> History:
        return self.trial.runs.run(self.plan)

    @property
    def unmatched(self) -> str | None:
        """A `{latest:GLOB}` that found nothing, so that the script never started."""
        return self._stream.facts.script.unmatched

    @property
    def stopped_at(self) -> int:
        return self.life.start + self.offer

    @cached_property
    def files(self) -> dict[str, Write]:
        return self.life.files.at(self.stopped_at)

    @cached_property
    def loaded(self) -> list[Write]:
        """The files that it read. If some are binary, text such as a record of metrics says nothing more."""
        read = [write for path, write in self.files.items() if path in self._stream.facts.files_read]
        return [write for write in read if write.binary] or read

    @cached_property
    def places(self) -> list[list[int]]:
        """As `placing.candidates`; none if it did not train, or not from a checkpoint."""
        life, moments = self.life, self.life.moments[: self.stopped_at + 1]
        if not self._stream.facts.script.moments:
            return []
        weights, timely = self._stream.facts.script.moments[0].weights, self._written if life.saves_in_step else ()
        if not self._ties:
            is_fresh = len(self._stream) == len(life.expected.streams[0]) and not self.loaded
            return [] if is_fresh else [[at] for at in self._written if placing.is_near(moments, at, weights)]
        in_time = [at for at in self._ties if at <= max(self._written, default=0)]
        found = placing.candidates(moments, in_time or self._ties, timely)
        if 0 in self._ties and not self.loaded and self._continues(0).ok:
            return []
        # In the background, a save from before the first batch can show late.
        return [same for same in found if any(same) or (self.loaded and not life.saves_in_step and len(found) > 1)]

    @cached_property
    def position(self) -> int:
        """Where it stands, or if it has no place, where its checkpoint was written."""
        tried = [at for same in reversed(self.places) for at in same] or [self.written_at]
        return next((at for at in tried if len(tried) > 1 and self._continues(at).ok), tried[0])

    @property
    def written_at(self) -> int:
        return max(self._written, default=self.stopped_at)

    @property
    def cut(self) -> Cut:
        return cuts.after_batches(self.life.expected.streams[0], self.position)

    @cached_property
    def result(self) -> Result:
        """On the premise that the copy holds a checkpoint."""
        return replace(self._judge(), cut=self.cut, plan=self.plan)

    def continued(self) -> Life:
        """The job with this run as its last."""
        life, start, facts = self.life, self.position, self._stream.facts.script
        offset = life.moments[start].optimizer_steps
        moments = [moment._replace(optimizer_steps=moment.optimizer_steps + offset) for moment in facts.moments]
        writes = [
            write._replace(position=min(write.position, start))
            for write in life.files.writes
            if write.position <= self.stopped_at
        ]
        writes += [write._replace(position=write.position + start) for write in facts.writes if write.position]
        expected = resume.spliced(life.expected, [start] * self.plan.ranks, self.history)
        return Life(self.plan, start, expected, [*life.moments[:start], *moments], Files(writes), facts.saves_in_step)

    def when(self, position: int) -> str:
        cut = cuts.after_batches(self.life.expected.streams[0], position)
        return f"after restarting {'again ' * (self.plan.resumes > 1)}{cut}"

    @property
    def _stream(self) -> Stream:
        return self.history.streams[0]

    @cached_property
    def _ties(self) -> list[int]:
        return placing.matches(self.life.moments[: self.stopped_at + 1], self._stream.facts.script.moments[0].weights)

    @cached_property
    def _written(self) -> list[int]:
        """When its checkpoint may have been written. Native code reads unheard, so that may be the newest."""
        return sorted({write.position for write in self.loaded} or {self._newest} - {0})

    @property
    def _newest(self) -> int:
        return max((write.position for write in self.files.values()), default=0)

    def _continues(self, position: int) -> Result:
        starts, allow = [position] * self.plan.ranks, self.trial.options.allow
        return resume.continues(self.life.expected, starts, self.history, allow, self.when(position))

    def _judge(self) -> Result:
        result, fault = self._continues(self.position), self.history.fault
        if fault and not self.places:
            return first_try.advised(result, fault)
        if not self.places and len(self._stream):
            return self._not_resumed()
        if result.symptom == "values":
            return result.with_details(_ALLOW_VALUES)
        is_unsure = len(self.places) > 1 or not (self.life.saves_in_step or not self.places or self._ties)
        if is_unsure and (result.ok or not self._ties):
            why = "stand still" if self._ties else "are none that the reference had"
            return inconclusive(
                f"{self.when(self.position)}, there is no telling where the job stands: its weights {why}, "
                "and its files do not show when it saved",
                "let every step change the weights, restore all of them, and save without a background thread",
            )
        return result.with_notes(_BY_TIME) if result.ok and not self._ties else result

    def _not_resumed(self) -> Result:
        there = [path.partition("/")[2] for path, write in self.files.items() if write.position == self._newest]
        if self.loaded:
            advice = (
                f"it read {listed((write.path.partition('/')[2] for write in self.loaded), 3)}, but not into the model"
            )
        else:
            advice = "pass what makes the script resume in resume=, such as '--resume {latest:checkpoint-*}'"
        expected = self.life.expected
        return failed(
            "not-resumed",
            f"{self.when(self.position)}, the script did not load its checkpoint: it has the weights of a fresh start",
            f"the newest files that it had saved: {listed(there, 3)}",
            advice,
            rank=0,
            epoch=self.cut.epoch,
            step=self.cut.step,
            traces=resume.traces(expected, [self.position] * self.plan.ranks, self.history, [0]),
        )
