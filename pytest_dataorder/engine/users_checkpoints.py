"""Hides the user's own checkpoints from a script that saves where it always does, and not into `{dir}`.

Such a script would resume from them, so its first run would not be a first run. That run shows where the job saves.
The user's files that are named like those saves then get a mark in each later run's sandbox, which makes them look
removed. The files themselves are never touched.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..disk import layers
from ..disk.files import is_binary
from ..disk.journal import NO_OUTPUT_FOLDER, RunFolder
from ..records.files import Files, is_in_the_output, kind_of, real_path
from ..records.sandbox import EnteredSandbox, is_within
from .runs import Finished

Paths = frozenset[str]  # absolute paths of the user's files and folders

_MOST_ROUNDS = 3  # a run that starts afresh may save kinds of file that a resumed one did not
_MOST_LOADED_FOLDERS = 2  # a job reads its checkpoint after its data and its pretrained weights


class UsersCheckpoints:
    """The user's files that are hidden from the runs of one cell."""

    def __init__(self) -> None:
        self.hidden: Paths = frozenset()
        self._sandbox = EnteredSandbox("/", (), ())

    def hide_from(self, folder: RunFolder) -> None:
        """Puts the marks into the home of a first start. A restart gets them with its checkpoint."""
        for path in self.hidden:
            if not is_within(os.path.dirname(path), self.hidden):
                is_covered = is_within(os.path.dirname(path), self._sandbox.covered)
                layers.hide(path, folder.overlay if is_covered else folder.diverted)

    def start_afresh(self, first: Finished, launch_again: Callable[[], Finished]) -> Finished:
        """Repeats a first run until it no longer sees the user's checkpoints, and returns the run that counts."""
        sandbox = first.folder.entered_sandbox()
        if sandbox is None or first.history.own_ranks:
            return first
        self._sandbox = sandbox
        loaded = self._loaded_by(first)
        run = first
        if not _saved_elsewhere(first) and first.folder.marks(NO_OUTPUT_FOLDER) and not _is_our_fault(first):
            run = self._without_what_it_loaded(loaded, launch_again) or first
            first.history.streams[0].facts.script.loaded_from_the_user = loaded
        for _ in range(_MOST_ROUNDS):
            named_alike = self._named_like_the_saves(run)
            if named_alike <= self.hidden:
                break
            self.hidden |= named_alike
            run = launch_again()
        if _has_trained(first) and not _has_trained(run):
            return self._with_its_inputs(first, launch_again)
        return run

    def _with_its_inputs(self, first: Finished, launch_again: Callable[[], Finished]) -> Finished:
        """For a job that fails without some hidden file, which is then an input. Shows it more and more of them.

        First come the text files that it read, such as a config that it also saves, and then pretrained weights.
        """
        loaded = self._loaded_by(first)
        texts = set(first.folder.files_of_the_user()).difference(loaded)
        without_texts = self.hidden - texts
        without_loaded = frozenset(path for path in without_texts if not _holds_any(path, loaded))
        for hidden in (without_texts, without_loaded):
            if hidden and hidden != self.hidden:
                self.hidden = hidden
                if _has_trained(run := launch_again()):
                    return run
        self.hidden = frozenset()
        return launch_again()

    def _without_what_it_loaded(self, loaded: list[str], launch_again: Callable[[], Finished]) -> Finished | None:
        """For a run that saved nothing: it may have resumed near its end, or failed on another model's checkpoint.

        Returns a run that starts afresh and saves files like those that were loaded, or None if no guess leads to one.
        """
        for guess in dict.fromkeys(self._guesses(loaded)):
            self.hidden = guess
            run = launch_again()
            named_alike = self._named_like_the_saves(run)
            if any(_holds_any(path, loaded) for path in named_alike):
                self.hidden = named_alike
                return run if named_alike == guess else launch_again()
        self.hidden = frozenset()
        return None

    def _guesses(self, loaded: list[str]) -> Iterator[Paths]:
        """Yields what might be hidden to keep a job from resuming. A checkpoint is a file, or that file's folder."""
        last_by_folder = {os.path.dirname(path): path for path in loaded}
        for file in reversed(list(last_by_folder.values())[-_MOST_LOADED_FOLDERS:]):
            for checkpoint in (file, os.path.dirname(file)):
                folder = os.path.dirname(checkpoint)
                named_alike = _siblings_named_like(checkpoint)
                if not any(map(self._holds_the_project, named_alike)):
                    yield frozenset(named_alike)
                if not self._holds_the_project(folder):  # this also hides a pointer, such as `latest`
                    yield frozenset(_contents(folder))

    def _named_like_the_saves(self, run: Finished) -> Paths:
        """Returns the user's files and folders that have the names of this run's saves, apart from their numbers."""
        positions_by_path = _saved_elsewhere(run)
        by_kind = defaultdict(list)
        for path in positions_by_path:
            by_kind[kind_of(path)].append(path)
        named_alike: set[str] = set()
        for paths in by_kind.values():
            saves = set().union(*(positions_by_path[path] for path in paths))
            if len(saves) == 1:
                named_alike.update(_like_a_single_save(paths[0]))
            else:
                named_alike.update(_siblings_named_like(_what_varies(paths)))
        if named_alike:  # a job may take its position from a log
            logs = Files(run.history.streams[0].facts.script.writes).logs
            named_alike.update(filter(os.path.isfile, (real_path(log) for log in logs if not is_in_the_output(log))))
        return frozenset(path for path in named_alike if not self._holds_the_project(path))

    def _loaded_by(self, run: Finished) -> list[str]:
        """Returns the user's binary files that the run read before its first batch, in the order of reading."""
        files = (path for path in run.folder.files_of_the_user() if not is_within(path, self._sandbox.caches))
        return [path for path in dict.fromkeys(files) if os.path.isfile(path) and is_binary(path)]

    def _holds_the_project(self, path: str) -> bool:
        return is_within(self._sandbox.working_folder, [path])


