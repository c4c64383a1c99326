"""Collects the Python stacks of ranks that hang or have died, for a run's failure message.

faulthandler writes a rank's stacks to a file in the run's folder when the rank crashes or gets SIGURG.
"""

import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from ..disk.journal import RunFolder
from ..rank.waits import wait_until
from ..records.words import clipped, numbered
from . import waits
from .cleanup import descendants

_PLUMBING = (str(Path(__file__).parent.parent), "<frozen", "<string>", "/runpy.py")
_FRAME = re.compile(r'  File "(?P<file>.*)", line \S+ in ')
# The line with which the dump of a rank or a worker ends.
_OUTERMOST = re.compile(r'("<string>", line \S+ in <module>|  \.\.\.)\n$')
_MOST_FRAMES = 8
_MOST_STACKS = 4
_MOST_WORKERS = 2


def ask_for_stacks(folder: RunFolder, pids: Mapping[int, int]) -> dict[int, tuple[str, ...]]:
    """Signals each rank, and returns its stack followed by those of its loader workers."""
    stacks = {}
    for rank, pid in pids.items():
        path = folder.of_rank(rank, "stacks")
        lines = _ask(pid, path)
        with suppress(psutil.Error):
            workers = descendants(psutil.Process(pid))[:16] if rank < 8 else []
            worker_stacks = [_ask(worker.pid, path) for worker in workers]
            distinct = dict.fromkeys(stack for stack in worker_stacks if stack)
            for stack in list(distinct)[:_MOST_WORKERS]:
                lines += ("  a worker of it:", *(f"  {line}" for line in stack))
        stacks[rank] = lines
    return stacks


def await_stacks(folder: RunFolder, ranks: int) -> dict[int, tuple[str, ...]]:
    """Waits for the stacks that torchrun's ranks write when their run is called off.

    A rank that has ended writes none.
    """
    paths = [folder.of_rank(rank, "stacks") for rank in range(ranks)]
    wait_until(lambda: all(_OUTERMOST.search(_text_from(path, 0)) for path in paths), waits.FOR_REMOTE_STACKS)
    stacks = {rank: written_stack(folder, rank) for rank in range(ranks)}
    return {rank: stack for rank, stack in stacks.items() if stack} or stacks


def written_stack(folder: RunFolder, rank: int) -> tuple[str, ...]:
    """Returns the stack that a rank has already written, as it does in a crash."""
    return _main_thread(_text_from(folder.of_rank(rank, "stacks"), 0))


def format_stacks(stacks: Mapping[int, tuple[str, ...]]) -> tuple[str, ...]:
    """Returns the lines for a message. Ranks with the same stack share an entry, and the odd ones out come first."""
    ranks_at: dict[tuple[str, ...], list[int]] = {}
    for rank, stack in sorted(stacks.items()):
        ranks_at.setdefault(stack or ("  (no Python stack)",), []).append(rank)
    lines: list[str] = []
    for stack, ranks in sorted(ranks_at.items(), key=lambda entry: len(entry[1]))[:_MOST_STACKS]:
        lines += [f"{numbered('rank', ranks)}, most recent call last:", *stack]
    return tuple(lines)


def _ask(pid: int, path: str) -> tuple[str, ...]:
    """Has a process append its stacks to the file at `path`, and returns that of its main thread."""
    with suppress(OSError):
        start = os.path.getsize(path)
        os.kill(pid, signal.SIGURG)
        wait_until(lambda: _OUTERMOST.search(_text_from(path, start)), waits.FOR_A_STACK)
        return _main_thread(_text_from(path, start))
    return ()


def _text_from(path: str, start: int) -> str:
    with suppress(FileNotFoundError):
        return Path(path).read_bytes()[start:].decode(errors="replace")
    return ""


def _main_thread(dump: str) -> tuple[str, ...]:
    """Returns the main thread's innermost frames, and the nearest of the user's own above them, outermost first.

    faulthandler lists the main thread last, and its innermost frame first.
    """
    threads = [block for block in dump.split("\n\n") if _FRAME.search(block)]
    if not threads:
        return ()
    frames = []
    for line in threads[-1].splitlines():
        match = _FRAME.match(line)
        if match and not any(part in match["file"] for part in _PLUMBING):
            frames.append((line, match["file"]))
    half = _MOST_FRAMES // 2
    innermost = [line for line, _ in frames[:half]]
    users_own = [line for line, file in frames[half:] if "/lib/python" not in file]
    return tuple(clipped(line, 200) for line in reversed(innermost + users_own[:half]))
