"""Killed at any point of a save, the job must go on with the right data from whatever it loads, or refuse to start."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ..compare import cuts, resume, state, torn
from ..compare.scripts import placing
from ..compare.scripts.files import Files
from ..compare.torn import Tear
from ..model.history import RESUMABLE, Cut, History
from ..model.parsers import number, option
from ..model.plan import Interruption, Plan
from ..model.results import Result, passed, skipped
from ..model.words import count, listed
from ..planning.resuming import later_plan
from ..planning.sound import POINTS, sound_restarts, sound_resumes
from ..planning.trial import Needs, Trial
from .base import Check

_FIX = "write into a temporary folder and rename it once every rank is done, or load only what is marked complete"


@dataclass(frozen=True)
class Torn(Check):
    name = "torn"
    announces_pass = has_its_own_fix = True
    needs = Needs(offers=True, points=frozenset(POINTS))

    max_states: int = option(40, number(1, 100_000))

    def for_scripts(self) -> Check:
        return self

    def for_experiments(self, failure: Result) -> Check | None:
        return None

    def judge(self, trial: Trial) -> Result:
        facts = trial.reference.history.streams[0].facts
        if facts.in_standard_loop and facts.driver != RESUMABLE:
            return skipped("the plugin writes this job's checkpoints, and not the job")
        runs = _torn_runs(trial)
        found, notes = _kills(trial, runs), _about_unheard(torn.unheard(trial.finished(runs[0])))
        chosen = [found[at] for at in torn.within_budget([kill.tear for kill in found], self.max_states)]
        if not chosen:
            if facts.in_standard_loop:
                return skipped("save(folder) wrote no file, or one in a single step")
            return passed("the save showed as a single step").with_notes(*notes)
        scope = count(len(chosen), "state")
        if len(chosen) < len(found):
            scope += f", sampled from {len(found):,} (max_states={self.max_states})"
        trial.runs.run_all(kill.plan for kill in chosen)
        failures = [(kill, result) for kill in chosen if not kill.is_refused and not (result := kill.judge()).ok]
        if failures:
            kill, result = failures[0]
            details = (*kill.tear.describe(), *result.details, f"{len(failures):,} of {scope} fail", _FIX)
            return replace(result, details=details, cut=kill.cut, plan=kill.plan, summary=True)
        refusals = [kill for kill in chosen if kill.is_refused]
        if refusals:
            notes.append(_about_refusals(refusals, scope))
        return passed(scope).with_notes(*notes)


@dataclass(frozen=True)
class _Kill:
    trial: Trial
    run: Plan
    tear: Tear

    @property
    def reference(self) -> History:
        return self.trial.runs.run(self.run)

    @property
    def starts(self) -> tuple[int, ...]:
        offer = self.tear.state.offer
        return tuple(offer if self.reference.is_script else each.position_of(offer) for each in self.reference.streams)

    @property
    def cut(self) -> Cut:
        return cuts.after_batches(self.reference.streams[0], self.starts[0])

    @cached_property
    def plan(self) -> Plan:
        plan = later_plan(self.trial, self.run, self.tear.state.offer, self.starts, ())
        assert plan.origin is not None
        return replace(plan, origin=replace(plan.origin, torn=self.tear.state.snapshot))

    @property
    def history(self) -> History:
        return self.trial.runs.run(self.plan)

    @property
    def is_refused(self) -> bool:
        fault = self.history.fault
        return fault is not None and fault.kind == "crash" and not len(self.history.streams[fault.rank])

    def judge(self) -> Result:
        places = self._places_of_a_script() if self.reference.is_script else self._places()
        when = f"after a kill during the save {self.cut}"
        results = [resume.continues(self.reference, at, self.history, self.trial.options.allow, when) for at in places]
        return next((result for result in results if result.ok), results[0] if results else passed())

    def _places(self) -> list[tuple[int, ...]]:
        """The folder holds this one checkpoint, so the job stands at the cut, or has loaded nothing."""
        expected, got = (history.streams[0].facts for history in (self.reference, self.history))
        read = [path for stream in self.history.streams for path in stream.facts.files_read]
        has_read = any(each.endswith(path[path.index("/") :]) for path in self.tear.whole_files for each in read)
        if expected.in_standard_loop:  # which knows its place anyway
            return [self.starts] if has_read or self.history.fault else []
        has_loaded = state.has_the_weights(expected.state, self.starts[0], got.state)
        is_also_fresh = has_loaded and state.has_the_weights(expected.state, 0, got.state)
        if has_loaded is None or is_also_fresh:  # the weights do not tell
            has_loaded = has_read
        return [self.starts] if has_loaded else [(0,) * len(self.starts), self.starts]

    def _places_of_a_script(self) -> list[tuple[int, ...]]:
        """By its weights alone. Unlike a whole checkpoint's, these files may be of several saves, or of none."""
        expected, got = (history.streams[0].facts.script for history in (self.reference, self.history))
        if got.unmatched:
            return []
        moments = expected.moments[: self.starts[0] + 1]
        saved = [0, *Files(expected.writes).changes(len(moments))]
        ties = placing.matches(moments, got.moments[0].weights) if got.moments else []
        positions = {at for same in placing.candidates(moments, ties, []) for at in same} | set(ties) & set(saved)
        return [(at,) * len(self.starts) for at in sorted(positions or set(saved), reverse=True)]


def _torn_runs(trial: Trial) -> list[Plan]:
    """With several ranks the save is made twice, once with the first rank behind and once with the last."""
    offers, ranks = frozenset(_offers(trial)), trial.cell.ranks
    plan = trial.saving([] if trial.scout.is_script else offers)
    slow_ranks = (ranks - 1, 0) if ranks > 1 else (None,)
    return [replace(plan, interruption=Interruption(tears=offers, slow_rank=rank)) for rank in slow_ranks]


def _kills(trial: Trial, runs: list[Plan]) -> list[_Kill]:
    kills: dict[object, _Kill] = {}
    for run in runs:
        for tear in torn.tears(trial.finished(run)):
            if trial.scout.is_script or tear.whole_files or tear.state.cut_short:
                kills.setdefault(torn.identity(tear.state), _Kill(trial, run, tear))
    return list(kills.values())


def _offers(trial: Trial) -> list[int]:
    if not trial.scout.is_script:
        return [trial.reference.offer_for(next(iter(sound_resumes(trial))))]
    restarts = sound_restarts(trial)
    # The first save has nothing to fall back on, and a late one has old checkpoints to delete.
    offers = {restarts[0].written_at, restarts[-1].written_at}
    if not restarts[0].life.saves_in_step:
        offers |= {offer + shift for offer in offers for shift in (-1, 1)}
    return sorted(offer for offer in offers if 0 < offer < len(trial.reference.history.streams[0]))


def _about_unheard(files: list[str]) -> list[str]:
    note = (
        f"torn tried no kill while {listed(files, 3)} was being written, since native code or another process did "
        "that; write it under another name and rename it, and there is none to try"
    )
    return [note] if files else []


def _about_refusals(refusals: list[_Kill], scope: str) -> str:
    first = refusals[0]
    assert first.history.fault is not None
    return (
        f"after a kill during a save the job refuses to start in {len(refusals):,} of {scope}, until someone removes "
        f"the unfinished checkpoint; for one ({'; '.join(first.tear.describe())}), {first.history.fault.headline}"
    )
