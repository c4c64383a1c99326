"""Shows where stuck or dead ranks were."""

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
from .reaping import descendants

_PLUMBING = (str(Path(__file__).parent.parent), "<frozen", "<string>", "/runpy.py")
_FRAME = re.compile(r'  File "(?P<file>.*)", line \S+ in ')
_OUTERMOST = re.compile(
    r'("<string>", line \S+ in <module>|  \.\.\.)\n$'
)  # with which the stack of a rank or a worker ends
_MOST_FRAMES = 8
_MOST_STACKS = 4
_MOST_WORKERS = 2


def ask_for_stacks(folder: RunFolder, pids: Mapping[int, int]) -> dict[int, tuple[str, ...]]:
    """The stack of each rank, followed by those of its loader workers."""
    stacks = {}
    for rank, pid in pids.items():
        path = folder.of_rank(rank, "stacks")
        lines = _ask(pid, path)
        with suppress(psutil.Error):
            workers = descendants(psutil.Process(pid))[:16] if rank < 8 else []
            distinct = dict.fromkeys(filter(None, (_ask(worker.pid, path) for worker in workers)))
            for stack in list(distinct)[:_MOST_WORKERS]:
                lines += ("  a worker of it:", *(f"  {line}" for line in stack))
        stacks[rank] = lines
    return stacks


def await_stacks(folder: RunFolder, ranks: int) -> dict[int, tuple[str, ...]]:
    """Of ranks that write them once they see that their run is called off. Those that had ended write none."""
    paths = [folder.of_rank(rank, "stacks") for rank in range(ranks)]
    wait_until(lambda: all(_OUTERMOST.search(_text_from(path, 0)) for path in paths), waits.FOR_REMOTE_STACKS)
    found = {rank: written_stack(folder, rank) for rank in range(ranks)}
    return {rank: stack for rank, stack in found.items() if stack} or found


def written_stack(folder: RunFolder, rank: int) -> tuple[str, ...]:
    return _main_thread(_text_from(folder.of_rank(rank, "stacks"), 0))


def told_once(stacks: Mapping[int, tuple[str, ...]]) -> tuple[str, ...]:
    """Ranks that stand in the same place share an entry. The odd ones out come first."""
    ranks_at: dict[tuple[str, ...], list[int]] = {}
    for rank, stack in sorted(stacks.items()):
        ranks_at.setdefault(stack or ("  (no Python stack)",), []).append(rank)
    lines: list[str] = []
    for stack, ranks in sorted(ranks_at.items(), key=lambda entry: len(entry[1]))[:_MOST_STACKS]:
        lines += [f"{numbered('rank', ranks)}, most recent call last:", *stack]
    return tuple(lines)


def _ask(pid: int, path: str) -> tuple[str, ...]:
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
    """faulthandler lists the main thread last, and its innermost frame first."""
    threads = [block for block in dump.split("\n\n") if _FRAME.search(block)]
    frames = [
        (line, found["file"])
        for line in (threads[-1].splitlines() if threads else ())
        if (found := _FRAME.match(line)) and not any(part in found["file"] for part in _PLUMBING)
    ]
    own = [line for line, file in frames[_MOST_FRAMES // 2 :] if "/lib/python" not in file][: _MOST_FRAMES // 2]
    return tuple(clipped(line, 200) for line in reversed([line for line, _ in frames[: _MOST_FRAMES // 2]] + own))
