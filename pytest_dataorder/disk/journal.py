"""The files through which a rank hands its history over.

Writes are unbuffered: a rank that dies leaves all it saw, growth shows progress, and a
forked loader worker has no buffer to flush a second time.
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

from ..records.history import Batch, Draw, Facts, Fault, Field, Source, Stream, View
from ..records.plan import Plan
from ..records.sandbox import DATA_FILES, DIVERTED, OVERLAY, EnteredSandbox, Sandbox
from ..records.training import Launching

_ROW = struct.Struct("qqqq")  # label, digest, key, offset of the batch's description
_OFFER = struct.Struct("q")
DISK_FULL_EXIT = 74
_CONFIG = "config"
HOST = -1  # in place of a rank: the process of ours below which a command runs as it is
TORCH_BELOW, TRAINS_ALONE = "torch-below", "trains-alone"  # marks that tell how a script has to be started


@dataclass(frozen=True)
class RunConfig:
    """All that a rank is told."""

    plan: Plan
    noise_seed: int
    epoch_timeout: float | None
    debug: int | None
    script_timeout: float | None
    home: Path
    on_cpu: bool
    is_first: bool  # no run of its cell has got to its end yet
    launching: Launching
    fixed_variables: Mapping[str, str]  # whatever a launch line or a shell script sets them to
    sandbox: Sandbox | None  # None until a run has shown that the job is a script or a trainer


@dataclass(frozen=True)
class Ending:
    """A rank's last words. A rank without them died."""

    facts: Facts
    fault: Fault | None
    time: float
    imports: dict[str, bool]
    memory: int


