"""The files through which the engine and the ranks of a run talk to each other.

The launcher writes a `RunConfig` into the run's folder. Each rank records its batches with a `Journal`, and finishes
with an `Ending`. `RunFolder` knows where all these files lie, and reads them back.

Writes are unbuffered, for three reasons. A rank that dies leaves all that it saw. A growing file shows progress. And a
forked DataLoader worker has no buffer to flush a second time.
"""

from __future__ import annotations

import io
import os
import pickle
import struct
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from ..records.history import Batch, Draw, Facts, Field, GpuNeed, RunError, Source, Stream, View
from ..records.plan import Plan
from ..records.sandbox import DATA_FILES, DIVERTED, OVERLAY, EnteredSandbox, Sandbox
from ..records.training import Launching
from ..records.variables import Variable
from ..records.warnings import CheckWarning

_ROW = struct.Struct("qqqq")  # one batch: its label, digest and key, and its offset in the "batches" file
_OFFER = struct.Struct("q")  # the position of one offer
DISK_FULL_EXIT = 74  # the exit code of a rank that ran out of disk space
_CONFIG = "config"
HOST = -1  # used in place of a rank number, for our process that starts a command which runs as it is
# Events for `RunFolder.mark`, which tell the engine how a script has to be started.
TORCH_BELOW = "torch-below"  # the script seems to start its own ranks, as when a child of it uses torch
NO_OUTPUT_FOLDER = "no-output-folder"  # the command has no {dir}, so the job saves where it always does
TAKES_RANKS = "takes-ranks"  # the command has {ranks}
SIGNAL_ARRIVED = "signal-arrived"  # a signal to the command's top process reached rank 0, and that process lived on
TRAINS_ALONE = "trains-alone"  # a script that was suspected of starting ranks trains in a single process


@dataclass(frozen=True)
class RunConfig:
    """All that a rank is told."""

    plan: Plan
    noise_seed: int
    epoch_timeout: float | None  # seconds for an epoch of unknown length; None while a rank is being debugged
    debug: int | None  # the rank that gets the terminal
    script_timeout: float | None  # seconds after which a script counts as too long
    home: Path  # see `RunFolder.home`
    on_cpu: bool  # redirect the job's requests for a GPU to the CPU
    may_see_gpus: bool  # the machine's real GPUs are not hidden
    is_first: bool  # no run of its cell has got to its end yet
    is_script: bool  # False until that is known
    launching: Launching
    fixed_variables: Mapping[str, str]  # environment variables that override what a command or a shell script sets
    sandbox: Sandbox | None  # None until a run has shown that the job is a script or a trainer
    lasting: frozenset[str]  # the kinds of file that snapshots link, and do not copy

    @property
    def is_one_machine(self) -> bool:
        """False if torchrun starts the ranks, which may then be on several machines."""
        return "GLOO_SOCKET_IFNAME" in self.fixed_variables


@dataclass(frozen=True)
class Ending:
    """What a rank writes when it ends. A rank that left no `Ending` has died."""

    facts: Facts
    fault: RunError | None
    time: float  # by the real clock, to tell which rank raised first
    # For each library module: whether it was imported before the user's code seeded a global RNG.
    imports: dict[str, bool]
    memory: int  # the peak of the rank's resident memory, in bytes
    gpu_memory: int  # the most bytes that torch has reserved on its real GPU
    variables_set: frozenset[str]  # the environment variables that the user's code has changed


