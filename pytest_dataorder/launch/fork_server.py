"""The fork server: a clean interpreter that preloads libraries, and forks ranks on request.

pytest talks to it through a `ForkServerClient`. A request is a pair of a name and a detail (see `_handle`), and a reply
is a triple that begins with "started", "ended" or "done". If pytest vanishes, the server ends every rank and removes
the scratch folders.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import NoReturn

import psutil

from ..disk.files import remove_tree
from ..sandbox.libc import adopt_orphans
from . import cleanup, waits
from .preload import Preloader

# Collapsing the heap takes as long as it saves on some 40 forks, so a single cell does without.
_FORKS_BEFORE_COLLAPSE = 16
_MADV_COLLAPSE = 25
_HUGE_PAGE = 2 << 20


@dataclass(frozen=True)
class Start:
    """A request for one process: a forked rank, or a command."""

    token: int  # names the process in later requests and replies
    folder: Path
    rank: int
    command: list[str] | None
    environment: dict[str, str]
    directory: str
    output: str | None  # a pipe to write to; None keeps the terminal, for a debugger


def serve(descriptor: int) -> tuple[Path, int]:
    """Serves requests on this socket. Returns only in a forked rank, with its run's folder and its rank."""
    return _ForkServer(Connection(descriptor)).serve()


class _ForkServer:
    def __init__(self, client: Connection) -> None:
        self._client = client
        self._parent = os.getppid()
        self._environment = dict(os.environ)
        self._preloader = Preloader()
        self._tokens: dict[int, int] = {}  # by process id
        self._forks = 0  # since the last preload
        self._guarded: list[str] = []  # the folders to remove if pytest vanishes
        # SIGCHLD writes to this pipe, so that a child's exit ends the wait for a request.
        self._wakeup_reader, self._wakeup_writer = os.pipe()

    def serve(self) -> tuple[Path, int]:
        adopt_orphans()
        os.set_blocking(self._wakeup_writer, False)
        signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        with suppress(EOFError, ConnectionError):
            # The connection closes when pytest dies, unless a fork of pytest holds it open. So we check the parent too.
            while os.getppid() == self._parent:
                ready = wait([self._client, self._wakeup_reader], timeout=waits.HEARTBEAT)
                if self._wakeup_reader in ready:
                    os.read(self._wakeup_reader, 4096)
                self._reap()
                if self._client in ready:
                    forked = self._handle(*self._client.recv())
                    if forked:
                        return forked.folder, forked.rank
        return self._quit(self._guarded)

    def _handle(self, request: str, detail: object = None) -> Start | None:
        """Carries out one request. Returns None in the server, and the `Start` in a rank that it has just forked."""
        match request, detail:
            case "start", Start() as start:
                if not start.command:
                    self._forks += 1
                if self._forks == _FORKS_BEFORE_COLLAPSE:
                    _collapse_heap()
                pid = os.fork()
                if pid == 0:
                    self._set_up_child(start)
                    return start
                self._tokens[pid] = start.token
                self._reply("started", start.token, pid)
            case "stop", set() as tokens:
                cleanup.kill_trees(psutil.Process(pid) for pid, token in self._tokens.items() if token in tokens)
            case "end leftovers", _:
                if self._reap():
                    cleanup.end_own_descendants()
                self._reply("done", None, None)
            case "preload", dict() as modules:
                unsafe = self._preloader.load(modules)
                self._forks = 0
                self._reply("done", unsafe, (self._preloader.variables_read, self._preloader.readers))
            case "guard", list() as folders:
                self._guarded = folders
            case "quit", _:
                self._quit([])
        return None

    def _reply(self, kind: str, first: object, second: object) -> None:
        # pytest stops listening once it has asked us to quit. Only the requests tell whether it has vanished.
        with suppress(ConnectionError):
            self._client.send((kind, first, second))

    def _reap(self) -> bool:
        """Reports the processes that ended, and returns whether any child is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self._tokens:
                    if sys.platform != "linux":  # orphans do not come to us here
                        with suppress(OSError):
                            os.killpg(pid, signal.SIGKILL)
                    self._reply("ended", self._tokens.pop(pid), os.waitstatus_to_exitcode(status))
            return True
        return False

    def _set_up_child(self, start: Start) -> None:
        """Turns a new fork into the process that was asked for. For a command, this does not return."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._client.close()
        os.close(self._wakeup_reader)
        os.close(self._wakeup_writer)
        os.setpgid(0, 0)
        cleanup.let_through()
        _connect_streams(start.output)
        os.chdir(start.directory)
        if start.command:
            try:
                os.execvpe(start.command[0], start.command, start.environment)
            except OSError as error:
                print(f"cannot run {start.command[0]}: {error}", file=sys.stderr, flush=True)
                os._exit(127)
        # Only the difference, so that variables which the preloaded libraries set stay.
        for name in self._environment.keys() - start.environment.keys():
            os.environ.pop(name, None)
        os.environ.update(start.environment.items() - self._environment.items())
        self._preloader.refresh(start.rank)

    @staticmethod
    def _quit(folders: list[str]) -> NoReturn:
        cleanup.end_own_descendants()
        for folder in folders:
            remove_tree(folder)
        os._exit(0)


def _connect_streams(pipe: str | None) -> None:
    """Sends a new process's output to this pipe, and gives it no input. Without a pipe it keeps the terminal."""
    if not pipe:
        os.dup2(1, 2)
        return
    silence = os.open(os.devnull, os.O_RDONLY)
    # Not blocking: if pytest is gone, nobody would ever open the other end.
    output = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(output, True)
    for source, target in ((silence, 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    os.close(silence)
    os.close(output)


def _collapse_heap() -> None:
    """Moves the heap into huge pages, which makes forks cheaper. Before Linux 6.1 this does nothing.

    A fork copies the page tables and an exit frees them, which is much of a short rank's time. Huge pages need few
    entries, and a write still copies only 4 kB.
    """
    if sys.platform != "linux":
        return
    madvise = ctypes.CDLL(None).madvise
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, access, *_, name = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        if access == "rw-p" and name in ("0", "[heap]") and end - start >= _HUGE_PAGE:  # "0": the inode of no file
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_COLLAPSE)
