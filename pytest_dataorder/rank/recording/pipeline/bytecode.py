"""Answers questions about a function from its bytecode, since a rank may have no source for it."""

from __future__ import annotations

import dis
import os
from functools import cache
from types import CodeType, FrameType

_YIELDS = ("YIELD_VALUE", "YIELD_FROM")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


@cache
def _instructions(code: CodeType) -> list[tuple[dis.Instruction, int]]:
    """Returns each instruction with its line."""
    lines = {offset: line for start, stop, line in code.co_lines() for offset in range(start, stop)}
    return [(instruction, lines.get(instruction.offset) or 0) for instruction in dis.get_instructions(code)]


@cache
def _yields(code: CodeType) -> list[int]:
    return [instruction.offset for instruction, _ in _instructions(code) if instruction.opname in _YIELDS]


def is_starting(frame: FrameType) -> bool:
    """True if a generator that is being entered runs for the first time, and False if it goes on after a `yield`."""
    # Python 3.10 steps back by one instruction to go on inside `yield from`.
    return frame.f_lasti < min(_yields(frame.f_code), default=0) - 2


@cache
def lines_that_yield(code: CodeType) -> frozenset[int]:
    """Returns the lines of a generator's `yield`s and of the loops around them. What comes before is its set-up."""
    spans = [(offset, offset) for offset in _yields(code)]
    for instruction, _ in _instructions(code):
        is_a_jump = instruction.opcode in _JUMPS
        if is_a_jump and any(instruction.argval <= offset < instruction.offset for offset in _yields(code)):
            spans.append((instruction.argval, instruction.offset))
    return frozenset(
        line
        for instruction, line in _instructions(code)
        if any(start <= instruction.offset <= stop for start, stop in spans)
    )


def site_of_assignment(code: CodeType, file: str, name: str) -> str:
    """Returns where a function first assigns a variable or attribute, as in "data.py:31", or else nothing."""
    for instruction, line in _instructions(code):
        names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        if instruction.opname.startswith("STORE_") and name in names:
            return f"{os.path.basename(file)}:{line}"
    return ""
