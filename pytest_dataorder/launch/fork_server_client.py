"""pytest's side of one template: starts it, talks to it, and ends it."""

from __future__ import annotations

import _socket
import os
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from ..errors import LaunchError
from . import termination, waits
from .environment import entry_command
from .reaping import kill_trees


class ForkServerClient:
    def __init__(
        self, environment: dict[str, str], log: Path, guarded: list[str], patience: float, *, terminal: bool
    ) -> None:
        """`patience` is the seconds for which it may neither answer nor work."""
        self._log, self._patience = log, patience
        self.running: set[int] = set()  # process ids
        ours, theirs = _socket.socketpair()  # pytest-socket's --disable-socket blocks that of `socket`
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(min(patience, 1e6)), 0))
        with closing(theirs), log.open("wb") as errors, termination.held_back():
            quiet = None if terminal else subprocess.DEVNULL
            self._process = subprocess.Popen(
                entry_command("template", theirs.fileno()),
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=quiet,
                stdout=quiet,
                stderr=errors,
                start_new_session=True,  # Ctrl-C is for pytest, which then ends the ranks in order
            )
        self.connection = Connection(ours.detach())
        self.send("guard", guarded)

    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: str, detail: object = None) -> None:
        try:
            self.connection.send((request, detail))
        except BlockingIOError:
            raise self.give_up() from None
        except OSError:
            raise self._died() from None

    def receive(self) -> tuple[str, Any, Any]:
        try:
            return self.connection.recv()  # type: ignore[no-any-return]
        except (EOFError, OSError):
            raise self._died() from None

    def answer(self, tick: Callable[[], None] = lambda: None) -> tuple[Any, Any]:
        """Imports can take minutes, so using the CPU counts as progress."""
        asked_at = worked_at = time.monotonic()
        worked = 0.0
        while not self.connection.poll(waits.HEARTBEAT):
            now = time.monotonic()
            if (total := sum(psutil.Process(self._process.pid).cpu_times()[:2])) != worked:
                worked, worked_at = total, now
            if now - worked_at > self._patience:
                raise self.give_up()
            if now - asked_at > (longest := max(waits.FOR_IMPORTS, self._patience)):
                raise self.give_up(longest)
            tick()
        return self.receive()[1:]

    def give_up(self, seconds: float | None = None) -> LaunchError:
        self.kill()
        return LaunchError(
            f"the template process that starts the ranks did not answer within {seconds or self._patience:g} s "
            "(--dataorder-timeout); if an import hangs in it, --dataorder-launch=spawn shows which"
        )

    def kill(self) -> None:
        if self.alive():
            kill_trees([psutil.Process(self._process.pid)])

    def close(self) -> None:
        with suppress(OSError):
            self.connection.send(("quit", None))
        self.connection.close()
        try:
            self._process.wait(self._patience)
        except subprocess.TimeoutExpired:
            self.kill()
        if self._process.wait() != 0:  # it could not end its ranks, so we do
            for pid in self.running:
                with suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)

    def _died(self) -> LaunchError:
        said = self._log.read_text(errors="replace")[-2000:].strip()
        return LaunchError(
            f"the template process that starts the ranks died (exit code {self._process.wait()})\n{said}"
        )
