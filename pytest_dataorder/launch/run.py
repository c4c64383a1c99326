"""Keeps the state of one run while its processes live, and then builds its outcome from the run's folder.

The launcher reports each exit to the `Run`, and asks it regularly whether it must be stopped. A rank shows progress by
its pulse, which is the modification time of its journal.
"""

from __future__ import annotations

import os
import signal
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import psutil

from ..disk.journal import DISK_FULL_EXIT, Ending, RunFolder
from ..errors import LaunchError
from ..records.history import Facts, History, RunError
from ..records.plan import Plan
from ..records.sandbox import Sandbox
from ..records.training import Launching
from ..records.words import clipped, count, ranks_among
from . import gpus, stack_traces, waits
from .cleanup import descendants
from .fork_server_client import ForkServerClient

_KEPT = 16_384  # bytes at each end


@dataclass(frozen=True)
class Request:
    """One run that the engine asks the launcher for."""

    plan: Plan
    folder: RunFolder
    subject: Path  # the packed user code, which the ranks load
    temporary: Path  # the ranks' TMPDIR
    on_cpu: bool  # what the job asks of a GPU is done on the CPU
    is_first: bool  # no run of its cell has got to its end yet
    is_script: bool  # False until that is known
    launching: Launching
    sandbox: Sandbox | None
    usual_seconds: float | None  # how long the cell's first complete run took
    is_moved: bool  # it is a script's restart in another folder than its own, and may be dropped
    lasting: frozenset[str]  # the kinds of file that it shares with snapshots (`disk/snapshots.py`)

    def hash_seed(self, rank: int) -> int:
        return 0 if "PYTHONHASHSEED" in dict(self.launching.variables) else self.plan.hash_seed(rank)


@dataclass(frozen=True)
class Outcome:
    """What the launcher hands back for a run that has ended."""

    history: History
    printed: dict[int, str]  # by rank
    imports: dict[str, bool]  # for each module, whether it was imported before any seeding
    variables_set: frozenset[str]  # the environment variables that the user's code has changed
    memory: int  # of the largest rank
    paused: bool  # at some time it stood idle for long
    stalled: bool  # it was ended for standing idle while it ran beside others
    lacked_gpu_memory: bool  # it ran out of that beside others
    gpu_memory: int  # the bytes that torch reserved on a real GPU, in the largest rank
    seconds: float
    was_preloaded_wrongly: bool = False  # a library was imported before the job set a variable that it reads

    @property
    def lacked_room(self) -> bool:
        """True if the run has to be repeated alone."""
        return self.stalled or self.lacked_gpu_memory


@dataclass
class Process:
    """A live process that a fork server has started for a run."""

    run: Run
    rank: int  # 0 also stands for a command that holds all ranks
    output: Output | None
    server: ForkServerClient
    pid: int | None = None


