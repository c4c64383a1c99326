"""The source of checkpoints for a script, which saves where it likes.

The uninterrupted run copies the script's folder at batches before which it changed. Only a restart shows which of those
copies hold a checkpoint. Every batch of a script counts as an offer, so here an offer is a number of batches into a
run.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, takewhile
from typing import TypeVar

from ...records.files import kinds
from ...records.history import Cut, Stream
from ...records.plan import Interruption, Plan
from ...records.results import Result, passed, skipped, worst
from ...records.training import Write
from ...records.warnings import CheckpointsNotJudged
from ...records.words import count
from ..batches import first_try, sanity
from ..thresholds import LARGE_CHECKPOINT
from .checkpoint import Checkpoint, RunChain
from .following import Following
from .requests import Blocked, is_stuck
from .restart import Restart
from .source import Choice, Source, Survey
from .trial import Trial

T = TypeVar("T")


class Copies(Source):
    """Restarts a script from copies of its folder. `Source` documents the methods that it overrides."""

    restarts = "restarts"

    def from_each(self, until: float = math.inf) -> list[Restart]:
        """Restarts from each copy up to position `until`, and returns the restarts whose copy held a checkpoint."""
        restarts = [restart for restart in self._from_every_copy() if restart.checkpoint.offer <= until]
        self.trial.runs.ask_for(restart.plan for restart in restarts)
        # Brief restarts that settled nothing are run to their end.
        finished = takewhile(lambda restart: not is_stuck(self.trial.runs.history_of(restart.plan)), restarts)
        self.trial.runs.ask_for(restart.in_full.plan for restart in finished if restart.has_to_go_further)
        tried = _up_to_the_first_hang(restarts)
        return _with_a_checkpoint(tried, self.trial.discovery_run.streams[0])  # only that run knows what it loaded

    def _from_every_copy(self) -> list[Restart]:
        life = self.trial.run_chain()
        copies = distinct(life)
        if self._following is None:
            return [Restart(self.trial, copy) for copy in copies]
        saves = life.files.saves()
        saved_at = {}
        for copy in copies:
            earlier_saves = [position for position in saves if position <= copy.offer]
            saved_at[copy.offer] = max(earlier_saves, default=copy.offer)
        lengths = self._following.first_restarts(saved_at, whole=_middle(copies).offer)
        return [Restart(self.trial, copy, stop_after=lengths[copy.offer]) for copy in copies]

    def tries_after(self, first: Restart) -> list[Restart]:
        copies = distinct(first.continued())
        following = self._following
        if following is None or not copies:
            return [Restart(self.trial, copy) for copy in copies]
        *earlier, last = copies
        restarts = [Restart(self.trial, copy, stop_after=following.briefly(copy.positions[0])) for copy in earlier]
        return [*restarts, Restart(self.trial, last, stop_after=following.into_the_next_epoch(last.positions[0]))]

    @cached_property
    def _following(self) -> Following | None:
        """How far to follow each restart, or None if all run to their end.

        The middle restart is run first. If it is not exact, brief restarts would differ too and have to be repeated, so
        following all to their end saves runs.
        """
        if not self.trial.options.follows_restarts_briefly:
            return None
        life = self.trial.run_chain()
        copies = distinct(life)
        if len(copies) < 2 or not Restart(self.trial, _middle(copies)).verdict.is_exact:
            return None
        stream = life.expected.streams[0]
        return Following(stream.epochs, stream.facts.workers or 0)

    def usual(self) -> list[Choice]:
        return [Choice("sweep", restart) for restart in self.from_each()]

    def mid_epoch(self) -> Iterator[Restart]:
        for restart in self._early():
            if not _has_resumed(restart):
                raise Blocked(restart.result)
            yield restart

    def saving_again(self) -> list[Choice]:
        early = self._early()
        failing = [restart for restart in early if not restart.result.ok]
        if failing:
            restarts = failing[:1]
        elif self.has_large_checkpoints and len(early) == 2:
            restarts = [self._saving_again(early[0], later=False), self._saving_again(early[1], soon=False)]
        else:
            restarts = [self._saving_again(restart) for restart in early]
        return [Choice("sweep", restart) for restart in restarts]

    @property
    def has_large_checkpoints(self) -> bool:
        files = self.trial.run_chain().files
        return files.bytes_to_copy(files.saves()[:1]) > LARGE_CHECKPOINT

    def after(self, first: Restart) -> Iterator[Restart]:
        """Yields the second restarts that got further than `first` began, or failed on files that it wrote."""
        for second in self.tries_after(first):
            copy = second.checkpoint
            has_failed = second.result.status == "failed" and copy.newest > copy.run_chain.starts[0]
            if has_failed or (second.result.ok and second.verdict.starts > copy.run_chain.starts):
                yield second

    def every(self, most: int | None) -> Survey:
        """Restarts from every copy. `most` is not needed, since the reference has made no more copies than that."""
        life = self.trial.run_chain()
        restarts = self.from_each()
        results = [restart.result for restart in (*restarts, *self._ahead_of_a_log(restarts))]
        judged = [result for result in results if result.status != "inconclusive" or result.fault]
        failures = [result for result in judged if not result.ok]
        if len(judged) < len(results) / 2 and not failures:
            raise Blocked(next(result for result in results if not result.ok))
        tried = list(dict.fromkeys(result.cut for result in judged if result.cut))
        scope = count(len(tried), "checkpoint")
        changes = len(life.files.changes(len(life.expected.streams[0])))
        if changes > len(life.plan.saves):
            scope += f" (sampled from {changes:,} states of its folder)"
        # Warnings about the training state come from this restart.
        followed_to_the_end = [result for result in judged if result.plan and not result.plan.stop_after]
        middle = _middle(followed_to_the_end or judged)
        warnings = []
        if unplaced := [result for result in results if result not in judged]:
            warnings.append(CheckpointsNotJudged(len(unplaced), unplaced[0].headline))
        otherwise = passed(scope, plan=middle.plan, cut=middle.cut, starts=middle.starts)
        otherwise = otherwise.drawing_on(*judged).with_warnings(*warnings)
        if failures:
            failures = [worst(failures), *failures]
        return Survey(tried, failures, otherwise)

    def only_at(self, cut: Cut) -> Result:
        """Restarts from every copy, since the reference of an experiment has made only the one at `cut`."""
        survey = self.every(None)
        return survey.failures[0] if survey.failures else survey.otherwise

    def tearing(self) -> Plan:
        """Returns the plan of a run in which the first and the last save are torn.

        The first save has nothing to fall back on, and a late one has old checkpoints to delete.
        """
        life = self.trial.run_chain()
        offers = self._first_and_last_save()
        if not life.saves_in_step:
            offers |= {offer + shift for offer in offers for shift in (-1, 1)}
        tears = frozenset(offer for offer in offers if 0 < offer < len(life.expected.streams[0]))
        return replace(self.trial.plan_saving_at([]), interruption=Interruption(tears=tears))

    def held_back(self) -> list[Restart]:
        if self.trial.run_chain().saves_in_step:
            return []
        # The reference cannot tell at exactly which batch a background save will show.
        copies = {offer + shift for offer in self._first_and_last_save() for shift in (0, 1, 2)}
        life = self.trial.run_chain(
            replace(self.trial.plan_saving_at(copies), interruption=Interruption(holds_saves=True))
        )
        restarts = (Restart(self.trial, copy) for copy in distinct(life))
        return list(filter(_has_resumed, restarts))

    def _first_and_last_save(self) -> set[int]:
        """Returns the positions of the first and the last save, preferring those that resume correctly."""
        resumed = resumed_copies(self.trial)
        correct = [restart for restart in resumed if restart.result.ok] or resumed
        return {restart.verdict.resume_position.written_at for restart in (correct[0], correct[-1])}

    def _ahead_of_a_log(self, restarts: list[Restart]) -> list[Restart]:
        """Returns further restarts from just before a save, if the script reads a log when it restarts.

        Such a job may take its position from the log, which is then furthest ahead of the checkpoint.
        """
        logs = self.trial.run_chain().files.logs
        resumed = list(filter(_has_resumed, restarts))
        if self.trial.needs.only or all(logs.isdisjoint(_files_read(restart)) for restart in resumed):
            return []
        saves = sorted({restart.verdict.resume_position.written_at for restart in resumed})
        ends = [*saves, len(self.trial.reference.history.streams[0])]
        offers = [after - 1 for before, after in pairwise(ends) if after - 1 > before]
        life = self.trial.run_chain(self.trial.plan_saving_at(offers[:1] + offers[-1:]))
        return [Restart(self.trial, copy) for copy in life.checkpoints()]

    def _early(self) -> list[Restart]:
        """Returns restarts that resumed near the middle of epochs 0 and 1, or else the last restart of all."""
        stream = self.trial.reference.history.streams[0]
        restarts = self._from_every_copy()
        early_epochs = stream.epochs[:-1][:2]  # never the last one
        middles = [span.start + len(span) // 2 for span in early_epochs]
        by_offer = {}
        for middle in middles or [len(stream) // 4]:
            # The nearest may be ambiguous, or hold no checkpoint yet.
            for restart in sorted(
                restarts[:-1] or restarts, key=lambda candidate: abs(candidate.checkpoint.offer - middle)
            ):
                if _has_resumed(restart) and restart.result.status != "inconclusive":
                    by_offer[restart.checkpoint.offer] = restart
                    break
        return list(by_offer.values()) or self.from_each()[-1:]

    def _saving_again(self, restart: Restart, *, soon: bool = True, later: bool = True) -> Restart:
        """Returns the restart with its folder copied at its next checkpoint, or at one in a later epoch, or both."""
        life = restart.checkpoint.run_chain
        start = restart.verdict.starts[0]
        stream = life.expected.streams[0]
        earliest = start + (1 if life.saves_in_step else 2)  # a save in the background shows a batch late
        changes = [position for position in life.files.changes(len(stream)) if position >= earliest]
        epoch = stream.epochs[min(stream.locate(start)[0] + 1, len(stream.epochs) - 1)]
        middle = (max(epoch.start, start) + epoch.stop) // 2
        nearest_to_middle = sorted(changes, key=lambda position: abs(position - middle))
        chosen = (changes[:1] if soon else []) + (nearest_to_middle[:1] if later else [])
        saves = frozenset(position - start for position in chosen)
        if self._following and saves:
            return replace(restart, saves=saves, stop_after=self._following.until_it_has_saved(start, max(saves)))
        return replace(restart, saves=saves)


def resumed_copies(trial: Trial) -> list[Restart]:
    """Returns the restarts of a script that resumed from a checkpoint. Raises `Blocked` for any other job."""
    if not trial.discovery_run.is_script:
        raise Blocked(skipped("only a script picks its own checkpoint"))
    source = Copies(trial)
    return list(filter(_has_resumed, source.from_each())) or source.correct_restarts()


def distinct(life: RunChain) -> list[Checkpoint]:
    """Returns the first copy of each state that a script's folder was in, except for empty ones."""
    firsts: dict[frozenset[Write], Checkpoint] = {}
    for copy in life.checkpoints():
        firsts.setdefault(frozenset(copy.files.values()), copy)
    return [copy for copy in firsts.values() if copy.files]


