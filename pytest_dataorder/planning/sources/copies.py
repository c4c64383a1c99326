"""The checkpoints of a script, which saves where it likes. Only a restart shows which copies of its folder hold one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import TypeVar

from ...compare import sanity
from ...compare.checkpoint import Checkpoint, RunChain
from ...compare.scripts import first_try
from ...compare.scripts.files import kinds, likely_checkpoints
from ...records.history import Cut
from ...records.plan import Interruption, Plan
from ...records.results import Result, passed, skipped, typical
from ...records.sandbox import LAYERS
from ...records.training import Write
from ...records.warnings import CheckpointsNotJudged
from ...records.words import count
from ..following import Following
from ..restart import Restart
from ..runs import Blocked
from ..trial import Trial
from .base import Choice, Source, Survey
from .stale import stale_restarts

T = TypeVar("T")


class Copies(Source):
    restarts = "restarts"

    def from_each(self, until: float = math.inf) -> list[Restart]:
        """A restart from each of the reference's copies that held a checkpoint. Stops at the first hang."""
        stream, tried = self.trial.reference.history.streams[0], list[Restart]()
        restarts = [restart for restart in self.ahead() if restart.checkpoint.offer <= until]
        self.trial.runs.run_all(restart.plan for restart in restarts)
        self._follow_further(restarts)
        for restart in restarts:
            tried.append(restart)
            history = restart.verdict.restarted
            if history.fault and history.fault.kind in ("hang", "misuse", "disk-full", "limit", "sandbox"):
                if not any(map(_has_resumed, tried)):
                    result = sanity.of_fault(history.fault, history, f"after restarting {restart.checkpoint.cut}")
                    raise Blocked(replace(result, plan=restart.plan))
                break
        if first := next(filter(_has_resumed, tried), None):
            found = _like(first, tried)
            is_outside = all(path.startswith(LAYERS) for path in _needed(first))
            if is_outside and not any(map(_looks_saved, found)):
                raise Blocked(first_try.no_checkpoint(stream))
        elif not (found := [each for each in tried if _looks_saved(each) or each.verdict.resume_position.loaded]):
            raise Blocked(first_try.no_checkpoint(stream))
        elif placeholder := _unmatched(found[-1]):
            raise Blocked(first_try.no_match(stream, placeholder))
        return [each for each in found if not _unmatched(each)]

    def ahead(self) -> list[Restart]:
        life = self.trial.life()
        copies = distinct(life)
        if self._following is None:
            return [Restart(self.trial, copy) for copy in copies]
        saves = life.files.saves()
        saved_at = {copy.offer: max((at for at in saves if at <= copy.offer), default=copy.offer) for copy in copies}
        lengths = self._following.first_restarts(saved_at, whole=_middle(copies).offer)
        return [Restart(self.trial, copy, stop_after=lengths[copy.offer]) for copy in copies]

    def tries_after(self, first: Restart) -> list[Restart]:
        copies, following = distinct(first.continued()), self._following
        if following is None or not copies:
            return [Restart(self.trial, copy) for copy in copies]
        *earlier, last = copies
        restarts = [Restart(self.trial, copy, stop_after=following.briefly(copy.positions[0])) for copy in earlier]
        return [*restarts, Restart(self.trial, last, stop_after=following.into_the_next_epoch(last.positions[0]))]

    @cached_property
    def _following(self) -> Following | None:
        """None if every restart runs to its end. That saves runs where they differ anyway, as the middle one shows."""
        if not self.trial.options.follows_restarts_briefly:
            return None
        life = self.trial.life()
        copies = distinct(life)
        if len(copies) < 2 or not Restart(self.trial, _middle(copies)).verdict.is_exact:
            return None
        stream = life.expected.streams[0]
        return Following(stream.epochs, stream.facts.workers or 0)

    def _follow_further(self, restarts: Sequence[Restart]) -> None:
        """Side by side. A restart that has not run yet may hang, so it waits until it is asked for."""
        finished = [restart for restart in restarts if self.trial.runs.has_run(restart.plan)]
        self.trial.runs.run_all(restart.in_full.plan for restart in finished if restart.has_to_go_further)

    def usual(self) -> list[Choice]:
        return [Choice("sweep", restart) for restart in self.from_each()]

    def mid_epoch(self) -> Iterator[Restart]:
        for restart in self._early():
            if not _has_resumed(restart):
                raise Blocked(restart.result)
            yield restart

    def saving_again(self) -> list[Choice]:
        early = self._early()
        restarts = [each for each in early if not each.result.ok][:1] or map(self._saving_again, early)
        return [Choice("sweep", restart) for restart in restarts]

    def after(self, first: Restart) -> Iterator[Restart]:
        for second in self.tries_after(first):
            copy = second.checkpoint
            has_failed = second.result.status == "failed" and copy.newest > copy.life.starts[0]
            if has_failed or (second.result.ok and second.verdict.starts > copy.life.starts):
                yield second

    def every(self, most: int | None) -> Survey:
        """The reference has made no more copies than that."""
        life, restarts = self.trial.life(), self.from_each()
        results = [restart.result for restart in (*restarts, *self._ahead_of_a_log(restarts))]
        judged = [result for result in results if result.status != "inconclusive" or result.fault]
        failures = [result for result in judged if not result.ok]
        if len(judged) < len(results) / 2 and not failures:
            raise Blocked(next(result for result in results if not result.ok))
        tried = list(dict.fromkeys(result.cut for result in judged if result.cut))
        scope = count(len(tried), "checkpoint")
        if (changes := len(life.files.changes(len(life.expected.streams[0])))) > len(life.plan.saves):
            scope += f", spread over the {changes:,} times that the folder changed"
        # Warnings about the training state come from this restart.
        middle = _middle([result for result in judged if result.plan and not result.plan.stop_after] or judged)
        warnings = []
        if unplaced := [result for result in results if result not in judged]:
            scope += f"; {len(unplaced)} more could not be placed"
            warnings.append(CheckpointsNotJudged(len(unplaced), unplaced[0].headline))
        otherwise = passed(scope, plan=middle.plan, cut=middle.cut, starts=middle.starts)
        otherwise = otherwise.drawing_on(*judged).with_warnings(*warnings)
        return Survey(tried, failures and [typical(failures), *failures], otherwise)

    def only_at(self, cut: Cut) -> Result:
        """The reference of an experiment has made just that copy."""
        survey = self.every(None)
        return survey.failures[0] if survey.failures else survey.otherwise

    def tearing(self) -> Plan:
        """The first save has nothing to fall back on, and a late one has old checkpoints to delete."""
        life, offers = self.trial.life(), self._first_and_last_save()
        if not life.saves_in_step:
            offers |= {offer + shift for offer in offers for shift in (-1, 1)}
        tears = frozenset(offer for offer in offers if 0 < offer < len(life.expected.streams[0]))
        return replace(self.trial.saving([]), interruption=Interruption(tears=tears))

    def held_back(self) -> list[Restart]:
        if self.trial.life().saves_in_step:
            return []
        # Where such a save shows, the reference cannot tell to a batch.
        copies = {offer + shift for offer in self._first_and_last_save() for shift in (0, 1, 2)}
        life = self.trial.life(replace(self.trial.saving(copies), interruption=Interruption(holds_saves=True)))
        return [restart for copy in distinct(life) if _has_resumed(restart := Restart(self.trial, copy))]

    def stale(self) -> Result | None:
        return next(stale_restarts(resumed_copies(self.trial)), None)

    def _first_and_last_save(self) -> set[int]:
        resumed = resumed_copies(self.trial)
        sound = [restart for restart in resumed if restart.result.ok] or resumed
        return {restart.verdict.resume_position.written_at for restart in (sound[0], sound[-1])}

    def _ahead_of_a_log(self, restarts: list[Restart]) -> list[Restart]:
        """A job may find its place by a log, which is furthest ahead just before the next save."""
        logs, resumed = self.trial.life().files.logs, list(filter(_has_resumed, restarts))
        if self.trial.needs.only or all(logs.isdisjoint(_files_read(each)) for each in resumed):
            return []
        saves = sorted({restart.verdict.resume_position.written_at for restart in resumed})
        ends = [*saves, len(self.trial.reference.history.streams[0])]
        offers = [after - 1 for before, after in pairwise(ends) if after - 1 > before]
        life = self.trial.life(self.trial.saving(offers[:1] + offers[-1:]))
        return [Restart(self.trial, copy) for copy in life.checkpoints()]

    def _early(self) -> list[Restart]:
        stream, restarts = self.trial.reference.history.streams[0], self.ahead()
        found = {}
        for middle in [span.start + len(span) // 2 for span in stream.epochs[:-1][:2]] or [len(stream) // 4]:
            # The nearest may be ambiguous, or hold no checkpoint yet.
            for restart in sorted(restarts[:-1] or restarts, key=lambda near: abs(near.checkpoint.offer - middle)):
                if _has_resumed(restart) and restart.result.status != "inconclusive":
                    found[restart.checkpoint.offer] = restart
                    break
        return list(found.values()) or self.from_each()[-1:]

    def _saving_again(self, restart: Restart) -> Restart:
        """Its folder is copied at its next checkpoint, and at one in a later epoch."""
        life, start = restart.checkpoint.life, restart.verdict.starts[0]
        stream = life.expected.streams[0]
        earliest = start + (1 if life.saves_in_step else 2)  # a save in the background shows a batch late
        later = [at for at in life.files.changes(len(stream)) if at >= earliest]
        epoch = stream.epochs[min(stream.locate(start)[0] + 1, len(stream.epochs) - 1)]
        middle = (max(epoch.start, start) + epoch.stop) // 2
        chosen = (*later[:1], *sorted(later, key=lambda at: abs(at - middle))[:1])
        saves = frozenset(at - start for at in chosen)
        if self._following and saves:
            return replace(restart, saves=saves, stop_after=self._following.until_it_has_saved(start, max(saves)))
        return replace(restart, saves=saves)


def resumed_copies(trial: Trial) -> list[Restart]:
    if not trial.discovery_run.is_script:
        raise Blocked(skipped("only a script picks its own checkpoint: return a dataorder.Script"))
    source = Copies(trial)
    return list(filter(_has_resumed, source.from_each())) or source.sound()


def distinct(life: RunChain) -> list[Checkpoint]:
    """One copy for each state of the folder."""
    firsts: dict[frozenset[Write], Checkpoint] = {}
    for copy in life.checkpoints():
        firsts.setdefault(frozenset(copy.files.values()), copy)
    return [copy for copy in firsts.values() if copy.files]


def _like(first: Restart, tried: Iterable[Restart]) -> list[Restart]:
    """Before the first that resumed, a copy holds a checkpoint if it has the kinds of file which that one needed."""
    found = []
    for each in tried:
        copy, verdict = each.checkpoint, each.verdict
        # It may have loaded a save from before the first batch, which a background thread finished late.
        is_early = verdict.resume_position.loaded and not copy.life.saves_in_step and not verdict.restarted.fault
        if copy.offer >= first.checkpoint.offer or (kinds(_needed(first)) <= kinds(copy.files) and not is_early):
            found.append(each)
    return found


def _middle(items: Sequence[T]) -> T:
    return items[len(items) // 2]


def _needed(restart: Restart) -> list[str]:
    return [write.path for write in restart.verdict.resume_position.loaded] or list(restart.checkpoint.files)


def _files_read(restart: Restart) -> set[str]:
    return restart.verdict.restarted.streams[0].facts.files_read


def _has_resumed(restart: Restart) -> bool:
    return bool(restart.verdict.resume_position.places)


def _looks_saved(restart: Restart) -> bool:
    return bool(likely_checkpoints(restart.checkpoint.files.values(), "output"))


def _unmatched(restart: Restart) -> str | None:
    return restart.verdict.restarted.streams[0].facts.script.unmatched
