"""Fits a cell to what a script's first run shows: the ranks that it starts, and its length."""

from __future__ import annotations

from dataclasses import replace

from ..compare.scripts.files import Files
from ..compare.thresholds import CHECKPOINTS_OF_A_LONG_SCRIPT
from ..model.options import Cell
from ..model.warnings import CheckWarning, ScriptCutShort, StartsOwnRanks
from ..planning.trial import Trial


def fitted(trial: Trial) -> Trial:
    if ranks := trial.scout.own_ranks:
        trial.options.validate_ranks(ranks)
        trial = replace(trial, cell=replace(trial.cell, ranks=ranks, plain=False))
    stream = trial.scout.streams[0]
    if not stream.facts.script.is_too_long:
        return trial
    saves = Files(stream.facts.script.writes).saves()
    is_enough = len(saves) > CHECKPOINTS_OF_A_LONG_SCRIPT
    steps = saves[CHECKPOINTS_OF_A_LONG_SCRIPT] if is_enough else saves[-1] + saves[0]
    return replace(trial, cell=replace(trial.cell, options=replace(trial.options, steps=steps)))


def what_was_fitted(asked: Cell, cell: Cell) -> list[CheckWarning]:
    warnings: list[CheckWarning] = []
    if cell.ranks != asked.ranks > 1:
        warnings.append(StartsOwnRanks(cell.ranks))
    if (steps := cell.options.steps) and steps != asked.options.steps:
        warnings.append(ScriptCutShort(steps))
    return warnings
