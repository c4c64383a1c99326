"""pytest's side of one fork server: starts it, talks to it, and ends it. A `Pool` owns the clients."""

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
    """A running fork server. If it dies or stops answering, the methods raise LaunchError."""

    def __init__(
        self, environment: dict[str, str], log: Path, guarded: list[str], patience: float, *, terminal: bool
    ) -> None:
        """Starts the server.

        `guarded` names the folders that it removes if pytest vanishes. `patience` is how many seconds it may go without
        answering or using the CPU.
        """
        self._log = log
        self._patience = patience
        self.running: set[int] = set()  # the ids of the live processes that it has started
        ours, theirs = _socket.socketpair()  # pytest-socket's --disable-socket blocks that of `socket`
        ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(min(patience, 1e6)), 0))
        with closing(theirs), log.open("wb") as errors, termination.held_back():
            quiet = None if terminal else subprocess.DEVNULL
            self._process = subprocess.Popen(
                entry_command("fork server", theirs.fileno()),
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
        """Waits for a reply and returns its two values, calling `tick` meanwhile.

        Imports can take minutes, so using the CPU counts as progress.
        """
        asked_at = worked_at = time.monotonic()
        cpu_seconds = 0.0
        while not self.connection.poll(waits.HEARTBEAT):
            now = time.monotonic()
            cpu_seconds_now = sum(psutil.Process(self._process.pid).cpu_times()[:2])
            if cpu_seconds_now != cpu_seconds:
                cpu_seconds, worked_at = cpu_seconds_now, now
            if now - worked_at > self._patience:
                raise self.give_up()
            longest = max(waits.FOR_IMPORTS, self._patience)
            if now - asked_at > longest:
                raise self.give_up(longest)
            tick()
        return self.receive()[1:]

    def give_up(self, seconds: float | None = None) -> LaunchError:
        """Kills a server that does not answer, and returns the error to raise."""
        self.kill()
        return LaunchError(
            f"the fork server that starts the ranks did not answer within {seconds or self._patience:g} s "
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
        end_of_log = self._log.read_text(errors="replace")[-2000:].strip()
        return LaunchError(
            f"the fork server that starts the ranks died (exit code {self._process.wait()})\n{end_of_log}"
        )
