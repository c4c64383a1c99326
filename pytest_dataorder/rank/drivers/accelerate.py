"""The drivers for loaders that accelerate has prepared.

Such a loader knows which batch is its last, so a checkpoint at that batch resumes in the next epoch.
"""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderAdapter, skip_first_batches
from xxhash import xxh3_64_intdigest

from ...disk.checkpoints import OUR_FILES
from ...errors import UsageError
from ...patching.patches import patch
from ...sandbox.python_patches import patch_python
from ..group import wait_for_all
from ..recording.digest import digest_of
from .iterables import Stateful
from .loop import LoaderDriver


def driver_for(made: Any) -> LoaderDriver | None:
    if isinstance(made, DataLoaderAdapter):
        return Restoring(made) if made.use_stateful_dataloader else Skipping(made)
    first = made[0] if isinstance(made, tuple | list) else made
    if not isinstance(first, Accelerator):  # one of accelerate's samplers or datasets
        return None
    if not isinstance(made, tuple | list) or len(made) != 2 or not isinstance(made[1], DataLoaderAdapter):
        raise UsageError("for accelerate, return (accelerator, loader), with the training loader that it prepared")
    return ThroughSaveState(*made)


class Restoring(Stateful):
    """Resumes a loader with `use_stateful_dataloader` through its `state_dict`.

    It also records a digest of each rank's state, because a real job keeps only one rank's.
    """

    name = "accelerate state_dict"
    after_last_batch = "next"

    def save(self, folder: Path) -> Any:
        state = super().save(folder)
        with suppress(UsageError):
            self.recorder.facts.unshared_states.append(digest_of(state).whole)
        return state


class Skipping(LoaderDriver):
    """Resumes a loader that has no state with accelerate's `skip_first_batches`."""

    name = "accelerate skip_first_batches"
    after_last_batch = "next"

    def batches(self, done: int, beat: Callable[[], None]) -> Iterable[Any]:
        return skip_first_batches(self.loader, done) if done else self.loader  # type: ignore[no-any-return]


class ThroughSaveState(Skipping):
    """Saves and resumes through `Accelerator.save_state` and `load_state`.

    With accelerate, every rank writes the loader's state to the same file. Each rank also keeps a copy, so that a
    restart can make any of them the winner of that race.
    """

    name = "accelerate save_state"
    is_users_own = True

    def __init__(self, accelerator: Any, loader: Any) -> None:
        super().__init__(loader)
        self._accelerator = accelerator
        accelerator.project_configuration.automatic_checkpoint_naming = False  # or it would rotate the user's own

    def save(self, folder: Path) -> None:
        recorder = self.recorder
        assert recorder.saving is not None
        written = recorder.facts.written[recorder.saving] = {}
        own_folder = _own_files(folder, recorder.rank)
        own_folder.mkdir()

        def save_and_keep(save: Any, value: Any, path: Any, *args: Any, **kwargs: Any) -> None:
            save(value, path, *args, **kwargs)
            if isinstance(path, str | Path) and Path(path).parent == folder:
                kept = own_folder / Path(path).name
                save(value, kept, *args, **kwargs)
                written[kept.name] = xxh3_64_intdigest(kept.read_bytes())

        with patch_python(self.bounds()), patch(torch, "save").around(save_and_keep):
            self._accelerator.save_state(str(folder))

    def load(self, folder: Path, state: None) -> None:
        origin = self.recorder.plan.origin
        if origin and self.recorder.rank == 0:
            for rank in (*range(origin.run.ranks), origin.winner):  # the last to write wins
                shutil.copytree(_own_files(folder, rank), folder, dirs_exist_ok=True)
        wait_for_all()
        self._accelerator.load_state(str(folder))

    def batches(self, done: int, beat: Callable[[], None]) -> Iterable[Any]:
        return self.loader if self.loader.use_stateful_dataloader else super().batches(done, beat)


def _own_files(folder: Path, rank: int) -> Path:
    """Returns the folder inside a checkpoint in which a rank keeps its copies of the files that it wrote."""
    return folder / f"{OUR_FILES}rank{rank}.files"