def _up_to_the_first_hang(restarts: Iterable[Restart]) -> list[Restart]:
    """Judges the restarts in order, and stops after one that hangs or that hits a limit of ours or of the machine.

    Raises `Blocked` if that happens before any has resumed.
    """
    tried = []
    for restart in restarts:
        tried.append(restart)
        history = restart.verdict.restarted
        if history.fault and is_stuck(history):
            if not any(map(_has_resumed, tried)):
                result = sanity.of_run_error(history.fault, history, f"after resuming {restart.checkpoint.cut}")
                raise Blocked(replace(result, plan=restart.plan))
            break
    return tried


def _with_a_checkpoint(tried: Sequence[Restart], stream: Stream) -> list[Restart]:
    """Returns the restarts whose copy held a checkpoint. Raises `Blocked` if the script seems to save none."""
    first_resumed = next(filter(_has_resumed, tried), None)
    if first_resumed:
        restarts = _with_files_like(first_resumed, tried)
    else:
        restarts = [restart for restart in tried if _looks_saved(restart) or restart.verdict.resume_position.loaded]
        if not restarts:
            raise Blocked(first_try.no_checkpoint(stream))
        if placeholder := _unmatched(restarts[-1]):
            raise Blocked(first_try.no_match(stream, placeholder))
    return [restart for restart in restarts if not _unmatched(restart)]


