"""Picks the states that a kill during a save could leave, and describes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from ..records.history import History, TornSave
from ..records.words import listed
from .cuts import evenly
from .scripts.files import Files


@dataclass(frozen=True, eq=False)
class Tear:
    state: TornSave
    before: TornSave
    after: TornSave

    @property
    def whole_files(self) -> set[str]:
        return {path for path in _files(self.state) if path != self.state.cut_short}

    @property
    def harmed(self) -> list[str]:
        """The files that were there before the save, and are gone or changed."""
        return [path for path, file in _files(self.before).items() if self.state.files.get(path) != file]

    @property
    def spared(self) -> list[str]:
        return [path for path in _files(self.before) if path not in self.harmed]

    def describe(self) -> list[str]:
        state, before, after = (_files(each) for each in (self.state, self.before, self.after))
        new = [path for path in state if state[path] != before.get(path)]
        short = [path for path in new if path == self.state.cut_short or state[path][1] < after.get(path, (0, 0))[1]]
        owed = [path for path in after if after[path] != before.get(path) and path not in new]
        parts = {
            "written": [_shown(path) for path in new if path not in short],
            "cut short": [f"{_shown(path)} ({state[path][1]:,} bytes)" for path in short],
            "missing": [_shown(path) for path in owed if path not in state],
            "still the old one": [_shown(path) for path in owed if path in state],
            "deleted": [_shown(path) for path in before if path not in state],
        }
        return [f"{what}: {listed(paths)}" for what, paths in parts.items() if paths]


def tears(history: History) -> list[Tear]:
    """Each distinct state between the start and the end of a save."""
    found = []
    for before, states, after in _saves(history):
        distinct, ends = {identity(state): state for state in states}, (identity(before), identity(after))
        found += [Tear(state, before, after) for key, state in distinct.items() if key not in ends]
    return found


def unheard(history: History) -> list[str]:
    """Files that a save wrote through native code or another process, which no state shows under way."""
    heard = {PurePath(path) for stream in history.streams for path in stream.facts.heard}
    found: dict[str, None] = {}
    for before, _, after in _saves(history):
        for path, file in _files(after).items():
            whole = PurePath(after.home, path)
            if file != before.files.get(path) and heard.isdisjoint([whole, *whole.parents]):
                found[_shown(path)] = None
    return list(found)


def _saves(history: History) -> Iterator[tuple[TornSave, list[TornSave], TornSave]]:
    """Each save's first state, the states of all its ranks, and its last."""
    logs = Files(history.streams[0].facts.script.writes).logs
    by_rank = [[_without(logs, state) for state in stream.facts.torn] for stream in history.streams]
    for offer in dict.fromkeys(state.offer for states in by_rank for state in states):
        ranks = [own for states in by_rank if (own := [state for state in states if state.offer == offer])]
        before = min((own[0] for own in ranks), key=lambda state: len(state.files))
        after = max((own[-1] for own in ranks), key=lambda state: sum(size for _, size in state.files.values()))
        yield before, [state for own in ranks for state in own], after


def identity(state: TornSave) -> frozenset[object]:
    return frozenset(state.files.items())


def within_budget(found: Sequence[Tear], budget: int) -> list[Tear]:
    """A file that is missing goes unnoticed more often than one that is cut short, so those states come first."""
    whole, short = (
        [at for at, tear in enumerate(found) if bool(tear.state.cut_short) is kind] for kind in (False, True)
    )
    chosen = evenly(whole, max(budget - len(short), -(-budget * 2 // 3)))
    return [found[at] for at in sorted(chosen + evenly(short, budget - len(chosen)))]


def _without(logs: set[str], state: TornSave) -> TornSave:
    return state._replace(files={path: file for path, file in state.files.items() if path not in logs})


def _files(state: TornSave) -> dict[str, tuple[object, int]]:
    return {path: file for path, file in state.files.items() if not path.endswith("/")}


def _shown(path: str) -> str:
    return path.partition("/")[2]
