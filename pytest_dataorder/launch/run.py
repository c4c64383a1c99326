"""One run while its processes live, and the history that they leave."""

from __future__ import annotations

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
from ..records.history import Facts, Fault, History
from ..records.plan import Plan
from ..records.sandbox import Sandbox
from ..records.training import Launching
from ..records.words import clipped, ranks_among
from . import stack_traces, waits
from .fork_server_client import ForkServerClient
from .output import Output
from .reaping import descendants


@dataclass(frozen=True)
class Request:
    plan: Plan
    folder: RunFolder
    subject: Path
    temporary: Path
    on_cpu: bool  # what the job asks of a GPU is done on the CPU
    is_first: bool  # no run of its cell has got to its end yet
    launching: Launching
    sandbox: Sandbox | None
    usual_seconds: float | None  # of the one that first did
    is_moved: bool  # a script's restart, away from its own path; it can be done without

    def hash_seed(self, rank: int) -> int:
        return 0 if "PYTHONHASHSEED" in dict(self.launching.variables) else self.plan.hash_seed(rank)


@dataclass(frozen=True)
class Outcome:
    history: History
    printed: dict[int, str]
    imports: dict[str, bool]
    memory: int  # of the largest rank
    paused: bool  # at some time it stood idle for long
    stalled: bool  # and was ended for that, since it ran beside others
    seconds: float


@dataclass
class Process:
    run: Run
    rank: int  # 0 also stands for a command that holds all ranks
    output: Output | None
    template: ForkServerClient
    pid: int | None = None


