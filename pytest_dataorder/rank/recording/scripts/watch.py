"""Records a script's batches, and with each batch the weights and the output files at that moment.

`drivers/script.py` starts the `ScriptWatch`. It gets backward passes from `BatchWatch`, and writes batches to the
`Recorder` and everything else to `ScriptFacts`.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from itertools import count
from typing import Any

from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ....disk.folder_watch import FolderWatch
from ....disk.journal import SIGNAL_ARRIVED
from ....disk.snapshots import WATCHED
from ....errors import UsageError
from ....patching.torch_internals import LoaderPass, without_modes
from ....records.plan import WATCHED_FETCHES, Interruption, Reach
from ....records.training import Fetch, StepRecord
from ... import waits
from ...identity import this_rank
from ...injection.async_saves import AsyncSaveDelayer
from ...injection.preemption import arrives_from_the_top, has_handler, listen_for, signal_the_rank
from ..digest import digest_of
from ..file_use import report_reads_of_the_users_files
from ..indices import Provenance
from ..recorder import Recorder
from ..sketches import digest_of_weights, weights_of
from .batches import BatchWatch, Listeners
from .length import Length
from .passes import BatchReuseDetector, Example, Pass, WarmupDetector
from .steps import SAVE_SHOWS_WITHIN, StepLog
from .waiting import Lockstep, OtherWriters

_NO_FIELDS: frozenset[int] = frozenset()


class ScriptWatch:
    """Turns a script's backward passes into batches, and acts on the plan as each batch begins.

    It may copy the output folder as a checkpoint, tear a save, send a signal or end the run. `sign_off` writes the
    rank's results to disk. `claim_rank` is called when a process that is no rank yet begins to train, and returns
    whether it became one.
    """

    def __init__(self, recorder: Recorder, sign_off: Callable[[], None], claim_rank: Callable[[], bool]) -> None:
        plan, folder = recorder.plan, recorder.folder
        self._recorder = recorder
        self._facts = recorder.facts.script
        self._optimizers = recorder.optimizers
        self._sign_off = sign_off
        self._claim_rank = claim_rank
        self._files = recorder.watch_files(folder.home, WATCHED)
        if recorder.config.is_first:
            report_reads_of_the_users_files(folder, lambda: recorder.ignores_file_reads)
        self._watches_folder = plan.origin is None or bool(plan.saves)
        recorder.cuts += sorted(position - SAVE_SHOWS_WITHIN for position in plan.saves | plan.interruption.tears)
        if recorder.state_watch:
            recorder.state_watch.finds_batches = False
            recorder.state_watch.has_just_saved = lambda: self._files.last_written_at == recorder.position
        self._lockstep = Lockstep(folder, plan.ranks)
        self._folder_watch = FolderWatch(
            folder.home,
            last_copy=folder.resume_from if plan.origin else None,
            caches=folder.caches(),
            skips_data_sets=recorder.config.is_first and not plan.saves,
            lasting=recorder.config.lasting,
        )
        self._step_log = StepLog(self._facts.moments, self._folder_watch.writes, plan.saves)
        self._writers = OtherWriters(folder, self._folder_watch)
        self._save_delayer = (
            AsyncSaveDelayer(folder.home, lambda: recorder.position) if plan.interruption.holds_saves else None
        )
        self._saves_read: dict[str, int] = {}
        self._numbers = defaultdict[Any, int](count().__next__)  # numbers the loader passes and the datasets
        self._fetched: dict[tuple[LoaderPass, int], frozenset[int]] = {}
        self._last_provenance: Provenance | None = None
        self._parameters: list[Any] = []
        self._length = Length(recorder, self._folder_watch.writes)
        self._beaten_at = 0.0
        self._in_backward = False
        self._warmup_detector = WarmupDetector(self._optimizers)
        self._reuse_detector = BatchReuseDetector()
        self._passes: list[Pass] = []  # the backward passes of the current batch
        self._begun = 0  # batches, with those of a warm-up
        self._steps = self._stepped_at = 0  # all optimizers that step after one batch make one step
        self._is_idle = False  # the current backward pass does not count as training
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        tracker = recorder.follow_batches(self._note_fetch)
        listeners = Listeners(self._note_progress, self._before_backward, self._after_backward)
        self._partners = BatchWatch(
            tracker, self._facts.partners, listeners, as_locked=plan.counting.as_locked
        ).partners

    def sign_off(self) -> None:
        """Writes the results so far to disk, in case the process never gets to exit normally."""
        self.finish()
        self._sign_off()

    def finish(self) -> None:
        """Brings the facts up to date for the end of the run. It may be called more than once."""
        facts = self._facts
        last = self._last_provenance
        recorder = self._recorder
        facts.saves_in_step = self._files.saves_in_step
        facts.paths_written = self._files.written
        if last:  # a loop may stop at the loader's length, and never exhaust it
            pass_length = last.loader_pass.handed_over if last.loader_pass.exhausted else last.loader_pass.length
            facts.ended_a_pass = last.number + 1 == pass_length
        is_uninterrupted = recorder.plan.interruption == Interruption()
        if is_uninterrupted and recorder.facts.state.snapshots and self._saves_read != self._files.written:
            self._saves_read = dict(self._files.written)
            recorder.read_saves(recorder.folder.home, self._saves_read)
        if recorder.rank or not facts.moments:
            return
        if self._watches_folder:
            self._folder_watch.look(recorder.position)
        facts.writes = self._folder_watch.writes
        if self._facts.got_a_signal:
            with without_modes():
                facts.after_the_signal = None if self._in_backward else self._with_the_weights(StepRecord({}, 0, None))
            facts.folder_watch = self._folder_watch

    def _before_backward(self, new_pass: Pass) -> None:
        """Skips a backward pass, begins a batch with it or adds it to the last batch, as the plan's `counting` says."""
        recorder, counting = self._recorder, self._recorder.plan.counting
        step_record = StepRecord({}, 0, None, line=new_pass.line, modules=new_pass.modules)
        self._is_idle = step_record.place in counting.idle or self._facts.was_cut
        if self._is_idle or not (this_rank.is_claimed or self._claim_rank()):
            return
        if not self._facts.got_a_signal:
            recorder.journal.retract_the_ending()
        step_record = step_record._replace(
            freshness=self._reuse_detector.of(new_pass),
            undid_the_last=self._warmup_detector.before_backward(new_pass.calls),
        )
        if not (self._passes and step_record.kind in counting.joining):
            self._passes = [new_pass]
            if self._length.is_reached:
                self._end_early()
            elif not self._is_warming_up():
                self._begin_batch(step_record)
        elif recorder.position:
            self._passes.append(new_pass)
            recorder.take_the_last_back()
            self._record(self._facts.moments.pop())

    def _begin_batch(self, step_record: StepRecord) -> None:
        """Looks at the folder, records the new batch, and starts any interruption that is planned for it."""
        recorder, interruption = self._recorder, self._recorder.plan.interruption
        if self._watches_folder:
            self._look_at_folder(recorder.position)
        if self._length.is_too_long:
            self._facts.is_too_long = True
            self.sign_off()
            recorder.folder.stop.touch()
            waits.sleep_until_killed()
        if not recorder.position:
            self._partners.see_the_parameters(self._optimizers.parameters())
        if recorder.state_watch:
            recorder.state_watch.begin_batch()
        self._record(self._with_the_weights(step_record))
        self._step_log.forget_old_values(saves_in_step=self._files.saves_in_step)
        recorder.end_step()
        self._in_backward = True
        if recorder.tearing and recorder.position in interruption.tears:
            recorder.tearing.start(recorder.folder.home, WATCHED, recorder.position)
        if interruption.signal:
            self._preempt(interruption.signal, interruption.reach, recorder.position - 1 - interruption.signal_at)

    def _preempt(self, signal: int, reach: Reach, batches_late: int) -> None:
        """Sends the signal when it is due. `batches_late` counts from the planned batch, and is negative before it."""
        if reach == "top":
            if batches_late == 0:
                self._signal_the_top_process(signal)
            return
        if batches_late == 0:
            self._facts.has_handler = has_handler(signal)
            self._facts.got_a_signal = True
            self.sign_off()
            with self._together():
                pass
        is_behind = reach == "one ahead" and this_rank.rank < self._recorder.plan.ranks - 1
        if batches_late == int(is_behind):
            signal_the_rank(signal, with_workers=reach == "all")

    def _signal_the_top_process(self, signal: int) -> None:
        """Records whether the signal gets from there to the ranks, and ends the run."""
        folder = self._recorder.folder
        arrivals = listen_for(signal)
        self.sign_off()
        with self._together():
            pass
        if this_rank.rank == 0:
            if arrives_from_the_top(signal, arrivals):
                folder.mark(SIGNAL_ARRIVED)
            folder.stop.touch()
        waits.sleep_until_killed()

    def _end_early(self) -> None:
        """Ends the run. This is called as the first batch too many begins, so a save after the last one is complete."""
        recorder = self._recorder
        self._facts.was_cut = True
        self._is_idle = True
        self._facts.was_stopped_early = self._length.is_reached_early
        self._let_saves_finish(is_needed=not self._facts.was_stopped_early)
        with self._together():
            self.sign_off()
        if recorder.folder.mark("cut") == recorder.plan.ranks:
            recorder.folder.stop.touch()
        if not self._partners.is_a_later_stage:  # earlier pipeline stages get here only if the later ones go on
            waits.sleep_until_killed()

    def _record(self, step_record: StepRecord) -> None:
        recorder = self._recorder
        example = Example(self._passes)
        provenance = example.lead.provenance
        if provenance:
            self._last_provenance = provenance
            recorder.facts.workers = provenance.loader_pass.workers
            recorder.facts.drops_last = provenance.loader_pass.drops_last
        for backward_pass in self._passes:
            self._facts.lacks_operands |= backward_pass.lacks_operands
            for call in backward_pass.calls:
                self._facts.inputs_too_deep.update(call.too_deep)
        fields = recorder.write(example.inputs, 0, provenance, example)
        fetch = provenance and self._describe_fetch(provenance)
        self._step_log.append(step_record._replace(fetch=fetch, lineage=example.lineage(fields)))

    def _is_warming_up(self) -> bool:
        """Counts a batch and returns whether it belongs to the warm-up.

        This also discards the state that the warm-up recorded. A batch begins after its forward call and before its
        step, so its forward call is discarded now, and its step once the first real batch begins.
        """
        state = self._recorder.facts.state
        warm_up = self._recorder.plan.counting.warm_up
        left = warm_up - self._begun
        self._begun += 1
        if left > 0:
            state.forwards.clear()
        elif left == 0 and warm_up:
            state.steps.clear()
        return left > 0

    def _after_backward(self) -> None:
        if not self._is_idle:
            self._in_backward = False
            self._warmup_detector.after_backward()
            if self._recorder.state_watch:
                self._recorder.state_watch.after_backward()
            self._sign_off_if_signalled()

    def _together(self) -> AbstractContextManager[None]:
        """Holds the ranks together. A later pipeline stage does not wait, because its backward pass comes first."""
        return self._lockstep.together(goes_first=self._partners.is_a_later_stage)

    def _before_step(self, *about: object) -> None:
        if self._partners.is_a_later_stage:
            self._lockstep.fall_in()
        if self._facts.was_cut:
            waits.sleep_until_killed()

    def _after_step(self, *about: object) -> None:
        self._steps += self._stepped_at != self._recorder.position
        self._stepped_at = self._recorder.position
        self._warmup_detector.after_step()
        self._sign_off_if_signalled()

    def _sign_off_if_signalled(self) -> None:
        """Keeps the results on disk up to date after a signal, since the rank may then die at any moment."""
        if self._facts.got_a_signal:
            self.sign_off()

    def _look_at_folder(self, position: int) -> None:
        """Has rank 0 note which files changed, and copy the folder if the plan wants a checkpoint at `position`."""
        recorder = self._recorder
        takes_a_copy = position in recorder.plan.saves
        self._let_saves_finish(is_needed=takes_a_copy or position in recorder.plan.interruption.tears)
        with self._together():
            if recorder.rank == 0:
                self._folder_watch.glance(position, self._files.written_lately(position))
                snapshot = recorder.folder.checkpoint(position)
                if takes_a_copy and self._folder_watch.copy(position, snapshot, self._writers.were_idle):
                    recorder.facts.saved.add(position)

    def _let_saves_finish(self, *, is_needed: bool) -> None:
        """Releases any delayed save, waits for background saves if `is_needed`, and stops tearing."""
        self._recorder.ignores_file_reads = True
        if self._save_delayer:
            self._save_delayer.release()
        if is_needed:
            self._writers.wait()
        self._recorder.stop_tearing()

    def _with_the_weights(self, step_record: StepRecord) -> StepRecord:
        """Adds the number of optimizer steps so far, and on rank 0 a sample of the trained weights."""
        step_record = step_record._replace(optimizer_steps=self._steps)
        if self._recorder.rank:
            return step_record
        if not self._parameters:  # for a script that updates them without an optimizer
            calls = self._passes[0].calls
            self._parameters = [param for call in calls for param in call.module.parameters() if param.requires_grad]
        named = self._optimizers.named(self._optimizers.parameters() or self._parameters)
        weights = weights_of([parameter for _, parameter in named])
        return step_record._replace(weights=weights, weights_digest=digest_of_weights(weights))

    def _describe_fetch(self, provenance: Provenance) -> Fetch:
        dataset = self._numbers[id(provenance.dataset)]
        epoch = self._numbers[provenance.loader_pass]
        fields = self._fetched.get((provenance.loader_pass, provenance.number), _NO_FIELDS)
        return Fetch(dataset, epoch, provenance.number, provenance.whole, fields)

    def _note_fetch(self, provenance: Provenance, batch: Any) -> None:
        """Keeps the digests of a loader's first batches, to link them to what `DatasetRngWatch` records."""
        self._note_progress()
        if self._recorder.plan.watch_dataset_rngs and provenance.number < WATCHED_FETCHES * max(
            1, provenance.loader_pass.workers
        ):
            with suppress(UsageError), without_modes():
                fields = digest_of(batch, self._recorder.plan.ignore).fields.values()
                self._fetched[provenance.loader_pass, provenance.number] = frozenset(field.digest for field in fields)

    def _note_progress(self) -> None:
        """Sends a heartbeat and checks the time limit. Evaluating, or skipping to the saved place, is progress too."""
        now = time.monotonic()
        recorder = self._recorder
        if now - self._beaten_at < waits.BEAT:
            return
        self._beaten_at = now
        recorder.journal.beat()
        if this_rank.is_claimed:
            self._length.refuse_endless()
