"""Records a script's batches, and with each the weights and the files as they stand."""

from __future__ import annotations

import time
from collections import defaultdict
from contextlib import suppress
from itertools import count
from typing import Any

from ...errors import UsageError
from ...model.plan import WATCHED_FETCHES
from ...model.training import Fetch, Moment, Weights
from ...words import count as counted
from ..digest import digest_of
from ..indices import Provenance, joined
from ..on_cpu.devices import OnCpu
from ..optimizers import Optimizers
from ..recorder import Recorder, Stop
from ..torch_internals import LoaderPass, without_modes
from .batches import BatchWatch, Call, batch_of
from .file_events import FileEvents
from .folder_watch import FolderWatch
from .lockstep import Lockstep
from .weights import sketch

_BEAT_SECONDS = 0.2


class ScriptWatch:
    def __init__(self, recorder: Recorder, mode: OnCpu) -> None:
        plan = recorder.plan
        self._recorder, self._facts = recorder, recorder.facts.script
        self._optimizers, self._events = Optimizers(), FileEvents(recorder.folder)
        self._looks = plan.origin is None or bool(plan.saves)
        self._lockstep = Lockstep(recorder.folder, recorder.rank, plan.ranks)
        self._folder_watch = FolderWatch(recorder.folder, recorder.journal.beat)
        self._numbers = defaultdict[Any, int](count().__next__)  # for passes and datasets
        self._fetched: dict[tuple[LoaderPass, int], frozenset[int]] = {}
        self._last: Provenance | None = None
        self._parameters: list[Any] = []
        self._started_at: float | None = None
        self._beaten_at = 0.0
        BatchWatch(mode, recorder.follow_batches(self._note_fetch), self._record, self._note_progress)

    def finish(self) -> None:
        facts, last = self._facts, self._last
        facts.read, facts.saves_in_step = self._events.read, self._events.saves_in_step
        facts.ended_a_pass = bool(
            last and last.loader_pass.exhausted and last.number + 1 == last.loader_pass.handed_over
        )
        if self._recorder.rank == 0:
            if self._looks and facts.moments:
                self._folder_watch.look(self._recorder.position)
            facts.writes = self._folder_watch.writes

    def _record(self, calls: list[Call]) -> None:
        recorder, position = self._recorder, self._recorder.position
        self._events.notes_reads = False
        recorder.journal.go_on()
        if position in recorder.plan.saves:
            self._folder_watch.await_other_writers()
        if self._looks:
            with self._lockstep.together():
                if recorder.rank == 0:
                    self._folder_watch.look(position)
                    if position in recorder.plan.saves and self._folder_watch.copy(position):
                        recorder.facts.saved.add(position)
        found = joined([call.provenance for call in calls if call.provenance])
        self._facts.moments.append(Moment(self._weights(calls), self._optimizers.steps, found and self._fetch(found)))
        if found:
            self._last = found
            recorder.facts.workers, recorder.facts.drops_last = found.loader_pass.workers, found.loader_pass.drops_last
        recorder.record(batch_of(calls), 0, found)

    def _weights(self, calls: list[Call]) -> Weights:
        if self._recorder.rank:
            return {}
        if not self._parameters:  # for a script that updates them without an optimizer
            self._parameters = [each for call in calls for each in call.module.parameters() if each.requires_grad]
        return sketch(self._optimizers.parameters() or self._parameters)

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
        if now - self._beaten_at < _BEAT_SECONDS:
            return
        self._beaten_at, self._started_at = now, self._started_at or now
        recorder.journal.beat()
        if (limit := recorder.config.script_timeout) and now - self._started_at > limit:
            recorder.misuse = UsageError(
                f"the script is too long to run many times over: no end after {counted(recorder.position, 'batch')} "
                f"and {limit:g} s; shrink it to a few dozen steps of a tiny model, or raise --dataorder-epoch-timeout"
            )
            raise Stop
