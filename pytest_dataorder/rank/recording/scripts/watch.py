"""Records a script's batches, and with each the weights and the files as they stand."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from itertools import count
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ....disk.folder_watch import FolderWatch
from ....disk.snapshots import WATCHED
from ....errors import UsageError
from ....patching.torch_internals import LoaderPass, without_modes
from ....records.plan import WATCHED_FETCHES, Interruption, Reach
from ....records.training import Fetch, StepRecord, Weights
from ... import waits
from ...identity import this_rank
from ...injection.async_saves import AsyncSaveDelayer
from ...injection.preemption import has_handler, signal_the_rank
from ..digest import digest_of
from ..indices import Provenance
from ..recorder import Recorder
from ..sketches import weights_of
from .batches import BatchWatch, Listeners
from .length import Length
from .lockstep import Lockstep
from .passes import BatchReuseDetector, Example, Pass
from .warmup import WarmupDetector
from .writers import OtherWriters

_SAVE_SHOWS_WITHIN = 10  # batches. A copy of the folder may hold an older step, as after a save in the background


class ScriptWatch:
    def __init__(self, recorder: Recorder, sign_off: Callable[[], None], claim_rank: Callable[[], bool]) -> None:
        plan, folder = recorder.plan, recorder.folder
        self._recorder, self._facts, self._optimizers = recorder, recorder.facts.script, recorder.optimizers
        self._sign_off, self._claim_rank = sign_off, claim_rank
        self._files = recorder.watch_files(folder.home, WATCHED)
        self._looks = plan.origin is None or bool(plan.saves)
        recorder.cuts += sorted(position - _SAVE_SHOWS_WITHIN for position in plan.saves | plan.interruption.tears)
        self._lockstep = Lockstep(folder, plan.ranks)
        self._folder_watch = FolderWatch(
            folder.home,
            last_copy=folder.resume_from if plan.origin else None,
            caches=folder.caches(),
            skips_data_sets=recorder.config.is_first and not plan.saves,
        )
        self._writers = OtherWriters(folder, self._folder_watch)
        self._holding = (
            AsyncSaveDelayer(folder.home, lambda: recorder.position) if plan.interruption.holds_saves else None
        )
        self._read: dict[str, int] = {}
        self._numbers = defaultdict[Any, int](count().__next__)  # for passes and datasets
        self._fetched: dict[tuple[LoaderPass, int], frozenset[int]] = {}
        self._last: Provenance | None = None
        self._parameters: list[Any] = []
        self._length = Length(recorder, self._folder_watch.writes)
        self._beaten_at = 0.0
        self._in_backward = False
        self._undoing, self._freshening = WarmupDetector(self._optimizers), BatchReuseDetector()
        self._batch: list[Pass] = []
        self._begun = 0  # batches, with those of a warm-up
        self._steps = self._stepped_at = 0  # all optimizers that step after one batch make one step
        self._is_idle = False
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        tracker = recorder.follow_batches(self._note_fetch)
        listeners = Listeners(self._note_progress, self._before_backward, self._after_backward)
        self._partners = BatchWatch(
            tracker, self._facts.partners, listeners, as_locked=plan.counting.as_locked
        ).partners

    def sign_off(self) -> None:
        self.finish()
        self._sign_off()

    def finish(self) -> None:
        facts, last, recorder = self._facts, self._last, self._recorder
        facts.saves_in_step = self._files.saves_in_step
        if last:  # a loop may stop at the loader's length, and never exhaust it
            whole = last.loader_pass.handed_over if last.loader_pass.exhausted else last.loader_pass.length
            facts.ended_a_pass = last.number + 1 == whole
        is_calm = recorder.plan.interruption == Interruption()
        if is_calm and recorder.facts.state.steps and self._read != self._files.written:
            self._read = dict(self._files.written)
            recorder.read_saves(recorder.folder.home, self._read)
        if recorder.rank or not facts.moments:
            return
        if self._looks:
            self._folder_watch.look(recorder.position)
        facts.writes = self._folder_watch.writes
        if self._facts.got_a_signal:
            with without_modes():
                facts.after_the_signal = None if self._in_backward else StepRecord(self._weights(), self._steps, None)
            facts.folder_watch = self._folder_watch

    def _before_backward(self, new: Pass) -> None:
        recorder, counting = self._recorder, self._recorder.plan.counting
        moment = StepRecord({}, 0, None, line=new.line, modules=new.modules)
        self._is_idle = moment.place in counting.idle or self._facts.was_cut
        if self._is_idle or not (this_rank.is_claimed or self._claim_rank()):
            return
        if not self._facts.got_a_signal:
            recorder.journal.go_on()
        moment = moment._replace(
            freshness=self._freshening.of(new), undid_the_last=self._undoing.before_backward(new.calls)
        )
        if not (self._batch and moment.kind in counting.joining):
            self._batch = [new]
            if self._length.is_reached:
                self._cut()
            elif not self._is_warming_up():
                self._begin(moment)
        elif recorder.position:
            self._batch.append(new)
            recorder.take_the_last_back()
            self._record(self._facts.moments.pop())

    def _begin(self, moment: StepRecord) -> None:
        recorder, interruption = self._recorder, self._recorder.plan.interruption
        if self._looks:
            self._look(recorder.position)
        if self._length.is_too_long:
            self._facts.is_too_long = True
            self.sign_off()
            recorder.folder.stop.touch()
            waits.for_the_end()
        if not recorder.position:
            self._partners.see_the_parameters(self._optimizers.parameters())
        self._record(moment._replace(weights=self._weights(), optimizer_steps=self._steps))
        recorder.go_on()
        self._in_backward = True
        if recorder.tearing and recorder.position in interruption.tears:
            recorder.tearing.start(recorder.folder.home, WATCHED, recorder.position)
        if interruption.signal:
            self._preempt(interruption.signal, interruption.reach, recorder.position - 1 - interruption.signal_at)

    def _preempt(self, signal: int, reach: Reach, batches_late: int) -> None:
        if batches_late == 0:
            self._facts.got_a_signal, self._facts.has_handler = True, has_handler(signal)
            self.sign_off()
            with self._together():
                pass
        is_behind = reach == "one ahead" and this_rank.rank < self._recorder.plan.ranks - 1
        if batches_late == int(is_behind):
            signal_the_rank(signal, with_workers=reach == "all")

    def _cut(self) -> None:
        """As the first batch too many begins, so that a save after the last one is complete."""
        recorder, self._facts.was_cut, self._is_idle = self._recorder, True, True
        self._facts.was_stopped_early = self._length.is_reached_early
        self._let_saves_finish(is_needed=not self._facts.was_stopped_early)
        with self._together():
            self.sign_off()
        if recorder.folder.mark("cut") == recorder.plan.ranks:
            recorder.folder.stop.touch()
        if not self._partners.is_a_later_stage:  # the others get here only if such a one goes on
            waits.for_the_end()

    def _record(self, moment: StepRecord) -> None:
        recorder, example = self._recorder, Example(self._batch)
        if found := example.lead.provenance:
            self._last = found
            recorder.facts.workers, recorder.facts.drops_last = found.loader_pass.workers, found.loader_pass.drops_last
        fields = recorder.write(example.inputs, 0, found, example)
        self._facts.moments.append(moment._replace(fetch=found and self._fetch(found), lineage=example.lineage(fields)))

    def _is_warming_up(self) -> bool:
        """Counts a batch, and forgets what a warm-up did. It begins after its forward call and before its step."""
        state, warm_up = self._recorder.facts.state, self._recorder.plan.counting.warm_up
        left, self._begun = warm_up - self._begun, self._begun + 1
        if left > 0:
            state.forwards.clear()
        elif left == 0 and warm_up:
            state.steps.clear()
        return left > 0

    def _after_backward(self) -> None:
        if not self._is_idle:
            self._in_backward = False
            self._undoing.after_backward()
            self._keep_word()

    def _together(self) -> AbstractContextManager[None]:
        """A later stage of a pipeline has its backward pass first."""
        return self._lockstep.together(goes_first=self._partners.is_a_later_stage)

    def _before_step(self, *about: object) -> None:
        if self._partners.is_a_later_stage:
            self._lockstep.fall_in()
        if self._facts.was_cut:
            waits.for_the_end()

    def _after_step(self, *about: object) -> None:
        self._steps += self._stepped_at != self._recorder.position
        self._stepped_at = self._recorder.position
        self._undoing.after_step()
        self._keep_word()

    def _keep_word(self) -> None:
        """After a signal the rank may die at any moment."""
        if self._facts.got_a_signal:
            self.sign_off()

    def _look(self, position: int) -> None:
        recorder, copies = self._recorder, position in self._recorder.plan.saves
        self._let_saves_finish(is_needed=copies or position in recorder.plan.interruption.tears)
        with self._together():
            if recorder.rank == 0:
                self._folder_watch.look(position)
                snapshot = recorder.folder.checkpoint(position)
                if copies and self._folder_watch.copy(position, snapshot, self._writers.were_idle):
                    recorder.facts.saved.add(position)

    def _let_saves_finish(self, *, is_needed: bool) -> None:
        self._recorder.is_looking = True
        if self._holding:
            self._holding.release()
        if is_needed:
            self._writers.wait()
        self._recorder.stop_tearing()

    def _weights(self) -> Weights:
        if self._recorder.rank:
            return {}
        if not self._parameters:  # for a script that updates them without an optimizer
            calls = self._batch[0].calls
            self._parameters = [each for call in calls for each in call.module.parameters() if each.requires_grad]
        return weights_of(self._optimizers.parameters() or self._parameters)

    def _fetch(self, found: Provenance) -> Fetch:
        dataset, epoch = self._numbers[id(found.dataset)], self._numbers[found.loader_pass]
        fields = self._fetched.get((found.loader_pass, found.number), frozenset())
        return Fetch(dataset, epoch, found.number, found.whole, fields)

    def _note_fetch(self, found: Provenance, batch: Any) -> None:
        self._note_progress()
        if self._recorder.plan.watch_draws and found.number < WATCHED_FETCHES * max(1, found.loader_pass.workers):
            with suppress(UsageError), without_modes():
                fields = digest_of(batch, self._recorder.plan.ignore).fields.values()
                self._fetched[found.loader_pass, found.number] = frozenset(field.digest for field in fields)

    def _note_progress(self) -> None:
        """An evaluation, or skipping to the saved place, is progress too."""
        now, recorder = time.monotonic(), self._recorder
        if now - self._beaten_at < waits.BEAT:
            return
        self._beaten_at = now
        recorder.journal.beat()
        if this_rank.is_claimed:
            self._length.refuse_endless()
