"""A run whose ranks torchrun starts."""

from __future__ import annotations

from ..disk.journal import Ending
from ..errors import LaunchError
from ..model.history import Fault
from . import stack_traces
from .run import Outcome, Run, last_lines


class TorchrunRun(Run):
    is_one_command = True

    def outcome(self) -> Outcome:
        try:
            return super().outcome()
        finally:
            self._folder.stop.touch()  # for ranks on other machines

    def _pulses_now(self) -> dict[int, int | None]:
        return {rank: self._folder.pulse(rank) for rank in range(self._plan.ranks)}

    def _stacks(self) -> dict[int, tuple[str, ...]]:
        self._folder.stop.touch()
        return stack_traces.await_stacks(self._folder, self._plan.ranks)

    def _fault(self, endings: dict[int, Ending]) -> Fault | None:
        silent = [rank for rank in range(self._plan.ranks) if rank not in endings]
        fault, code, said = self._hang or self._first_raised(endings), self._exits.get(0, 0), self._printed.get(0, "")
        if fault or self._folder.stop.exists() or not (silent or code):
            return fault
        if any(self._folder.pulse(rank) is None for rank in silent):
            raise LaunchError(
                f"the torchrun command ended (exit code {code}) without starting every rank:\n{said[-3000:]}"
            )
        rank = max(silent, key=lambda rank: bool(stack_traces.written_stack(self._folder, rank)), default=0)
        return Fault("crash", rank, f"a rank died, and torchrun ended with exit code {code}", last_lines(said, 20))
