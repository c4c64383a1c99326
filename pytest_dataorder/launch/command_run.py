"""A run of a command that runs as it is. We start its host, and it starts the ranks."""

from __future__ import annotations

from dataclasses import replace

from ..disk.journal import HOST, Ending
from ..records.history import Fault, History
from ..records.launch_command import about_elsewhere
from ..records.words import count
from . import stack_traces
from .run import Run


class CommandRun(Run):
    is_one_command = True

    def _pulses_now(self) -> dict[int, int | None]:
        """A rank has none until it trains, and is heard through the host until then."""
        of_ranks = {rank: self._folder.pulse(rank) or 0 for rank in range(self._plan.ranks)}
        return {**of_ranks, HOST: self._folder.pulse(HOST)}

    def _stacks(self) -> dict[int, tuple[str, ...]]:
        claims = {rank: pid for rank in range(self._plan.ranks) if (pid := self._folder.claimant(rank))}
        if claims:
            return stack_traces.ask_for_stacks(self._folder, claims)
        pids = [process.pid for process in self.live.values() if process.pid]
        return {0: stack_traces.ask_for_stacks(self._folder, {HOST: pids[0]})[HOST]} if pids else {}

    def _completed(self, history: History) -> History:
        if host := self._folder.ending(HOST):
            facts, told = history.streams[0].facts.script, host.facts.script
            facts.added, facts.unmatched, facts.needs = told.added, told.unmatched, told.needs
            facts.warnings += told.warnings
        return replace(super()._completed(history), own_ranks=self._folder.own_ranks())

    def _has_said_why(self, fault: Fault) -> bool:
        return False

    def _fault(self, endings: dict[int, Ending]) -> Fault | None:
        folder, host = self._folder, self._folder.ending(HOST)
        early = [replace(fault, rank=min(fault.rank, self._plan.ranks - 1)) for fault in folder.faults()]
        if folder.refused.exists():
            return Fault("misuse", 0, about_elsewhere(folder.refused.read_text()))
        if ranks := folder.own_ranks():
            return Fault(
                "limit", 0, f"the command starts {count(ranks, 'rank')} whatever is asked, for want of {{ranks}}"
            )
        if fault := self._hang or self._first_raised(endings) or next((f for f in early if f.kind == "misuse"), None):
            return fault
        died = [rank for rank in range(self._plan.ranks) if rank not in endings and folder.claimant(rank)]
        exited = host.fault if host else self._death(0, self._exits.get(0, 0))
        # What a process raised before it trained may have been expected, if the command went on to train.
        if early and (exited or len(endings) < self._plan.ranks):
            return early[0]
        if died and not self._was_called_off:
            rank = max(died, key=lambda rank: bool(stack_traces.written_stack(folder, rank)))
            return Fault("crash", rank, f"rank {rank} died", stack_traces.written_stack(folder, rank))
        if exited and exited.ending:
            return replace(exited, headline=f"the command {exited.ending}")
        return exited
