"""The standard training loop, which runs a loader when the factory returns one without a trainer.

It records each batch, and offers a checkpoint after each batch and each epoch. A `LoaderDriver` does the saving and
loading. The loop is never cleverer than a real one, since that would hide bugs.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import cloudpickle

from ...disk.checkpoints import OUR_FILES
from ..injection.noise import generator_states, restore_generators
from . import probes
from .base import Driver, Rank


class LoaderDriver(Driver):
    """Runs a loader in the standard loop. A subclass says how its kind saves and resumes."""

    after_last_batch = "same"  # or "next": the epoch in which a checkpoint at an epoch's last batch resumes
    replays = False  # it restores no state, and reads the epoch again
    is_users_own = False  # the user said how to save and load

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def run(self, rank: Rank) -> None:
        self.recorder, self.bounds = rank.recorder, rank.bounds
        rank.recorder.facts.after_last_batch = self.after_last_batch
        rank.recorder.facts.replays = self.replays
        if not self.is_users_own:
            rank.recorder.watch_own_state(self.loader)
        _StandardLoop(self, rank).run(rank.job.resume_from)

    def save(self, folder: Path) -> Any:
        """Returns this rank's state, which goes through a file and comes back to `load`."""

    def load(self, folder: Path, state: Any) -> None:
        """Restores the loader from the state that `save` returned, or from the files that it wrote."""

    def batches(self, done: int, beat: Callable[[], None]) -> Iterable[Any]:
        """Returns the rest of an epoch of which `done` batches were seen.

        A driver calls `beat` while it skips batches, to show that it is not hanging.
        """
        return self.loader  # type: ignore[no-any-return]

    def set_epoch(self, epoch: int) -> None:
        """Calls the loader's own `set_epoch`, or else that of its samplers and its dataset.

        It looks no deeper, since that would hide a wrapper which fails to pass the call on.
        """
        if hasattr(self.loader, "set_epoch"):
            self.loader.set_epoch(epoch)
            return
        sampler = getattr(self.loader, "sampler", None)
        batch_sampler = getattr(self.loader, "batch_sampler", None)
        dataset = getattr(self.loader, "dataset", None)
        parts = (sampler, batch_sampler, getattr(batch_sampler, "sampler", None), dataset)
        distinct_parts = {id(part): part for part in parts}
        for part in distinct_parts.values():
            if part is not None and hasattr(part, "set_epoch"):
                part.set_epoch(epoch)


@dataclass(frozen=True)
class Place:
    """The loop's own position, which it stores in each checkpoint beside the loader's state."""

    epoch: int = 0
    step: int = 0
    on_last_batch: bool = False
    own_generators: dict[int, Any] = field(default_factory=dict)  # by epoch; only a diagnosis fills it


class _StandardLoop:
    """One run of the loop on one rank."""

    def __init__(self, driver: LoaderDriver, rank: Rank) -> None:
        self._delivery = rank.delivery
        self._driver = driver
        self._recorder = rank.recorder
        self._plan = rank.recorder.plan
        self._own_generators: dict[int, Any] = {}

    def run(self, resume_from: Path | None) -> None:
        self._recorder.describe(self._driver.loader)
        self._recorder.noise.start_up()
        place = self._load(resume_from) if resume_from else Place()
        self._offer(place)
        epoch, step = place.epoch, place.step
        if self._plan.steps:
            self._run_steps(step, self._plan.steps)
            return
        # An experiment may flip the driver's convention, to see whether that is the cause of a failure.
        if place.on_last_batch and (self._driver.after_last_batch == "next") != self._plan.probe.other_reentry:
            epoch, step = epoch + 1, 0
        if epoch in place.own_generators:
            probes.restore_own_generators(self._driver.loader, place.own_generators[epoch], self._recorder.facts)
        for current in range(epoch, self._plan.epochs):
            self._run_epoch(current, step if current == epoch else 0)

    def _run_steps(self, done: int, steps: int) -> None:
        """Runs a job with `steps=` as a single epoch, from `done` batches up to `steps`."""
        self._recorder.facts.epochs_entered = 1
        batches = islice(self._driver.batches(done, self._recorder.journal.beat), max(0, steps - done))
        for step, batch in zip(count(done + 1), batches):
            self._recorder.record(batch, 0)
            self._offer(Place(0, step))
            self._recorder.facts.step_bound = step == steps

    def _run_epoch(self, epoch: int, done: int) -> None:
        self._recorder.facts.epochs_entered += 1
        self._note_own_generators(epoch)
        if self._plan.set_epoch:
            self._driver.set_epoch(epoch)
        if self._delivery:
            self._delivery.enter(self._driver.loader, epoch)
        step = done
        saved_in = None
        for batch in self._driver.batches(done, self._recorder.journal.beat):
            step += 1
            self._recorder.record(batch, epoch)
            saved_in = self._offer(Place(epoch, step))
        self._note_own_generators(epoch + 1)
        if saved_in:
            # Only now is it known that this was the last batch; peeking ahead would move the loader.
            self._write_place(saved_in, Place(epoch, step, on_last_batch=True))
        self._recorder.noise.evaluate()
        self._offer(Place(epoch + 1, 0))

    def _offer(self, place: Place) -> Path | None:
        """Offers a checkpoint. Returns its folder if the plan saves here, and otherwise None."""
        return self._recorder.checkpoint(lambda folder: self._save(folder, place))

    def _save(self, folder: Path, place: Place) -> None:
        state = cloudpickle.dumps(self._driver.save(folder))
        self._recorder.stop_tearing()
        _file(folder, self._recorder.rank, "state").write_bytes(state)
        _file(folder, self._recorder.rank, "generators").write_bytes(pickle.dumps(generator_states()))
        self._write_place(folder, place)

    def _write_place(self, folder: Path, place: Place) -> None:
        place = replace(place, own_generators=self._own_generators)
        _file(folder, self._recorder.rank, "place").write_bytes(pickle.dumps(place))

    def _load(self, folder: Path) -> Place:
        origin = self._plan.origin
        rank = self._recorder.rank % origin.run.ranks if origin else 0  # a larger layout shares the states out
        state, generators, place = (
            pickle.loads(_file(folder, rank, kind).read_bytes()) for kind in ("state", "generators", "place")
        )
        self._driver.load(folder, state)
        if self._plan.restore_rng:
            restore_generators(generators)
        return place  # type: ignore[no-any-return]

    def _note_own_generators(self, epoch: int) -> None:
        """In an experiment, keeps the state that the loader's own RNGs have at the start of this epoch."""
        if self._plan.probe.keep_generators:
            self._own_generators[epoch] = probes.own_generator_states(self._driver.loader)


def _file(folder: Path, rank: int, kind: str) -> Path:
    return folder / f"{OUR_FILES}rank{rank}.{kind}"
