"""Writes down a rank's batches and offers."""

from __future__ import annotations

import multiprocessing
import operator
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Protocol

import numpy
from xxhash import xxh3_64_intdigest

from ...disk.checkpoints import settle_links
from ...disk.journal import Journal, RunConfig, RunFolder
from ...errors import UsageError
from ...patching.patches import patch
from ...records.history import INDICES, OWN_LOOP, Batch, Facts, Field, plain_ids
from ..identity import this_rank
from ..injection.noise import Noise
from ..injection.tearing import Tearing
from .digest import digest_of, mixed
from .epoch_limit import EpochLimit
from .file_use import FileUse
from .indices import IndexTracker, Provenance
from .optimizers import Optimizers
from .own_state import OwnState
from .restoring import Restoring
from .rows import RowReader
from .saves import read_saves
from .state import StateWatch


class Stop(BaseException):
    """Ends a run that would not end. No `except Exception` in the user's loop swallows it."""


class Beside(Protocol):
    """What a script's batch has beside the inputs of the pass that takes its data."""

    later_inputs: dict[str, Any]
    operands: dict[str, Any]

    @property
    def in_place_of_inputs(self) -> list[str]: ...


class Recorder:
    def __init__(self, config: RunConfig, rank: int, folder: RunFolder, journal: Journal) -> None:
        self.config, self.plan, self.journal = config, config.plan, journal
        this_rank.rank, this_rank.pid = rank, os.getpid()
        self.noise = Noise(config.plan, rank, config.noise_seed)
        self.facts = Facts(workers=0)
        self.position = 0
        self.saving: int | None = None
        self.is_looking = False  # files that are read now are read by us
        self.misuse: UsageError | None = None  # kept, in case the user's loop swallows it
        self.folder = folder
        self._epoch_limit = EpochLimit(config.plan, config.epoch_timeout)
        self._offers = 0
        self._label: int | None = None
        self._own_state: OwnState | None = None
        self._rows = RowReader()
        self._indices: IndexTracker | None = None
        self._threads = threading.active_count()
        self._has_started_a_process = False
        self.cuts: list[int] = []  # the positions from which a restart may go on
        self._held: list[tuple[int, int, Batch]] | None = None
        self.optimizers = Optimizers()
        if self.plan.watch_state:
            StateWatch(self.plan, self.facts, self.optimizers, lambda: self.position, self.cuts)
        self._restoring = Restoring(self.facts) if self.plan.origin else None
        self.tearing: Tearing | None = None
        if self.plan.interruption.tears:
            self.tearing = Tearing(folder, self.plan, self.facts)
        if self.plan.origin and self.plan.origin.torn and folder.home == folder.path:
            self.watch_files(folder.path, (folder.resume_from.name, folder.output.name))
        os.register_at_fork(after_in_parent=self._note_a_process)
        patch(BaseProcess, "start").after(self._note_a_process)  # from Python 3.14 on, workers are not forked

    @property
    def rank(self) -> int:
        return this_rank.rank

    @property
    def earlier(self) -> int:
        """Batches that this rank saw in the runs before this one."""
        return self.plan.start[self.rank % len(self.plan.start)]

    @property
    def has_done_its_steps(self) -> bool:
        return self.plan.steps is not None and self.earlier + self.position >= self.plan.steps

    def adopt(self, functions: dict[str, Any]) -> None:
        """Takes the options that are functions, which could not be unpickled before the user's modules were there."""
        self.plan = replace(self.plan, **functions)
        if self.plan.ids is None:
            self._indices = self._indices or IndexTracker()

    def follow_batches(self, on_fetch: Callable[[Provenance, Any], None]) -> IndexTracker:
        """For a script, whose batches are not the loader's own, and which has its own limit on time."""
        self._indices = self._indices or IndexTracker()
        self._indices.on_fetch, self._epoch_limit.seconds = on_fetch, None
        return self._indices

    def watch_files(self, home: Path, names: tuple[str, ...]) -> FileUse:
        use = FileUse(home, names, self.folder.background_flag, lambda: self.position, lambda: self.is_looking)
        self.facts.files_read = use.read
        return use

    def in_own_process(self) -> bool:
        return this_rank.is_own_process

    def record(self, batch: Any, epoch: int) -> None:
        self.write(batch, epoch)
        self.go_on()

    def write(
        self, batch: Any, epoch: int, provenance: Provenance | None = None, beside: Beside | None = None
    ) -> Mapping[str, Field]:
        try:
            return self._write(batch, epoch, provenance, beside)
        except UsageError as error:
            self.misuse = error
            raise

    def go_on(self) -> None:
        self._refuse_endless()
        self.noise.step()

    def take_the_last_back(self) -> None:
        self.position -= 1
        self.journal.take_the_last_back()

    @contextmanager
    def recording(self, batch: Any, epoch: int) -> Iterator[dict[str, Any]]:
        """For a step that may give its model other data than it was handed. That goes into the dict, and counts too."""
        reached: dict[str, Any] = {}
        self._held = held = list[tuple[int, int, Batch]]()
        try:
            self.record(batch, epoch)
            yield reached
        finally:
            self._held = None
            for digest, key, described in held:
                handed = {field.digest for field in described.fields.values()}
                fields = digest_of({"model": reached}, self.plan.ignore).fields
                new = {name: field for name, field in fields.items() if field.digest not in handed}
                digest = mixed(digest, [field.digest for field in new.values()])
                self.journal.batch(epoch, digest, key, described._replace(fields={**described.fields, **new}))

    def checkpoint(self, save: Callable[[Path], object]) -> Path | None:
        if not callable(save):
            raise UsageError("job.checkpoint takes a function, which it may call with a folder to save in")
        if folder := self.offer():
            save(folder)
            self.saved()
        return folder

    def offer(self, first_in: Path | None = None) -> Path | None:
        """The folder to save in, if this offer is a chosen one. Call `saved` when that is done.

        `first_in` is where a trainer writes the checkpoint, before it is copied there.
        """
        if self.position:
            self._offers += 1
            self.journal.offer(self.position)
        elif self.facts.offered_at_start:
            return None
        else:
            self.facts.offered_at_start = True
        if self._offers not in self.plan.saves:
            return None
        self.saving = self._offers
        self.cuts.append(self.position)
        folder = self.folder.checkpoint(self._offers)
        folder.mkdir(exist_ok=True)
        if self.tearing:
            self.tearing.start((first_in or folder).parent, ((first_in or folder).name,), self._offers)
        return folder

    def call_it_usual(self) -> None:
        """The job itself is set up to save at the last offer."""
        self.facts.usual_offers.add(self._offers)

    def stop_tearing(self) -> None:
        if self.tearing:
            self.tearing.stop()

    def saved(self) -> None:
        self.stop_tearing()
        if self.saving is not None:
            self.facts.saved.add(self.saving)
            if self.folder.mark(f"saved-{self.saving}") == self.plan.ranks:
                settle_links(checkpoint := self.folder.checkpoint(self.saving))
                if self.plan.reads_saves:
                    self.read_saves(checkpoint.parent, {checkpoint.name: self.position})
        self.saving = None
        self.journal.beat()

    def read_saves(self, home: Path, written: Mapping[str, int]) -> None:
        self.facts.state.saves = read_saves(home, written, self.optimizers.shapes)

    def describe(self, loader: Any) -> None:
        """Takes the loader's word for its length and its workers, where it gives one."""
        if isinstance(workers := getattr(loader, "num_workers", None), int):
            self.facts.workers = workers
            self._has_started_a_process = False
        if getattr(loader, "batch_size", None) and isinstance(drops := getattr(loader, "drop_last", None), bool):
            self.facts.drops_last = drops
        self._epoch_limit.loader = loader

    def watch_own_state(self, loader: Any) -> None:
        if self.plan.saves and not self.plan.origin:
            self._own_state = OwnState(loader)

    def finish(self) -> Facts:
        if self.facts.driver == OWN_LOOP and self.has_done_its_steps:
            self.facts.step_bound = self.folder.read_flag("steps").exists()
        self.facts.unused_methods = self._own_state.unused() if self._own_state else []
        return self.facts

    def _write(self, batch: Any, epoch: int, provenance: Provenance | None, beside: Beside | None) -> dict[str, Field]:
        if epoch != self._label:
            self._enter(epoch)
        if self.position == 0 and self.config.sandbox:
            self.folder.note_the_first_batch()
        if self.position < 4:
            self._look_for_workers()
        if self.plan.probe.capture == (self.rank, self.position):
            self._capture(batch)
        infers = self._indices if self.plan.ids is None and self._rows.has_room else None
        digest, fields, ignored, locked = digest_of(batch, self.plan.ignore, self._rows.see if infers else None)
        self.facts.ignored |= ignored
        if beside:
            fields |= self._fields_beside(beside, tells_samples=bool(infers))
        views = self._rows.take()
        found = infers and (provenance or infers.provenance_of(batch))
        if found and self._restoring and not self.position:
            self._restoring.note_the_source(found.loader_pass.dataset)
        if found and found.whole and found.indices is not None:
            views[INDICES], self.facts.dataset_size = found.indices, len(found.dataset)
        ids = None if self.plan.ids is None else self._ids_of(self.plan.ids, batch, beside)
        key = locked if ids is None else xxh3_64_intdigest(ascii(ids).encode()) >> 1
        if self._held is None:
            self.journal.batch(epoch, digest, key, Batch(ids, fields, views))
        else:
            self._held.append((digest, key, Batch(ids, fields, views)))
        self.position += 1
        return fields

    def _fields_beside(self, beside: Beside, *, tells_samples: bool) -> dict[str, Field]:
        _, fields, ignored, _ = digest_of(beside.later_inputs, self.plan.ignore)
        for name, value in beside.operands.items():
            if names := {name, name.partition("@")[0]}.intersection(self.plan.ignore):
                ignored |= names
                continue
            is_telling = tells_samples and name in beside.in_place_of_inputs
            see = partial(_as_field, self._rows.see, name) if is_telling else None
            with suppress(UsageError, ValueError):  # a kind of tensor that cannot be compared, or not as one field
                (fields[name],) = digest_of(value, watch=see).fields.values()
        self.facts.ignored |= ignored
        return fields

    def _enter(self, epoch: int) -> None:
        try:
            self._label = operator.index(epoch)
        except TypeError:
            raise UsageError(f"job.record takes a whole number for epoch=, not {epoch!r}") from None
        self._epoch_limit.enter(self.position)

    @staticmethod
    def _ids_of(ids: Callable[[Any], Any], batch: Any, beside: Beside | None) -> tuple[Any, ...]:
        try:
            return plain_ids(ids(batch or beside.operands if beside else batch))
        except Exception as error:
            if beside and not batch:  # such as a penalty's own pass, which `ids` need not expect
                return ()
            raise UsageError(f"ids= failed on a batch: {type(error).__name__}: {error}") from None

    def _note_a_process(self, *about: object) -> None:
        self._has_started_a_process = True

    def _look_for_workers(self) -> None:
        # Threads count only if the factory asked how many to start: a progress bar is a thread too.
        threads = threading.active_count() > self._threads and self.folder.read_flag("workers").exists()
        if self.facts.workers == 0 and (self._has_started_a_process or threads or multiprocessing.active_children()):
            self.facts.workers = None

    def _capture(self, batch: Any) -> None:
        numbers: dict[str, list[Any]] = {}

        def keep(field: str, value: Any, digest: int) -> None:
            if (array := numpy.asarray(value)).dtype.kind in "biuf":
                numbers.setdefault(field, []).append(array.ravel())

        digest_of(batch, self.plan.ignore, keep)
        self.folder.captured.write_bytes(pickle.dumps({name: numpy.concatenate(n) for name, n in numbers.items()}))

    def _refuse_endless(self) -> None:
        most = self.plan.most_batches
        if most is None:
            if complaint := self._epoch_limit.complaint(self.position):
                self.misuse = UsageError(complaint)
                raise Stop
        elif self.position > most:
            raise Stop(f"was stopped after {self.position:,} batches, far more than the whole reference has")


def _as_field(see: Callable[[str, Any, int], None], name: str, field: str, value: Any, digest: int) -> None:
    see(name, value, digest)
