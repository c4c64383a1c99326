"""The `progress` check: a kill must cost a script no more than the steps since its last save.

It has to keep its newest checkpoint and load that one. A kill during a save must leave it one, and must not keep it
from starting. The check builds on the restarts of `sweep` and the torn saves of `torn`. A pass says how many steps a
kill can cost.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise

from ..records.files import kind_of, kinds, shown
from ..records.results import Result, failed, passed, total_evidence
from ..records.warnings import ProgressLost, ResumeNamesUnfinishedCheckpoint
from ..records.words import count, listed
from . import torn
from .base import Check
from .runs import tears
from .runs.copies import Copies, resumed_copies
from .runs.requests import Blocked
from .runs.restart import Restart
from .runs.tears import Tear
from .runs.trial import Needs, Trial
from .thresholds import MOST_STATES


class Progress(Check):
    name = "progress"
    needs_whole_restarts = True
    announces_pass = True
    needs = Needs(restarts=True)

    def judge(self, trial: Trial) -> Result:
        restarts = resumed_copies(trial)
        failures = chain(stale_restarts(restarts), _newest_deleted(trial, restarts), _destroyed(trial, restarts))
        result = next(failures, None) or _after_torn_saves(trial)
        if result.ok:
            result = replace(result, headline=f"a kill costs at most {count(_longest_gap(restarts), 'step')}")
        return result.with_evidence(total_evidence(restart.result for restart in restarts))

    def warning_if_not_selected(self, trial: Trial, result: Result) -> ProgressLost | None:
        with suppress(Blocked):
            restarts = resumed_copies(trial) if "sweep" in trial.options.wanted and result.plan else []
            failure = next(chain(stale_restarts(restarts), _newest_deleted(trial, restarts)), None)
            if not failure and restarts and "torn" in trial.options.wanted:
                failure = next(_destroyed(trial, restarts), None)
            if failure:
                return ProgressLost(failure.headline)
        return None

    def for_experiments(self, failure: Result) -> Check | None:
        return None


def _newest_deleted(trial: Trial, restarts: Sequence[Restart]) -> Iterator[Result]:
    """Yields a failure if a checkpoint is deleted while it is the newest, so that a restart takes an older one."""
    if not restarts:
        return
    reference = trial.run_chain()
    last = restarts[-1]
    loaded_kinds = kinds(_entries(last) or [_entry_of(last, path) for path in last.checkpoint.files])
    saves: dict[int, str] = {}  # by position: the file or folder of the checkpoint
    for stream in reference.history.streams:
        for path, position in stream.facts.script.paths_written.items():
            if kind_of(_entry_of(last, path)) in loaded_kinds:
                saves[position] = _entry_of(last, path)
    end = len(reference.history.streams[0])
    for saved_at, next_save in pairwise([*sorted(position for position in saves if 0 < position < end), end]):
        left = reference.files.at(next_save - 1).values()
        if any(write.position >= saved_at and kind_of(_entry_of(last, write.path)) in loaded_kinds for write in left):
            continue
        for copy in trial.run_chain(trial.plan_saving_at([next_save - 1])).checkpoints():
            verdict = Restart(trial, copy).verdict
            if verdict.resume_position.places and verdict.starts[0] < saved_at:
                (name,) = shown([saves[saved_at]])
                lost = count(reference.steps_at(saved_at) - reference.steps_at(verdict.starts[0]), "step")
                yield failed(
                    "destroyed",
                    f"the script deletes its newest checkpoint, {name}, and a restart goes back {lost} before that one",
                    'if you keep only the best on purpose, accept this with known={"progress:destroyed": "on purpose"}',
                    fix="when you delete old checkpoints, sort them by their number and not by their name",
                    cut=copy.cut,
                )


def _after_torn_saves(trial: Trial) -> Result:
    """Fails if a kill during a save keeps the script from starting, until someone removes the unfinished files."""
    checkpoints = torn.half_written(torn.torn_runs(Copies(trial)))
    chosen = tears.within_budget(list(checkpoints), trial.options.of_checks.get("max_states", MOST_STATES))
    restarts = {tear: Restart(trial, checkpoints[tear]) for tear in chosen}
    trial.runs.ask_for(restart.plan for restart in restarts.values())
    result = passed()
    for tear, restart in restarts.items():
        fault = restart.verdict.restarted.fault
        if fault is None or not restart.verdict.is_refused:
            continue
        before_the_save = replace(restart.checkpoint, tear=Tear(tear.before, tear.before, tear.after))
        if Restart(trial, before_the_save).verdict.is_refused:
            continue  # it cannot start without a checkpoint either, and had none yet
        new_paths = tear.state.files.keys() - tear.before.files.keys()
        unfinished = {_entry_of(restart, path.rstrip("/")) for path in new_paths}
        if _names_any(restart, unfinished):
            result = (
                result if result.warnings else result.with_warnings(ResumeNamesUnfinishedCheckpoint(fault.headline))
            )
            continue
        return failed(
            "stuck",
            f"after a kill during the save {restart.checkpoint.cut}, the script takes the unfinished checkpoint "
            "and cannot start",
            *tear.describe(),
            fault.headline,
            cut=restart.checkpoint.cut,
        )
    return result


def _destroyed(trial: Trial, restarts: Sequence[Restart]) -> Iterator[Result]:
    """Yields a failure for each torn save that leaves the script without a checkpoint. It restarts lazily.

    A torn save counts only if it harmed files that an earlier restart read. Otherwise the user can recover by removing
    the new files, which is the case of `_after_torn_saves`.
    """
    for tear, copy in torn.half_written(torn.torn_runs(Copies(trial))).items():
        previous = next((restart for restart in reversed(restarts) if restart.checkpoint.offer < copy.offer), None)
        if previous is None:
            continue
        kinds_read = kinds(previous.verdict.restarted.streams[0].facts.files_read) or kinds(previous.checkpoint.files)
        harmed = [path for path in tear.harmed if kinds([path]) <= kinds_read]
        if not harmed or kinds_read & kinds(harmed) <= kinds(tear.spared):
            continue
        verdict = Restart(trial, copy).verdict
        if verdict.is_refused or not verdict.resume_position.places or verdict.starts[0] == 0:
            names = listed(shown(harmed), 3)
            outcome = "cannot start" if verdict.is_refused else "finds no checkpoint"
            yield failed(
                "destroyed",
                f"a kill during the save {copy.cut} destroys {names}, and the script then {outcome}",
                *tear.describe(),
                cut=copy.cut,
            )


def _longest_gap(restarts: Sequence[Restart]) -> int:
    """Returns the most steps that a restart has lost, or that the script goes without writing what a restart loads."""
    last = restarts[-1]
    life = last.checkpoint.run_chain
    needed = kinds(write.path for write in last.verdict.resume_position.loaded)
    saves = set()
    for write in life.files.writes:
        if write.size and (not needed or kinds([write.path]) & needed):
            saves.add(write.position)
    steps = [life.steps_at(position) for position in sorted({0, *saves, len(life.moments)})]
    gaps = [after - before for before, after in pairwise(steps)]
    for restart in restarts:
        gaps.append(life.steps_at(restart.checkpoint.positions[0]) - life.steps_at(restart.verdict.starts[0]))
    return max(gaps)


def stale_restarts(restarts: Sequence[Restart]) -> Iterator[Result]:
    """Yields a failure for each restart that passed over a newer checkpoint. It is lazy, since each takes runs.

    We hide the checkpoint that the script chose and all older ones, and restart it. If it then resumes from a later
    step, it had chosen an old one. If it loads something else, that is hidden too.
    """
    for first in restarts:
        if not _may_be_stale(first):
            continue
        restart = first
        hidden = _entries(first) | _older_entries(first)
        while hidden != restart.checkpoint.hidden:
            restart = replace(restart, checkpoint=replace(first.checkpoint, hidden=hidden))
            hidden |= _entries(restart)
            if not restart.verdict.resume_position.loaded or restart.verdict.restarted.fault:
                break
            if restart.verdict.starts > first.verdict.starts and _is_no_worse(restart.result, first.result):
                yield _stale_failure(first, restart)
                break


def _may_be_stale(restart: Restart) -> bool:
    """Whether the script chose its own checkpoint, and there are newer files of every kind that it loaded."""
    position = restart.verdict.resume_position
    newer = [path for path, write in restart.checkpoint.files.items() if write.position > position.written_at]
    if not position.loaded:
        return False
    return kinds(write.path for write in position.loaded) <= kinds(newer) and not _names_any(restart, _entries(restart))


def _stale_failure(first: Restart, later: Restart) -> Result:
    """Describes the failure of `first`, given the restart that resumed later once some files were hidden."""
    copy = first.checkpoint
    old = listed(shown(_entries(first)), 2)
    new = listed(shown(_entries(later)), 2)
    headline = f"after a kill {copy.cut}, the script loads {old} although {new} is there"
    old_step = copy.run_chain.steps_at(first.verdict.starts[0])
    new_step = copy.run_chain.steps_at(later.verdict.starts[0])
    lost = count(new_step - old_step, "step")
    details = f"when we hide {listed(shown(later.checkpoint.hidden), 3)}, it resumes {lost} later"
    return failed("stale", headline, details, cut=copy.cut)


def _is_no_worse(later: Result, earlier: Result) -> bool:
    """Whether the newer checkpoint resumes at least as well as the one that the script chose.

    A script is right to pass over an incomplete checkpoint. A failure that both restarts have is no sign of one.
    """
    return later.ok or bool(later.accepted_by) or (later.status == "failed" and later.symptom == earlier.symptom)


def _entries(restart: Restart) -> frozenset[str]:
    """Returns each file that a restart loaded, or the numbered folder that holds it."""
    return frozenset(_entry_of(restart, write.path) for write in restart.verdict.resume_position.loaded)


def _older_entries(restart: Restart) -> set[str]:
    """Returns the files and folders like those that a restart loaded, which hold nothing newer than they do."""
    writes = restart.checkpoint.files.values()
    loaded_kinds = kinds(_entries(restart))
    alike = {entry for write in writes if kinds([entry := _entry_of(restart, write.path)]) <= loaded_kinds}
    return alike - {
        _entry_of(restart, write.path)
        for write in writes
        if write.position > restart.verdict.resume_position.written_at
    }


def _entry_of(restart: Restart, path: str) -> str:
    """Returns the numbered checkpoint that a file is a part of, or else the file itself."""
    return restart.checkpoint.run_chain.files.numbered_checkpoint(path) or path


def _names_any(restart: Restart, entries: Iterable[str]) -> bool:
    """Whether the restart's command named one of these checkpoints, so that the script did not choose it."""
    words = " ".join(restart.verdict.restarted.streams[0].facts.script.added)
    return any(entry.rpartition("/")[2] in words for entry in entries)
