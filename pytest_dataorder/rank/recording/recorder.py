"""Records one rank's batches and offers, for the checks to compare once the run has ended.

The drivers, `job.record` and `ScriptWatch` call the `Recorder`. Batches and offers go to the rank's journal on disk at
once. Everything else is collected in `Facts`, which `finish` returns.

An offer is a point at which the job could save. A position is the number of batches that this run has recorded.
"""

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
from ...patching.torch_internals import before_each_iterator
from ...records.history import INDICES, OWN_LOOP, Batch, Facts, Field, plain_ids
from ..identity import this_rank
from ..injection.noise import Noise
from ..injection.tearing import Tearing
from .digest import digest_of, mixed
from .epoch_limit import EpochLimit
from .file_use import FileUse
from .indices import IndexTracker, Provenance
from .optimizers import Optimizers
from .pipeline.watch import VariableWatch
from .restoring import OwnState, Restoring
from .rows import RowReader
from .saves import read_saves
from .skipping import SkipCounter
from .state import StateWatch


class Stop(BaseException):
    """Ends a run that would not end. No `except Exception` in the user's loop swallows it."""


class ExtraFields(Protocol):
    """The data in a script's batch other than the inputs of its leading backward pass.

    `scripts.passes.Example` implements this and explains the attributes.
    """

    later_inputs: dict[str, Any]
    operands: dict[str, Any]

    @property
    def in_place_of_inputs(self) -> list[str]: ...