class RunFolder:
    """The files of one run. Both the engine and the ranks use this class.

    Our own records lie in `path`. What the job writes lies in `home`, which is the same folder unless the run is a
    script's restart.
    """

    def __init__(self, path: Path, home: Path | None = None) -> None:
        self.path = path
        self.home = home or path  # a script restarts in the folders of the run that it goes back to
        self.config = path / _CONFIG
        self.output = self.home / "output"
        self.resume_from = path / "resume-from"  # the checkpoint that the job is given
        self.diverted = self.home / DIVERTED  # these two hold what a trainer or a script meant to write elsewhere
        self.overlay = self.home / OVERLAY
        self._first_batch_flag = path / "first-batch"
        self.captured = path / "captured"  # the batch that `Probe.capture` asks for
        self.coverage = path / "coverage"  # coverage.py adds a suffix for each process
        self.stop = path / "stop"  # any process can create this to have the run ended
        self.refused = path / "refused"  # names a program that would have started work elsewhere
        self.script_flag = path / "is-script"
        self.background_flag = path / "writes-in-background"  # exists once the job has written in the background

    @classmethod
    def opened(cls, path: Path) -> tuple[RunConfig, RunFolder]:
        """Reads the configuration of the run in `path`, and returns it with the run's folder."""
        config: RunConfig = pickle.loads((path / _CONFIG).read_bytes())
        return config, cls(path, config.home)

    def checkpoint(self, offer: int) -> Path:
        return self.path / f"checkpoint-{offer}"

    def read_flag(self, attribute: str) -> Path:
        """The file that exists once the user's code has read this attribute of `job`."""
        return self.path / f"read-{attribute}"

    def of_rank(self, rank: int, kind: str) -> str:
        """The path of one of a rank's files, such as "rows" or "ending"."""
        return f"{self.path}/rank{rank}.{kind}"

    def pulse(self, rank: int) -> int | None:
        """A time stamp that changes whenever the rank makes progress. It is None until the rank has started."""
        try:
            return os.stat(self.of_rank(rank, "rows")).st_mtime_ns
        except FileNotFoundError:
            return None

    def has_a_batch(self, rank: int) -> bool:
        return bool(self._read(rank, "rows"))

    def claim(self, rank: int) -> bool:
        """Lets a process that a command started become this rank. Only the first process to ask gets True."""
        with suppress(FileExistsError):
            os.symlink(str(os.getpid()), self.of_rank(rank, "pid"))
            return True
        return False

    def claimant(self, rank: int) -> int | None:
        """The id of the process that has claimed this rank, if any has."""
        with suppress(FileNotFoundError):
            return int(os.readlink(self.of_rank(rank, "pid")))
        return None

    def has_ended(self, rank: int) -> bool:
        return os.path.exists(self.of_rank(rank, "ending"))

    def ending(self, rank: int) -> Ending | None:
        data = self._read(rank, "ending")
        return pickle.loads(data) if data else None

    def stream(self, rank: int, facts: Facts) -> Stream:
        """Reads back the batches and the offers that a rank recorded."""
        rows = self._numbers(rank, "rows", _ROW)
        offers = self._numbers(rank, "offers", _OFFER)
        batches = _Batches(self.of_rank(rank, "batches"), offsets=rows[3::4])
        return Stream(
            labels=rows[0::4], digests=rows[1::4], keys=rows[2::4], batches=batches, offers=offers, facts=facts
        )

    def add_draw(self, rank: int, draw: Draw) -> None:
        self._add(rank, "draws", draw)

    def draws(self, rank: int) -> list[Draw]:
        return self._added(rank, "draws")

    def add_variables(self, rank: int, variables: list[Variable]) -> None:
        self._add(rank, "variables", variables)

    def variables(self, rank: int) -> list[Variable]:
        return [variable for variables in self._added(rank, "variables") for variable in variables]

    def add_fault(self, fault: RunError) -> None:
        """Records an error for a process that a command started, and that is not a rank."""
        self._add(HOST, "faults", fault)

    def faults(self) -> list[RunError]:
        return self._added(HOST, "faults")

    def add_warning(self, warning: CheckWarning) -> None:
        """Records a warning about how the job is run, for a process that may be no rank."""
        self._add(HOST, "warnings", warning)

    def warnings(self) -> list[CheckWarning]:
        return list(dict.fromkeys(self._added(HOST, "warnings")))

    def add_gpu_need(self, need: GpuNeed) -> None:
        self._add(HOST, "gpu-needs", need)

    def gpu_need(self) -> GpuNeed | None:
        """The first need that some process has found, or the first essential one."""
        needs: list[GpuNeed] = self._added(HOST, "gpu-needs")
        return max(needs, key=lambda need: need.is_essential, default=None)

    def add_file_of_the_user(self, path: str) -> None:
        """Records that the job has read a file which it did not write itself."""
        self._add(HOST, "files-of-the-user", path)

    def files_of_the_user(self) -> list[str]:
        return self._added(HOST, "files-of-the-user")

    def tell_own_ranks(self, ranks: int) -> None:
        """Records how many ranks the command starts by itself."""
        self._add(HOST, "ranks", ranks)

    def own_ranks(self) -> int | None:
        return max(self._added(HOST, "ranks"), default=None)

    def add_drawing_line(self, line: str) -> None:
        """Records a source line that uses random numbers."""
        with open(self.path / "drawing-lines", "ab", buffering=0) as file:
            file.write(os.fsencode(line) + b"\0")

    def drawing_lines(self) -> frozenset[str]:
        return frozenset(self._texts("drawing-lines"))

    def note_the_sandbox(self, entered: EnteredSandbox) -> None:
        self._add(HOST, "sandbox", entered)

    def entered_sandbox(self) -> EnteredSandbox | None:
        """The sandbox as the first rank to enter it saw it, or None if no rank did."""
        return next(iter(self._added(HOST, "sandbox")), None)

    def caches(self) -> tuple[str, ...]:
        entered = self.entered_sandbox()
        return entered.caches if entered else ()

    def data_files(self) -> set[str]:
        """The files and folders that data code has made outside {dir}."""
        return set(self._texts(DATA_FILES))

    def note_the_first_batch(self) -> None:
        with suppress(FileExistsError):
            self._first_batch_flag.touch(exist_ok=False)

    def first_batch_at(self) -> int | None:
        """The time of the run's first batch in nanoseconds, by the clock that gives files their times."""
        with suppress(FileNotFoundError):
            return self._first_batch_flag.stat().st_ctime_ns
        return None

    def mark(self, event: str) -> int:
        """Counts one more occurrence of an event, for all processes to see. Returns the new count."""
        with open(self.path / event, "ab", buffering=0) as file:
            file.write(b".")
            return file.tell()

    def marks(self, event: str) -> int:
        """How often `mark` has been called for this event, by any process."""
        with suppress(FileNotFoundError):
            return os.path.getsize(self.path / event)
        return 0

    def _texts(self, name: str) -> list[str]:
        """Reads a file in which a zero byte ends each text."""
        with suppress(FileNotFoundError):
            return [os.fsdecode(text) for text in (self.path / name).read_bytes().split(b"\0")[:-1]]
        return []

    def _add(self, rank: int, kind: str, value: object) -> None:
        """Appends a pickled value to one of a rank's files. Any process may call this."""
        with open(self.of_rank(rank, kind), "ab", buffering=0) as file:
            file.write(pickle.dumps(value))

    def _added(self, rank: int, kind: str) -> list[Any]:
        """Reads the values that `_add` appended. A last value that is only half written is left out."""
        file = io.BytesIO(self._read(rank, kind))
        values = []
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                values.append(pickle.load(file))
        return values

    def _numbers(self, rank: int, kind: str, row: struct.Struct) -> array[int]:
        """Reads a file of rows as one flat array. A last row that is only half written is left out."""
        data = self._read(rank, kind)
        return array("q", data[: len(data) - len(data) % row.size])

    def _read(self, rank: int, kind: str) -> bytes:
        try:
            with open(self.of_rank(rank, kind), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return b""


class Journal:
    """Writes one rank's batches, offers and ending, which `RunFolder` reads back."""

    def __init__(self, folder: RunFolder, rank: int) -> None:
        self._batches, self._offers, self._rows = (
            open(folder.of_rank(rank, kind), "wb")  # noqa: SIM115 (open until the rank exits)
            for kind in ("batches", "offers", "rows")
        )
        self._ending = Path(folder.of_rank(rank, "ending"))
        self._offset = 0

    def beat(self) -> None:
        """Shows that the rank is making progress, by changing its `RunFolder.pulse`."""
        os.utime(self._rows.fileno())

    def batch(self, label: int, digest: int, key: int, batch: Batch) -> None:
        # The batch is stored as plain tuples, which pickle much faster than named ones.
        fields = [(name, *field) for name, field in batch.fields.items()]
        views = [(view.source.value, view.field, samples) for view, samples in batch.views.items()]
        description = pickle.dumps((batch.ids, fields, views))
        _write_and_flush(self._batches, description)
        _write_and_flush(self._rows, _ROW.pack(label, digest, key, self._offset))
        self._offset += len(description)

    def take_the_last_back(self) -> None:
        """Makes the next batch overwrite the last one, as when a further backward pass joins that batch."""
        self._rows.seek(-_ROW.size, os.SEEK_CUR)

    def offer(self, position: int) -> None:
        _write_and_flush(self._offers, _OFFER.pack(position))

    def end(self, ending: Ending) -> None:
        draft = self._ending.with_suffix(".draft")
        draft.write_bytes(pickle.dumps(ending))
        draft.replace(self._ending)

    def retract_the_ending(self) -> None:
        """Removes the rank's ending, because the job turned out to go on after it."""
        self._ending.unlink(missing_ok=True)


class HeartbeatOnlyJournal(Journal):
    """The journal of a process that a command started, and that is not a rank, or not yet.

    It only shows that the command makes progress.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._host_rows = folder.of_rank(HOST, "rows")

    def beat(self) -> None:
        os.utime(self._host_rows)

    def end(self, ending: Ending) -> None:
        pass

    def retract_the_ending(self) -> None:
        pass


def _write_and_flush(file: Any, data: bytes) -> None:
    file.write(data)
    file.flush()


class _Batches(Sequence[Batch]):
    """A rank's batches, which stay on disk until a check asks for them."""

    def __init__(self, path: str, offsets: Sequence[int]) -> None:
        self._path, self._offsets = path, offsets

    def __len__(self) -> int:
        return len(self._offsets)

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Batch]: ...
    def __getitem__(self, index: int | slice) -> Batch | Sequence[Batch]:
        if isinstance(index, slice):
            return _Batches(self._path, self._offsets[index])
        (batch,) = _Batches(self._path, [self._offsets[index]])
        return batch

    def __iter__(self) -> Iterator[Batch]:
        if not self._offsets:
            return
        with open(self._path, "rb") as file:
            for offset in self._offsets:
                file.seek(offset)
                ids, fields, views = pickle.load(file)
                views = {View(Source(source), field): samples for source, field, samples in views}
                yield Batch(ids, {name: Field(*rest) for name, *rest in fields}, views)