def _with_files_like(first: Restart, tried: Iterable[Restart]) -> list[Restart]:
    """Returns the restarts from `first` on, and earlier ones whose copy has the kinds of file that `first` needed."""
    restarts = []
    for restart in tried:
        copy, verdict = restart.checkpoint, restart.verdict
        # It may have loaded a save from before the first batch, which a background thread finished late.
        is_early = verdict.resume_position.loaded and not copy.run_chain.saves_in_step and not verdict.restarted.fault
        if copy.offer >= first.checkpoint.offer or (kinds(_needed(first)) <= kinds(copy.files) and not is_early):
            restarts.append(restart)
    return restarts


def _middle(items: Sequence[T]) -> T:
    return items[len(items) // 2]


def _needed(restart: Restart) -> list[str]:
    """Returns the files that a restart loaded, or all files of its copy if it was seen to load none."""
    return [write.path for write in restart.verdict.resume_position.loaded] or list(restart.checkpoint.files)


def _files_read(restart: Restart) -> set[str]:
    return restart.verdict.restarted.streams[0].facts.files_read


def _has_resumed(restart: Restart) -> bool:
    return bool(restart.verdict.resume_position.places)


def _looks_saved(restart: Restart) -> bool:
    """Whether the copy has a binary file where the job saves, which is likely to be a checkpoint."""
    copy = restart.checkpoint
    return bool(copy.run_chain.files.likely_checkpoints(copy.files.values()))


def _unmatched(restart: Restart) -> str | None:
    """Returns the placeholder in the restart's command that matched no file, if there is one."""
    return restart.verdict.restarted.streams[0].facts.script.unmatched