def _saved_elsewhere(run: Finished) -> dict[str, set[int]]:
    """Returns the positions at which each file was written, if the job's checkpoints lie outside `{dir}`."""
    files = Files(run.history.streams[0].facts.script.writes)
    positions = defaultdict(set)
    if run.folder.marks(NO_OUTPUT_FOLDER) or (files.saves_elsewhere and files.saves()):
        for write in files.during_training:
            if write.size is not None and not is_in_the_output(write.path):
                positions[real_path(write.path)].add(write.position)
    return positions


def _what_varies(paths: list[str]) -> str:
    """Returns the first path up to the first name in which the paths differ, such as `step-5` of step-5/model.pt."""
    if len(paths) == 1:
        return paths[0]
    shared = len(Path(os.path.commonpath(paths)).parts)
    return os.path.join(*Path(paths[0]).parts[: shared + 1])


def _like_a_single_save(path: str) -> Iterator[str]:
    """One save does not show which number in its path is the step. So a folder counts if it holds such a file too."""
    yield from _siblings_named_like(path)
    for folder in Path(path).parents[:2]:
        if kind_of(folder.name) != folder.name:
            within = Path(path).relative_to(folder)
            for sibling in _siblings_named_like(str(folder)):
                if _siblings_named_like(os.path.join(sibling, within)):
                    yield sibling


def _siblings_named_like(path: str) -> list[str]:
    return [sibling for sibling in _contents(os.path.dirname(path)) if kind_of(sibling) == kind_of(path)]


def _contents(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.path.join(folder, name) for name in os.listdir(folder))
    return []


def _holds_any(path: str, files: Iterable[str]) -> bool:
    return any(is_within(file, [path]) for file in files)


def _has_trained(run: Finished) -> bool:
    return run.history.fault is None and len(run.history.streams[0]) > 0


def _is_our_fault(run: Finished) -> bool:
    """True if the run ended for a reason that no checkpoint can have caused, such as a limit of ours."""
    return run.history.fault is not None and run.history.fault.kind != "crash"
