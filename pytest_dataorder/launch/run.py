"""One run while its processes live, and the history that they leave."""

from __future__ import annotations

import signal
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from ..disk.journal import DISK_FULL_EXIT, Ending, RunFolder
from ..errors import LaunchError
from ..model.history import Facts, Fault, History
from ..model.plan import Plan
from ..model.words import clipped, ranks_among
from . import stack_traces, waits
from .output import Output
from .reaping import descendants
from .template_client import TemplateClient


@dataclass(frozen=True)
class Request:
    plan: Plan
    folder: RunFolder
    subject: Path
    temporary: Path
    on_cpu: bool  # what the job asks of a GPU is done on the CPU
    is_first: bool  # of its cell


@dataclass(frozen=True)
class Outcome:
    history: History
    printed: dict[int, str]
    imports: dict[str, bool]
    memory: int  # of the largest rank
    paused: bool  # at some time it stood idle for long
    stalled: bool  # and was ended for that, since it ran beside others


@dataclass
class Process:
    run: Run
    rank: int  # under torchrun, 0 stands for the command that holds all ranks
    output: Output | None
    template: TemplateClient
    pid: int | None = None


@dataclass
class Run:
    request: Request
    whole: bool  # one command starts all ranks
    live: dict[int, Process] = field(default_factory=dict)  # by token
    stopped_at: float | None = None
    crowded: bool = False

    def __post_init__(self) -> None:
        self._plan, self._folder = self.request.plan, self.request.folder
        self.waiting = deque(range(1 if self.whole else self._plan.ranks))
        self._exits: dict[int, int] = {}
        self._printed: dict[int, str] = {}
        self._failed_at: float | None = None
        self._hang: Fault | None = None
        self._pulses: dict[int, int | None] = {}
        self._moved_at = self._worked_at = time.monotonic()
        self._worked = 0.0  # seconds on the CPU
        self._paused = self._stalled = False

    @property
    def over(self) -> bool:
        return not self.live and not self.waiting

    @property
    def failing(self) -> bool:
        return self._failed_at is not None

    def ended(self, token: int, code: int) -> None:
        process = self.live.pop(token)
        self._moved_at = time.monotonic()
        if process.output:
            self._printed[process.rank] = process.output.close()
        if not self.stopped_at:
            self._exits[process.rank] = code
            if not self.failing and (code or not self._folder.has_ended(process.rank)):
                self._failed_at = time.monotonic()
                self.waiting.clear()

    def must_stop(self, timeout: float | None) -> bool:
        now = time.monotonic()
        if self.stopped_at or not self.live:
            return False
        if self._failed_at is not None:
            return now - self._failed_at >= (
                waits.IDLE_AFTER_A_SIGNAL if self._plan.interruption.signal else waits.FOR_THE_CULPRIT
            )
        ranks = range(self._plan.ranks) if self.whole else [process.rank for process in self.live.values()]
        pulses = {rank: self._folder.pulse(rank) for rank in ranks}
        if pulses != self._pulses:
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
        is_starting = None in pulses.values()
        if now - self._moved_at < (max(timeout, waits.FOR_START_UP) if is_starting else timeout):
            return False
        self._hang = None if self._script_has_ended() else self._describe_hang(timeout)
        return True

    def _script_has_ended(self) -> bool:
        """It may make a group and destroy that before it trains, so it needs a batch."""
        folder, ranks = self._folder, range(self._plan.ranks)
        return folder.script_flag.exists() and all(map(folder.has_ended, ranks)) and len(folder.stream(0, Facts())) > 0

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
        if self.whole:
            self._folder.stop.touch()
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
            self._with_output(history) if history.is_script else history,
            self._printed,
            {name: early for ending in endings.values() for name, early in ending.imports.items()},
            max((ending.memory for ending in endings.values()), default=0),
            self._paused,
            self._stalled,
        )

    def _with_output(self, history: History) -> History:
        fault = history.fault
        said = _last_lines(self._printed.get(fault.rank if fault and not self.whole else 0, ""), 12)
        said = ("the end of its output:", *(f"  {line}" for line in said)) if said else ()
        if fault and fault.kind == "crash" and self._folder.has_ended(fault.rank):
            headline = fault.headline.replace(str(self._folder.output), "{dir}")
            fault = replace(fault, headline=headline, lines=(*fault.lines, *said))
        return replace(history, fault=fault, last_words=said)

    def _fault(self, endings: dict[int, Ending]) -> Fault | None:
        raised = min(((end.time, end.fault) for end in endings.values() if end.fault), key=lambda e: e[0], default=None)
        if self.whole:
            return self._hang or self._fault_under_torchrun(endings, raised[1] if raised else None)
        # A rank that dies makes its peers raise, so it takes the blame.
        for rank, code in self._exits.items():
            if rank not in endings or (code and not endings[rank].fault):
                return self._death(rank, code)
        return raised[1] if raised else self._hang

    def _fault_under_torchrun(self, endings: dict[int, Ending], raised: Fault | None) -> Fault | None:
        silent = [rank for rank in range(self._plan.ranks) if rank not in endings]
        code = self._exits.get(0, 0)
        if raised or not (silent or code):
            return raised
        said = self._printed.get(0, "")
        if any(self._folder.pulse(rank) is None for rank in silent):
            raise LaunchError(
                f"the torchrun command ended (exit code {code}) without starting every rank:\n{said[-3000:]}"
            )
        rank = next(
            (rank for rank in silent if stack_traces.written_stack(self._folder, rank)), silent[0] if silent else 0
        )
        return Fault("crash", rank, f"a rank died, and torchrun ended with exit code {code}", _last_lines(said, 20))

    def _death(self, rank: int, code: int) -> Fault:
        said = _last_lines(self._printed.get(rank, ""), 8)
        if code == DISK_FULL_EXIT:
            raise LaunchError("\n".join([f"rank {rank} could not write its history; is the disk full?", *said]))
        how = (
            f"was killed by {signal.Signals(-code).name}"
            if -code in list(signal.Signals)
            else f"exited with code {code}"
        )
        when = "while shutting down" if self._folder.has_ended(rank) else "before its work was done"
        return Fault("crash", rank, f"rank {rank} {how} {when}", stack_traces.written_stack(self._folder, rank) or said)

    def _describe_hang(self, timeout: float) -> Fault:
        if self.whole:
            self._folder.stop.touch()
            found = stack_traces.await_stacks(self._folder, self._plan.ranks)
        else:
            pids = {process.rank: process.pid for process in self.live.values() if process.pid}
            found = stack_traces.ask_for_stacks(self._folder, pids)
        ranks = sorted(found)
        at_exit = " while exiting" if all(map(self._folder.has_ended, ranks)) else ""
        headline = f"{ranks_among(ranks, self._plan.ranks)} made no progress for {timeout:g} s{at_exit}"
        return Fault("hang", min(ranks, default=0), f"{headline} (--dataorder-timeout)", stack_traces.told_once(found))


def _last_lines(text: str, count: int) -> tuple[str, ...]:
    return tuple(clipped(line, 200) for line in text.splitlines()[-count:])
