"""Finds, picks and describes the torn checkpoints that a kill during a save could leave.

The ranks copy the checkpoint before each file operation of a save. The `torn` check turns those copies into
checkpoints with `tears`, and picks the ones to restart from with `within_budget`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from ...records.files import Files, shown_path
from ...records.history import History, TornSave
from ...records.words import listed
from .cuts import evenly


@dataclass(frozen=True, eq=False)
class Tear:
    """The files at one moment during a save (`state`), with the files before and after that save."""

    state: TornSave
    before: TornSave
    after: TornSave

    @property
    def whole_files(self) -> set[str]:
        """The files that are there, except for the one that was cut short on purpose."""
        return {path for path in _files(self.state) if path != self.state.cut_short}

    @property
    def harmed(self) -> list[str]:
        """The files that were there before the save, and are gone or changed."""
        return [path for path, file in _files(self.before).items() if self.state.files.get(path) != file]

    @property
    def spared(self) -> list[str]:
        """The files that were there before the save, and are unchanged."""
        return [path for path in _files(self.before) if path not in self.harmed]

    def describe(self) -> list[str]:
        """Returns message lines that say how far the save had got with each file."""
        state, before, after = (_files(snapshot) for snapshot in (self.state, self.before, self.after))
        new = [path for path in state if state[path] != before.get(path)]
        short = [path for path in new if path == self.state.cut_short or state[path][1] < after.get(path, (0, 0))[1]]
        pending = [path for path in after if after[path] != before.get(path) and path not in new]
        parts = {
            "written": [shown_path(path) for path in new if path not in short],
            "cut short": [f"{shown_path(path)} ({state[path][1]:,} bytes)" for path in short],
            "missing": [shown_path(path) for path in pending if path not in state],
            "still the old one": [shown_path(path) for path in pending if path in state],
            "deleted": [shown_path(path) for path in before if path not in state],
        }
        return [f"  {what}: {listed(paths)}" for what, paths in parts.items() if paths]


def tears(history: History) -> list[Tear]:
    """Returns a tear for each distinct state between the start and the end of each save."""
    all_tears = []
    for before, states, after in _saves(history):
        distinct = {identity(state): state for state in states}
        ends = (identity(before), identity(after))
        all_tears += [Tear(state, before, after) for key, state in distinct.items() if key not in ends]
    return all_tears


def files_written_unobserved(history: History) -> list[str]:
    """Returns the files that a save wrote through native code or another process. No tear shows them half written."""
    heard = {PurePath(path) for stream in history.streams for path in stream.facts.paths_seen_written}
    unobserved: dict[str, None] = {}
    for before, _, after in _saves(history):
        for path, file in _files(after).items():
            full_path = PurePath(after.home, path)
            if file != before.files.get(path) and heard.isdisjoint([full_path, *full_path.parents]):
                unobserved[shown_path(path)] = None
    return list(unobserved)


def _saves(history: History) -> Iterator[tuple[TornSave, list[TornSave], TornSave]]:
    """Yields, for each save, its first state, the states from all its ranks, and its last state. Logs are left out."""
    logs = Files(history.streams[0].facts.script.writes).logs
    by_offer: dict[int, dict[int, list[TornSave]]] = {}
    for rank, stream in enumerate(history.streams):
        for state in stream.facts.torn:
            by_rank = by_offer.setdefault(state.offer, {})
            by_rank.setdefault(rank, []).append(_without(logs, state))
    for by_rank in by_offer.values():
        ranks = list(by_rank.values())
        before = min((states[0] for states in ranks), key=lambda state: len(state.files))
        after = max((states[-1] for states in ranks), key=lambda state: sum(size for _, size in state.files.values()))
        yield before, [state for states in ranks for state in states], after


def identity(state: TornSave) -> frozenset[object]:
    """Returns a key that is equal for states with the same files and contents."""
    return frozenset(state.files.items())


def within_budget(found: Sequence[Tear], budget: int) -> list[Tear]:
    """Picks at most `budget` tears, evenly spread and in their original order.

    A missing file goes unnoticed more often than one that is cut short, so tears with only whole files get priority.
    """
    whole = [index for index, tear in enumerate(found) if not tear.state.cut_short]
    short = [index for index, tear in enumerate(found) if tear.state.cut_short]
    two_thirds = -(-budget * 2 // 3)  # rounded up
    chosen_whole = evenly(whole, max(budget - len(short), two_thirds))
    chosen_short = evenly(short, budget - len(chosen_whole))
    return [found[index] for index in sorted(chosen_whole + chosen_short)]


def _without(logs: set[str], state: TornSave) -> TornSave:
    return state._replace(files={path: file for path, file in state.files.items() if path not in logs})


def _files(state: TornSave) -> dict[str, tuple[object, int]]:
    """Returns the digest and size of each file, without the folders."""
    return {path: file for path, file in state.files.items() if not path.endswith("/")}