class Recorder:
    """Records the batches and offers of one rank in one run, and owns the watchers that the plan asks for.

    A driver calls `record` for each batch, and `offer` wherever the job could save. If that returns a folder, the
    driver saves there and calls `saved`. `finish` ends the run.
    """

    def __init__(self, config: RunConfig, rank: int, folder: RunFolder, journal: Journal) -> None:
        self.config = config
        self.plan = config.plan
        self.journal = journal
        this_rank.rank, this_rank.pid = rank, os.getpid()
        self.noise = Noise(config.plan, rank, config.noise_seed)
        self.facts = Facts(workers=0)
        self.has_real_gpus = False  # set as the rank starts
        self.position = 0
        self.saving: int | None = None  # the number of the offer whose save is under way
        self.ignores_file_reads = False  # while True, file reads are the plugin's and not the job's
        self.misuse: UsageError | None = None  # kept, in case the user's loop swallows it
        self.folder = folder
        self._epoch_limit = EpochLimit(config.plan, config.epoch_timeout)
        self._offers = 0
        self._epoch_label: int | None = None
        self._own_state: OwnState | None = None
        self._rows = RowReader()
        self._indices: IndexTracker | None = None
        self._skip_counter: SkipCounter | None = SkipCounter()
        self._threads_at_start = threading.active_count()
        self._has_started_a_process = False
        self.cuts: list[int] = []  # the positions from which a restart may resume
        self._deferred: list[tuple[int, int, Batch]] | None = None  # batches that `recording` has yet to write
        self.optimizers = Optimizers()
        self.state_watch: StateWatch | None = None
        if self.plan.watch_state:
            self.state_watch = StateWatch(self.plan, self.facts, self.optimizers, lambda: self.position, self.cuts)
        self._restoring = Restoring(self.facts, lambda: self.position) if self.plan.origin else None
        self.tearing: Tearing | None = None
        if self.plan.interruption.tears:
            self.tearing = Tearing(folder, self.plan, self.facts)
        if self.plan.origin and self.plan.origin.torn and folder.home == folder.path:
            self.watch_files(folder.path, (folder.resume_from.name, folder.output.name))
        variables = self.plan.probe.variables
        self._variable_watch = VariableWatch(variables, folder, self.facts) if variables else None
        before_each_iterator(self._note_persistent_workers)
        os.register_at_fork(after_in_parent=self._note_a_process)
        patch(BaseProcess, "start").after(self._note_a_process)  # from Python 3.14 on, workers are not forked

    @property
    def rank(self) -> int:
        return this_rank.rank

    @property
    def earlier(self) -> int:
        """The number of batches that this rank saw in the runs before this one."""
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
        """Starts tracking DataLoader batches for a script, whose recorded batches are not the loader's own.

        This also turns off the time limit for an epoch, because a script has its own limit.
        """
        self._indices = self._indices or IndexTracker()
        self._indices.on_fetch = on_fetch
        self._epoch_limit.seconds = None
        return self._indices

    def watch_files(self, home: Path, names: tuple[str, ...]) -> FileUse:
        """Starts noting which files the job reads and writes in the entries of `home` that `names` lists."""
        use = FileUse(home, names, self.folder.background_flag, lambda: self.position, lambda: self.ignores_file_reads)
        self.facts.files_read = use.read
        return use

    def in_own_process(self) -> bool:
        """True in the rank's own process, and False in its forks, such as DataLoader workers."""
        return this_rank.is_own_process

    def record(self, batch: Any, epoch: int) -> None:
        self.write(batch, epoch)
        self.end_step()

    def write(
        self, batch: Any, epoch: int, provenance: Provenance | None = None, extra: ExtraFields | None = None
    ) -> Mapping[str, Field]:
        """Records a batch and returns its fields. The caller has to call `end_step` before the next batch."""
        try:
            return self._write(batch, epoch, provenance, extra)
        except UsageError as error:
            self.misuse = error
            raise

    def end_step(self) -> None:
        """Ends a step: stops the run if it looks endless, and otherwise advances the global RNGs as dropout would."""
        self._refuse_endless()
        self.noise.step()

    def take_the_last_back(self) -> None:
        """Removes the last batch, so that it can be recorded again with the data of a further backward pass."""
        self.position -= 1
        self.journal.take_the_last_back()

    @contextmanager
    def recording(self, batch: Any, epoch: int) -> Iterator[dict[str, Any]]:
        """Records a batch around a step that may give its model other data than the step was handed.

        The caller puts the model's real inputs into the yielded dict. Those that differ from the batch become further
        fields of it.
        """
        model_inputs: dict[str, Any] = {}
        self._deferred = deferred = list[tuple[int, int, Batch]]()
        try:
            self.record(batch, epoch)
            yield model_inputs
        finally:
            self._deferred = None
            for digest, key, described in deferred:
                handed = {field.digest for field in described.fields.values()}
                fields = digest_of({"model": model_inputs}, self.plan.ignore).fields
                new_fields = {name: field for name, field in fields.items() if field.digest not in handed}
                digest = mixed(digest, [field.digest for field in new_fields.values()])
                self.journal.batch(epoch, digest, key, described._replace(fields={**described.fields, **new_fields}))

    def checkpoint(self, save: Callable[[Path], object]) -> Path | None:
        """Makes an offer, and calls `save` if the plan saves at it. Returns the folder that was saved in, or None."""
        if not callable(save):
            raise UsageError("job.checkpoint takes a function, which it may call with a folder to save in")
        if folder := self.offer():
            save(folder)
            self.saved()
        return folder

    def offer(self, first_in: Path | None = None) -> Path | None:
        """Notes that the job could save here. Returns the folder to save in if the plan saves here, or else None.

        Call `saved` when the save is done. `first_in` is where a trainer writes the checkpoint before it is copied to
        the returned folder.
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
            written_in = first_in or folder
            self.tearing.start(written_in.parent, (written_in.name,), self._offers)
        return folder

    def mark_offer_as_scheduled(self) -> None:
        """Notes that the job's own settings would have saved at the latest offer."""
        self.facts.usual_offers.add(self._offers)

    def stop_tearing(self) -> None:
        if self.tearing:
            self.tearing.stop()

    def saved(self) -> None:
        """Ends this rank's save. The last rank to finish settles the checkpoint's links and, if asked, reads it."""
        self.stop_tearing()
        if self.saving is not None:
            self.facts.saved.add(self.saving)
            if self.folder.mark(f"saved-{self.saving}") == self.plan.ranks:
                checkpoint = self.folder.checkpoint(self.saving)
                settle_links(checkpoint)
                if self.plan.reads_saves:
                    self.read_saves(checkpoint.parent, {checkpoint.name: self.position})
        self.saving = None
        self.journal.beat()

    def read_saves(self, home: Path, written: Mapping[str, int]) -> None:
        self.facts.state.saves = read_saves(home, written, self.optimizers.shapes)

    def describe(self, loader: Any) -> None:
        """Notes the loader's `num_workers` and `drop_last` if it has them, and keeps it to ask for its length."""
        if isinstance(workers := getattr(loader, "num_workers", None), int):
            self.facts.workers = workers
            self._has_started_a_process = False
        if getattr(loader, "batch_size", None):
            drop_last = getattr(loader, "drop_last", None)
            if isinstance(drop_last, bool):
                self.facts.drops_last = drop_last
        self._epoch_limit.loader = loader

    def watch_own_state(self, loader: Any) -> None:
        """If the run saves and is no restart, starts checking whether the loader's own save methods are ever called."""
        if self.plan.saves and not self.plan.origin:
            self._own_state = OwnState(loader)

    def finish(self) -> Facts:
        if self.facts.driver == OWN_LOOP and self.has_done_its_steps:
            self.facts.step_bound = self.folder.read_flag("steps").exists()
        self.facts.unused_methods = self._own_state.unused() if self._own_state else []
        return self.facts

    def _write(
        self, batch: Any, epoch: int, provenance: Provenance | None, extra: ExtraFields | None
    ) -> dict[str, Field]:
        if epoch != self._epoch_label:
            self._enter_epoch(epoch)
        if self.position == 0 and self.config.sandbox:
            self.folder.note_the_first_batch()
        if self.position < 4:
            self._look_for_workers()
        if self.plan.probe.capture == (self.rank, self.position):
            self._capture(batch)
        if self._variable_watch:
            self._variable_watch.note_a_batch(self.position, batch, provenance)
        # Without `ids=`, samples are identified by their dataset indices and by the batch's rows.
        tracker = self._indices if self.plan.ids is None and self._rows.has_room else None
        digest, fields, ignored, locked = digest_of(batch, self.plan.ignore, self._rows.see if tracker else None)
        self.facts.ignored |= ignored
        if extra:
            fields |= self._digest_extra_fields(extra, tells_samples=bool(tracker))
        views = self._rows.take()
        source = (provenance or tracker.provenance_of(batch)) if tracker else None
        if source and self.facts.workers is None:  # an own loop does not show us its loader
            self.facts.workers = source.loader_pass.workers or None
        if source and self._restoring and not self.position:
            self._restoring.note_the_source(source.loader_pass.dataset)
        if self._skip_counter:
            self.facts.read_before_training = self._skip_counter.finish(provenance or source)
            self._skip_counter = None
        if source and source.whole and source.indices is not None:
            views[INDICES], self.facts.dataset_size = source.indices, len(source.dataset)
        ids = None if self.plan.ids is None else self._ids_of(self.plan.ids, batch, extra)
        key = locked if ids is None else xxh3_64_intdigest(ascii(ids).encode()) >> 1
        if self._deferred is None:
            self.journal.batch(epoch, digest, key, Batch(ids, fields, views))
        else:
            self._deferred.append((digest, key, Batch(ids, fields, views)))
        self.position += 1
        return fields

    def _digest_extra_fields(self, extra: ExtraFields, *, tells_samples: bool) -> dict[str, Field]:
        """Returns the fields for the inputs of a batch's other backward passes, and for operands such as labels."""
        _, fields, ignored, _ = digest_of(extra.later_inputs, self.plan.ignore)
        for name, value in extra.operands.items():
            if ignored_names := {name, name.partition("@")[0]}.intersection(self.plan.ignore):
                ignored |= ignored_names
                continue
            # Labels identify no samples, but they may hold the last token of each row.
            read = self._rows.see if name in extra.in_place_of_inputs else self._rows.see_tokens
            see = partial(_as_field, read, name) if tells_samples else None
            with suppress(UsageError, ValueError):  # a kind of tensor that cannot be compared, or not as one field
                (fields[name],) = digest_of(value, watch=see).fields.values()
        self.facts.ignored |= ignored
        return fields

    def _enter_epoch(self, epoch: int) -> None:
        try:
            self._epoch_label = operator.index(epoch)
        except TypeError:
            raise UsageError(f"job.record takes a whole number for epoch=, not {epoch!r}") from None
        self._epoch_limit.enter(self.position)

    @staticmethod
    def _ids_of(ids: Callable[[Any], Any], batch: Any, extra: ExtraFields | None) -> tuple[Any, ...]:
        """Calls the user's `ids=` function on the batch, or on its operands if a script's batch has no inputs."""
        try:
            data = batch
            if extra:
                data = batch or extra.operands
            return plain_ids(ids(data))
        except Exception as error:
            if extra and not batch:  # such as a penalty's own pass, which `ids` need not expect
                return ()
            raise UsageError(f"ids= failed on a batch: {type(error).__name__}: {error}") from None

    def _note_persistent_workers(self, loader: Any) -> None:
        self.facts.has_persistent_workers |= bool(getattr(loader, "persistent_workers", False))

    def _note_a_process(self, *about: object) -> None:
        self._has_started_a_process = True

    def _look_for_workers(self) -> None:
        """Sets the number of workers to None (unknown) if none were declared but some seem to be running."""
        # Threads count only if the factory asked how many to start: a progress bar is a thread too.
        threads = threading.active_count() > self._threads_at_start and self.folder.read_flag("workers").exists()
        if self.facts.workers == 0 and (self._has_started_a_process or threads or multiprocessing.active_children()):
            self.facts.workers = None

    def _capture(self, batch: Any) -> None:
        """Writes all numeric values of the batch to a file, field by field, for a diagnosis."""
        numbers: dict[str, list[Any]] = {}

        def keep(field: str, value: Any, digest: int) -> None:
            if (array := numpy.asarray(value)).dtype.kind in "biuf":
                numbers.setdefault(field, []).append(array.ravel())

        digest_of(batch, self.plan.ignore, keep)
        flat_fields = {name: numpy.concatenate(arrays) for name, arrays in numbers.items()}
        self.folder.captured.write_bytes(pickle.dumps(flat_fields))

    def _refuse_endless(self) -> None:
        """Raises `Stop` if the run is past the plan's limit on batches or, without one, past the epoch's time limit."""
        most = self.plan.most_batches
        if most is None:
            if complaint := self._epoch_limit.complaint(self.position):
                self.misuse = UsageError(complaint)
                raise Stop
        elif self.position > most:
            raise Stop(f"was stopped after {self.position:,} batches, far more than the uninterrupted run has")


def _as_field(see: Callable[[str, Any, int], None], name: str, field: str, value: Any, digest: int) -> None:
    """Passes a leaf on to `see` under `name`, instead of the field name that the digest gave it."""
    see(name, value, digest)