@dataclass
class Run:
    """Of ranks that we start one by one."""

    is_one_command: ClassVar[bool] = False

    request: Request
    live: dict[int, Process] = field(default_factory=dict)  # by token
    stopped_at: float | None = None
    crowded: bool = False

    def __post_init__(self) -> None:
        self._plan, self._folder = self.request.plan, self.request.folder
        self.waiting = deque(range(1 if self.is_one_command else self._plan.ranks))
        self._exits: dict[int, int] = {}
        self._printed: dict[int, str] = {}
        self._failed_at: float | None = None
        self._hang: Fault | None = None
        self._pulses: dict[int, int | None] = {}
        self._started_at = self._moved_at = self._worked_at = time.monotonic()
        self._worked = 0.0  # seconds on the CPU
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
        process = self.live.pop(token)
        self._moved_at = time.monotonic()
        if process.output:
            self._printed[process.rank] = process.output.close()
        if not self._was_called_off:
            self._exits[process.rank] = code
            if not self.failing and (code or not self._folder.has_ended(process.rank)):
                self._failed_at = time.monotonic()
                self.waiting.clear()

    def must_stop(self, timeout: float | None) -> bool:
        now = time.monotonic()
        if self.stopped_at or not self.live:
            return False
        if self._was_called_off:
            return True
        if self._failed_at is not None:
            return now - self._failed_at >= (
                waits.IDLE_AFTER_A_SIGNAL if self._plan.interruption.signal else waits.FOR_THE_CULPRIT
            )
        if (pulses := self._pulses_now()) != self._pulses:
            self._pulses, self._moved_at = pulses, now
        idle = self._idle_seconds(now)
        if (
            idle > (waits.IDLE_AFTER_A_SIGNAL if self._plan.interruption.signal else waits.IDLE_AT_THE_END)
            and self._script_has_ended()
        ):
            return True
        if idle > waits.IDLE_BESIDE_OTHERS:
            self._paused, self._stalled = True, self.crowded
            if self._stalled:
                return True
        if timeout is None:
            return False
        if idle < timeout and self._folder.script_flag.exists():
            timeout = max(timeout, self._time_to_work(timeout))
        if now - self._moved_at < (max(timeout, waits.FOR_START_UP) if None in pulses.values() else timeout):
            return False
        self._hang = None if self._script_has_ended() else self._describe_hang(timeout)
        return True

    def _pulses_now(self) -> dict[int, int | None]:
        return {process.rank: self._folder.pulse(process.rank) for process in self.live.values()}

    def _time_to_work(self, timeout: float) -> float:
        """For a script that is busy and shows no progress, as while it prepares its data."""
        if self.request.usual_seconds is None and not self._folder.has_a_batch(0):
            return waits.TIMEOUTS_TO_PREPARE * timeout
        return round(waits.RUNS_WITHOUT_PROGRESS * (self.request.usual_seconds or self._moved_at - self._started_at))

    def _script_has_ended(self) -> bool:
        """It may make a group and destroy that before it trains, so it needs a batch."""
        folder, ranks = self._folder, range(self._plan.ranks)
        return folder.script_flag.exists() and all(map(folder.has_ended, ranks)) and folder.has_a_batch(0)

    def _idle_seconds(self, now: float) -> float:
        """Without progress, and without work on the CPU. That is looked at only once there is no progress."""
        if now - self._moved_at < waits.IDLE_AT_THE_END / 2:
            return 0
        worked = 0.0
        for pid in filter(None, (process.pid for process in self.live.values())):
            with suppress(psutil.Error):
                rank = psutil.Process(pid)
                worked += sum(sum(each.cpu_times()[:2]) for each in (rank, *descendants(rank)))
        if abs(worked - self._worked) > waits.IDLE_SHARE * max(
            waits.IDLE_AT_THE_END / 2, now - max(self._moved_at, self._worked_at)
        ):
            self._worked, self._worked_at = worked, now
        return now - max(self._moved_at, self._worked_at)

    def stop(self) -> None:
        self.stopped_at = time.monotonic()
        self.waiting.clear()

    def outcome(self) -> Outcome:
        endings = {rank: ending for rank in range(self._plan.ranks) if (ending := self._folder.ending(rank))}
        streams = [
            self._folder.stream(rank, endings[rank].facts if rank in endings else Facts())
            for rank in range(self._plan.ranks)
        ]
        streams[0].facts.drawing_lines = self._folder.drawing_lines()
        for rank, stream in enumerate(streams if self._plan.watch_draws else ()):
            stream.facts.draws = self._folder.draws(rank)
        read = frozenset(name for name in ("seed", "epochs", "steps") if self._folder.read_flag(name).exists())
        history = History(streams, self._fault(endings), read, self._folder.script_flag.exists())
        return Outcome(
            self._completed(history) if history.is_script else history,
            self._printed,
            {name: early for ending in endings.values() for name, early in ending.imports.items()},
            max((ending.memory for ending in endings.values()), default=0),
            self._paused,
            self._stalled,
            time.monotonic() - self._started_at,
        )

    def _completed(self, history: History) -> History:
        """A script's history, with what it printed."""
        fault = history.fault
        said = last_lines(self._printed.get(fault.rank if fault and not self.is_one_command else 0, ""), 12)
        said = ("the end of its output:", *(f"  {line}" for line in said)) if said else ()
        if fault and fault.kind == "crash" and not self._has_said_why(fault):
            headline = fault.headline.replace(str(self._folder.output), "{dir}")
            fault = replace(fault, headline=headline, lines=(*fault.lines, *said))
        return replace(history, fault=fault, last_words=said)

    def _has_said_why(self, fault: Fault) -> bool:
        """That of a rank which died has its output already."""
        return not self._folder.has_ended(fault.rank)

    def _fault(self, endings: dict[int, Ending]) -> Fault | None:
        # A rank that dies makes its peers raise, so it takes the blame.
        for rank, code in self._exits.items():
            if rank not in endings or (code and not endings[rank].fault):
                return self._death(rank, code)
        return self._first_raised(endings) or self._hang

    @staticmethod
    def _first_raised(endings: dict[int, Ending]) -> Fault | None:
        first = min((each for each in endings.values() if each.fault), key=lambda each: each.time, default=None)
        return first.fault if first else None

    def _death(self, rank: int, code: int) -> Fault:
        said = last_lines(self._printed.get(rank, ""), 8)
        if code == DISK_FULL_EXIT:
            raise LaunchError("\n".join([f"rank {rank} could not write its history; is the disk full?", *said]))
        how = (
            f"was killed by {signal.Signals(-code).name}"
            if -code in list(signal.Signals)
            else f"exited with code {code}"
        )
        when = "while shutting down" if self._folder.has_ended(rank) else "before its work was done"
        lines = stack_traces.written_stack(self._folder, rank) or said
        return Fault("crash", rank, f"rank {rank} {how} {when}", lines, ending=how)

    def _describe_hang(self, timeout: float) -> Fault:
        found = self._stacks()
        ranks = sorted(found)
        at_exit = " while exiting" if all(map(self._folder.has_ended, ranks)) else ""
        headline = f"{ranks_among(ranks, self._plan.ranks)} made no progress for {timeout:g} s{at_exit}"
        return Fault("hang", min(ranks, default=0), f"{headline} (--dataorder-timeout)", stack_traces.told_once(found))

    def _stacks(self) -> dict[int, tuple[str, ...]]:
        pids = {process.rank: process.pid for process in self.live.values() if process.pid}
        return stack_traces.ask_for_stacks(self._folder, pids)


def last_lines(text: str, count: int) -> tuple[str, ...]:
    return tuple(clipped(line, 200) for line in text.splitlines()[-count:])