@dataclass
class Run:
    """A run whose ranks we start one by one. Its subclasses start one command, which starts the ranks."""

    is_one_command: ClassVar[bool] = False

    request: Request
    lease: gpus.Lease = ()  # empty without real GPUs
    variables: dict[str, str] = field(default_factory=dict)  # those that give it these GPUs
    live: dict[int, Process] = field(default_factory=dict)  # by token
    stopped_at: float | None = None
    crowded: bool = False  # at some time it ran beside another run

    def __post_init__(self) -> None:
        self._plan = self.request.plan
        self._folder = self.request.folder
        self.waiting = deque(range(1 if self.is_one_command else self._plan.ranks))  # the ranks not yet started
        self._exits: dict[int, int] = {}
        self._printed: dict[int, str] = {}
        self._failed_at: float | None = None
        self._hang: RunError | None = None
        self._pulses: dict[int, int | None] = {}
        self._started_at = self._progress_at = self._worked_at = time.monotonic()
        self._cpu_seconds = 0.0
        self._paused = self._stalled = False

    @property
    def over(self) -> bool:
        return not self.live and not self.waiting

    @property
    def failing(self) -> bool:
        return self._failed_at is not None

    @property
    def _was_called_off(self) -> bool:
        return bool(self.stopped_at) or self._folder.stop.exists()

    def ended(self, token: int, code: int) -> None:
        """Records that a process has exited. A bad or early exit marks the run as failing."""
        process = self.live.pop(token)
        self._progress_at = time.monotonic()
        if process.output:
            self._printed[process.rank] = process.output.close()
        if not self._was_called_off:
            self._exits[process.rank] = code
            if not self.failing and (code or not self._folder.has_ended(process.rank)):
                self._failed_at = time.monotonic()
                self.waiting.clear()

    def must_stop(self, timeout: float | None) -> bool:
        """Whether to end the run now: it was called off, has failed, stands idle, or hangs.

        This also records a hang or a stall for the outcome. A `timeout` of None, as under a debugger, never finds a
        hang.
        """
        now = time.monotonic()
        if self.stopped_at or not self.live:
            return False
        if self._was_called_off:
            return True
        if self._failed_at is not None:
            grace = waits.IDLE_AFTER_A_SIGNAL if self._plan.interruption.signal else waits.FOR_THE_CULPRIT
            return now - self._failed_at >= grace
        pulses = self._pulses_now()
        if pulses != self._pulses:
            self._pulses = pulses
            self._progress_at = now
        idle = self._idle_seconds(now)
        idle_limit = waits.IDLE_AFTER_A_SIGNAL if self._plan.interruption.signal else waits.IDLE_AT_THE_END
        if idle > idle_limit and self._script_has_ended():
            return True
        if idle > waits.IDLE_BESIDE_OTHERS:
            self._paused = True
            self._stalled = self.crowded
            if self._stalled:
                return True
        if timeout is None:
            return False
        if idle < timeout and self._folder.script_flag.exists():
            timeout = max(timeout, self._time_to_work(timeout))
        is_starting_up = None in pulses.values()
        allowed = max(timeout, waits.FOR_START_UP) if is_starting_up else timeout
        if now - self._progress_at < allowed:
            return False
        self._hang = None if self._script_has_ended() else self._describe_hang(timeout)
        return True

    def _pulses_now(self) -> dict[int, int | None]:
        return {process.rank: self._folder.pulse(process.rank) for process in self.live.values()}

    def _time_to_work(self, timeout: float) -> float:
        """Returns how long a busy script may show no progress, as it does while it prepares its data."""
        if self.request.usual_seconds is None and not self._folder.has_a_batch(0):
            return waits.TIMEOUTS_TO_PREPARE * timeout
        return round(waits.RUNS_WITHOUT_PROGRESS * (self.request.usual_seconds or self._progress_at - self._started_at))

    def _script_has_ended(self) -> bool:
        """Whether a script has finished training, though its processes may live on.

        A script may make a process group and destroy it before it trains, so this also requires a batch.
        """
        folder, ranks = self._folder, range(self._plan.ranks)
        return folder.script_flag.exists() and all(map(folder.has_ended, ranks)) and folder.has_a_batch(0)

    def _idle_seconds(self, now: float) -> float:
        """Returns how long the run has made no progress and used no CPU.

        The CPU is checked only once progress stops.
        """
        if now - self._progress_at < waits.IDLE_AT_THE_END / 2:
            return 0
        cpu_seconds = self._cpu_seconds_now()
        interval = max(waits.IDLE_AT_THE_END / 2, now - max(self._progress_at, self._worked_at))
        if abs(cpu_seconds - self._cpu_seconds) > waits.IDLE_SHARE * interval:
            self._cpu_seconds = cpu_seconds
            self._worked_at = now
        return now - max(self._progress_at, self._worked_at)

    def _cpu_seconds_now(self) -> float:
        """Returns the CPU time that the live processes and their descendants have used."""
        seconds = 0.0
        for process in self.live.values():
            if process.pid:
                with suppress(psutil.Error):
                    root = psutil.Process(process.pid)
                    seconds += sum(sum(member.cpu_times()[:2]) for member in (root, *descendants(root)))
        return seconds

    def stop(self) -> None:
        self.stopped_at = time.monotonic()
        self.waiting.clear()

    def outcome(self) -> Outcome:
        endings: dict[int, Ending] = {}
        for rank in range(self._plan.ranks):
            if ending := self._folder.ending(rank):
                endings[rank] = ending
        streams = [
            self._folder.stream(rank, endings[rank].facts if rank in endings else Facts())
            for rank in range(self._plan.ranks)
        ]
        streams[0].facts.drawing_lines = self._folder.drawing_lines()
        for rank, stream in enumerate(streams):  # DataLoader workers record these too
            if self._plan.watch_dataset_rngs:
                stream.facts.draws = self._folder.draws(rank)
            if self._plan.probe.variables:
                stream.facts.variables = self._folder.variables(rank)
        read = frozenset(name for name in ("seed", "epochs", "steps") if self._folder.read_flag(name).exists())
        history = History(streams, self._fault(endings), read, self._folder.script_flag.exists())
        if history.is_script:
            history = self._completed(history)
        is_out_of_memory = bool(self.lease) and gpus.is_out_of_memory(history.fault)
        if history.fault and is_out_of_memory:
            history = replace(history, fault=self._about_gpu_memory(history.fault))
        imports: dict[str, bool] = {}
        for ending in endings.values():
            imports.update(ending.imports)
        return Outcome(
            history=history,
            printed=self._printed,
            imports=imports,
            variables_set=frozenset().union(*(ending.variables_set for ending in endings.values())),
            memory=max((ending.memory for ending in endings.values()), default=0),
            paused=self._paused,
            stalled=self._stalled,
            lacked_gpu_memory=is_out_of_memory and self.crowded,
            gpu_memory=max((ending.gpu_memory for ending in endings.values()), default=0),
            seconds=time.monotonic() - self._started_at,
        )

    def _about_gpu_memory(self, fault: RunError) -> RunError:
        """A restart that needs more memory than a first start has a bug, but only a GPU for each rank shows that."""
        devices = len(set(self.lease))
        if self._plan.origin and devices == len(self.lease):
            return fault
        headline = f"{count(len(self.lease), 'rank')} on {count(devices, 'GPU')} ran out of its memory"
        advice = "shrink the job, or free some of that memory"
        return RunError("limit", fault.rank, headline, (fault.headline,), fix=advice)

    def _completed(self, history: History) -> History:
        """Returns a script's history with the end of its output added."""
        fault = history.fault
        rank = fault.rank if fault and not self.is_one_command else 0
        output = last_lines(self._printed.get(rank, ""), 12)
        if output:
            output = ("The end of its output:", *(f"  {line}" for line in output))
        if fault and fault.kind == "crash" and not self._has_said_why(fault):
            headline = fault.headline.replace(str(self._folder.output), "{dir}")
            fault = replace(fault, headline=headline, lines=(*fault.lines, *output))
        return replace(history, fault=fault, last_words=output, gpu_need=self._folder.gpu_need())

    def _has_said_why(self, fault: RunError) -> bool:
        """Whether this crash report needs no output added. That is so for a rank that died (see `_death`)."""
        return not self._folder.has_ended(fault.rank)

    def _fault(self, endings: dict[int, Ending]) -> RunError | None:
        """Returns what made the run fail, if anything did."""
        # A rank that dies makes its peers raise, so it takes the blame.
        for rank, code in self._exits.items():
            if rank not in endings or (code and not endings[rank].fault):
                return self._death(rank, code)
        return self._first_raised(endings) or self._hang

    @staticmethod
    def _first_raised(endings: dict[int, Ending]) -> RunError | None:
        failed = [ending for ending in endings.values() if ending.fault]
        first = min(failed, key=lambda ending: ending.time, default=None)
        return first.fault if first else None

    def _death(self, rank: int, code: int) -> RunError:
        """Describes a rank that exited or was killed without reporting an error."""
        output = last_lines(self._printed.get(rank, ""), 8)
        if code == DISK_FULL_EXIT:
            raise LaunchError("\n".join([f"rank {rank} could not write its history; is the disk full?", *output]))
        if -code in list(signal.Signals):
            how = f"was killed by {signal.Signals(-code).name}"
        else:
            how = f"exited with code {code}"
        when = "while shutting down" if self._folder.has_ended(rank) else "before its work was done"
        lines = stack_traces.written_stack(self._folder, rank) or output
        return RunError("crash", rank, f"rank {rank} {how} {when}", lines, ending=how)

    def _describe_hang(self, timeout: float) -> RunError:
        stacks = self._stacks()
        ranks = sorted(stacks)
        at_exit = " while exiting" if all(map(self._folder.has_ended, ranks)) else ""
        headline = f"{ranks_among(ranks, self._plan.ranks)} made no progress for {timeout:g} s{at_exit}"
        return RunError(
            "hang", min(ranks, default=0), f"{headline} (--dataorder-timeout)", stack_traces.format_stacks(stacks)
        )

    def _stacks(self) -> dict[int, tuple[str, ...]]:
        pids = {process.rank: process.pid for process in self.live.values() if process.pid}
        return stack_traces.ask_for_stacks(self._folder, pids)


def last_lines(text: str, most: int) -> tuple[str, ...]:
    return tuple(clipped(line, 200) for line in text.splitlines()[-most:])


class Output:
    """A named pipe that one process prints to. Only the start and the end of what it prints are kept."""

    def __init__(self, path: str) -> None:
        os.mkfifo(path)
        self._path = path
        self.descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)  # as a writer too, so it never reads as ended
        self._head = self._tail = b""
        self._dropped = 0

    def drain(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(16):  # a flood must not keep the launcher from its other duties
                data = os.read(self.descriptor, 1 << 16)
                room = _KEPT - len(self._head)
                self._head += data[:room]
                tail = self._tail + data[room:]
                self._tail = tail[-_KEPT:]
                self._dropped += len(tail) - len(self._tail)

    def close(self) -> str:
        """Removes the pipe, and returns the text without gloo's connection messages."""
        self.drain()
        os.close(self.descriptor)
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        lines = (self._head + gap + self._tail).decode(errors="replace").splitlines(keepends=True)
        return "".join(line for line in lines if not line.startswith("[Gloo] Rank "))