class RunFolder:
    """Where everything of one run lies."""

    def __init__(self, path: Path, home: Path | None = None) -> None:
        self.path = path
        self.home = home or path  # a script restarts in the folders of the run that it goes back to
        self.config = path / _CONFIG
        self.output = self.home / "output"
        self.resume_from = path / "resume-from"
        self.diverted = self.home / DIVERTED  # these two hold what a trainer or a script meant to write elsewhere
        self.overlay = self.home / OVERLAY
        self._first_batch_flag = path / "first-batch"
        self.captured = path / "captured"
        self.coverage = path / "coverage"  # coverage.py adds a suffix for each process
        self.stop = path / "stop"
        self.refused = path / "refused"  # names a program that would have started work elsewhere
        self.script_flag = path / "is-script"
        self.background_flag = path / "writes-in-background"

    @classmethod
    def opened(cls, path: Path) -> tuple[RunConfig, RunFolder]:
        config: RunConfig = pickle.loads((path / _CONFIG).read_bytes())
        return config, cls(path, config.home)

    def checkpoint(self, offer: int) -> Path:
        return self.path / f"checkpoint-{offer}"

    def read_flag(self, attribute: str) -> Path:
        return self.path / f"read-{attribute}"

    def of_rank(self, rank: int, kind: str) -> str:
        return f"{self.path}/rank{rank}.{kind}"

    def pulse(self, rank: int) -> int | None:
        """Changes whenever the rank makes progress. None until it has started."""
        try:
            return os.stat(self.of_rank(rank, "rows")).st_mtime_ns
        except FileNotFoundError:
            return None

    def has_a_batch(self, rank: int) -> bool:
        return bool(self._read(rank, "rows"))

    def claim(self, rank: int) -> bool:
        """For a process below a command. Only the first to ask becomes that rank."""
        with suppress(FileExistsError):
            os.symlink(str(os.getpid()), self.of_rank(rank, "pid"))
            return True
        return False

    def claimant(self, rank: int) -> int | None:
        with suppress(FileNotFoundError):
            return int(os.readlink(self.of_rank(rank, "pid")))
        return None

    def has_ended(self, rank: int) -> bool:
        return os.path.exists(self.of_rank(rank, "ending"))

    def ending(self, rank: int) -> Ending | None:
        data = self._read(rank, "ending")
        return pickle.loads(data) if data else None

    def stream(self, rank: int, facts: Facts) -> Stream:
        rows, offers = self._numbers(rank, "rows", _ROW), self._numbers(rank, "offers", _OFFER)
        return Stream(
            rows[0::4], rows[1::4], rows[2::4], _Batches(self.of_rank(rank, "batches"), rows[3::4]), offers, facts
        )

    def add_draw(self, rank: int, draw: Draw) -> None:
        self._add(rank, "draws", draw)

    def draws(self, rank: int) -> list[Draw]:
        return self._added(rank, "draws")

    def add_fault(self, fault: Fault) -> None:
        """Of a process below a command that is no rank."""
        self._add(HOST, "faults", fault)

    def faults(self) -> list[Fault]:
        return self._added(HOST, "faults")

    def tell_own_ranks(self, ranks: int) -> None:
        self._add(HOST, "ranks", ranks)

    def own_ranks(self) -> int | None:
        return max(self._added(HOST, "ranks"), default=None)

    def add_drawing_line(self, line: str) -> None:
        with open(self.path / "drawing-lines", "ab", buffering=0) as file:
            file.write(os.fsencode(line) + b"\0")

    def drawing_lines(self) -> frozenset[str]:
        return frozenset(self._texts("drawing-lines"))

    def note_the_sandbox(self, entered: EnteredSandbox) -> None:
        self._add(HOST, "sandbox", entered)

    def entered_sandbox(self) -> EnteredSandbox | None:
        """As the first rank to enter it saw it."""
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
        """In nanoseconds, by the clock that gives files their times."""
        with suppress(FileNotFoundError):
            return self._first_batch_flag.stat().st_ctime_ns
        return None

    def mark(self, event: str) -> int:
        """Tells the other ranks that this has happened once more, and returns how often it has."""
        with open(self.path / event, "ab", buffering=0) as file:
            file.write(b".")
            return file.tell()

    def marks(self, event: str) -> int:
        with suppress(FileNotFoundError):
            return os.path.getsize(self.path / event)
        return 0

    def _texts(self, name: str) -> list[str]:
        """Reads a file in which a zero byte ends each text."""
        with suppress(FileNotFoundError):
            return [os.fsdecode(text) for text in (self.path / name).read_bytes().split(b"\0")[:-1]]
        return []

    def _add(self, rank: int, kind: str, value: object) -> None:
        """Any process may call this."""
        with open(self.of_rank(rank, kind), "ab", buffering=0) as file:
            file.write(pickle.dumps(value))

    def _added(self, rank: int, kind: str) -> list[Any]:
        file, values = io.BytesIO(self._read(rank, kind)), []
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                values.append(pickle.load(file))
        return values

    def _numbers(self, rank: int, kind: str, row: struct.Struct) -> array[int]:
        data = self._read(rank, kind)
        return array("q", data[: len(data) - len(data) % row.size])

    def _read(self, rank: int, kind: str) -> bytes:
        try:
            with open(self.of_rank(rank, kind), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return b""


class Journal:
    """The writing side."""

    def __init__(self, folder: RunFolder, rank: int) -> None:
        self._batches, self._offers, self._rows = (
            open(folder.of_rank(rank, kind), "wb")  # noqa: SIM115 (open until the rank exits)
            for kind in ("batches", "offers", "rows")
        )
        self._ending = Path(folder.of_rank(rank, "ending"))
        self._offset = 0

    def beat(self) -> None:
        os.utime(self._rows.fileno())

    def batch(self, label: int, digest: int, key: int, batch: Batch) -> None:
        # As plain tuples, which pickle much faster than named ones.
        fields = [(name, *field) for name, field in batch.fields.items()]
        views = [(view.source.value, view.field, samples) for view, samples in batch.views.items()]
        description = pickle.dumps((batch.ids, fields, views))
        _put(self._batches, description)
        _put(self._rows, _ROW.pack(label, digest, key, self._offset))
        self._offset += len(description)

    def take_the_last_back(self) -> None:
        self._rows.seek(-_ROW.size, os.SEEK_CUR)

    def offer(self, position: int) -> None:
        _put(self._offers, _OFFER.pack(position))

    def end(self, ending: Ending) -> None:
        draft = self._ending.with_suffix(".draft")
        draft.write_bytes(pickle.dumps(ending))
        draft.replace(self._ending)

    def go_on(self) -> None:
        """Takes back an ending that came too soon."""
        self._ending.unlink(missing_ok=True)


class HeartbeatOnlyJournal(Journal):
    """Of a process below a command that is no rank, or not yet. It only shows that the command makes progress."""

    def __init__(self, folder: RunFolder) -> None:
        self._of_the_host = folder.of_rank(HOST, "rows")

    def beat(self) -> None:
        os.utime(self._of_the_host)

    def end(self, ending: Ending) -> None:
        pass

    def go_on(self) -> None:
        pass


def _put(file: Any, data: bytes) -> None:
    file.write(data)
    file.flush()


class _Batches(Sequence[Batch]):
    """Descriptions of batches stay on disk until a check asks for them."""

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
