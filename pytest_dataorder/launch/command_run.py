"""Follows a run of a command that is started as it is, such as a shell script.

We start one process of ours, the host, which runs the command. The command then starts the ranks.
"""

from __future__ import annotations

from dataclasses import replace

from ..disk.journal import HOST, SIGNAL_ARRIVED, Ending
from ..records.history import History, RunError
from ..records.launch_command import about_elsewhere
from ..records.words import count
from . import stack_traces
from .run import Run


class CommandRun(Run):
    """A run whose ranks are not our children, so that we know of them only through the run's folder."""

    is_one_command = True

    def _pulses_now(self) -> dict[int, int | None]:
        """Returns the pulses of the ranks and of the host. Until a rank trains, its progress shows in the host's."""
        of_ranks = {rank: self._folder.pulse(rank) or 0 for rank in range(self._plan.ranks)}
        return {**of_ranks, HOST: self._folder.pulse(HOST)}

    def _stacks(self) -> dict[int, tuple[str, ...]]:
        """Returns the stacks of the ranks, or that of the host if no process has become a rank yet."""
        claims = {}
        for rank in range(self._plan.ranks):
            if pid := self._folder.claimant(rank):
                claims[rank] = pid
        if claims:
            return stack_traces.ask_for_stacks(self._folder, claims)
        pids = [process.pid for process in self.live.values() if process.pid]
        if not pids:
            return {}
        stacks = stack_traces.ask_for_stacks(self._folder, {HOST: pids[0]})
        return {0: stacks[HOST]}

    def _completed(self, history: History) -> History:
        """Also adds what the host has recorded, and how many ranks the command started by itself."""
        if host := self._folder.ending(HOST):
            facts = history.streams[0].facts.script
            host_facts = host.facts.script
            facts.added = host_facts.added
            facts.unmatched = host_facts.unmatched
            facts.needs = host_facts.needs
            facts.warnings += [*host_facts.warnings, *self._folder.warnings()]
            facts.is_hosted = True
        history.streams[0].facts.script.signal_arrived = self._folder.marks(SIGNAL_ARRIVED) > 0
        return replace(super()._completed(history), own_ranks=self._folder.own_ranks())

    def _has_said_why(self, fault: RunError) -> bool:
        return False

    def _fault(self, endings: dict[int, Ending]) -> RunError | None:
        folder = self._folder
        host = folder.ending(HOST)
        # These come from processes that had not become a rank.
        early_faults = [replace(fault, rank=min(fault.rank, self._plan.ranks - 1)) for fault in folder.faults()]
        if folder.refused.exists():
            return RunError("misuse", 0, about_elsewhere(folder.refused.read_text()))
        if ranks := folder.own_ranks():
            return RunError(
                "limit", 0, f"the command starts {count(ranks, 'rank')}, and has no {{ranks}} to change that"
            )
        if fault := self._hang or self._first_raised(endings):
            return fault
        for early_fault in early_faults:
            if early_fault.kind == "misuse":
                return early_fault
        died = [rank for rank in range(self._plan.ranks) if rank not in endings and folder.claimant(rank)]
        exit_fault = host.fault if host else self._death(0, self._exits.get(0, 0))
        # What a process raised before it trained may have been expected, if the command went on to train.
        if early_faults and (exit_fault or len(endings) < self._plan.ranks):
            return early_faults[0]
        if died and not self._was_called_off:
            rank = max(died, key=lambda rank: bool(stack_traces.written_stack(folder, rank)))
            return RunError("crash", rank, f"rank {rank} died", stack_traces.written_stack(folder, rank))
        if exit_fault and exit_fault.ending:
            return replace(exit_fault, headline=f"the command {exit_fault.ending}")
        return exit_fault
