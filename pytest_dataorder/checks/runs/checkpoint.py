"""Describes a checkpoint, and the chain of runs that led to it.

A checkpoint is a folder as it stood at some time during a job, whoever wrote it and however we got it.
A `Source` chooses checkpoints, and `verdict.py` judges the restart from each. An offer is a point at which the
job could save.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ...records.files import Files
from ...records.history import Cut, History
from ...records.plan import Plan
from ...records.training import StepRecord, Write
from . import cuts
from .tears import Tear

Positions = tuple[int, ...]  # the batches that each rank has seen, over all runs


@dataclass(frozen=True)
class RunChain:
    """A job so far: its first run, and any restarts that followed."""

    plan: Plan  # of the last run
    history: History  # of the last run
    starts: Positions  # where the last run began
    expected: History  # the batches that a restart has to continue
    moments: Sequence[StepRecord]  # one for each batch, over all runs; recorded only for a script
    files: Files  # the writes of all runs; recorded only for a script

    @classmethod
    def uninterrupted(cls, plan: Plan, history: History) -> RunChain:
        facts = history.streams[0].facts.script
        return cls(plan, history, plan.start, history, facts.moments, Files(facts.writes))

    @property
    def saves_in_step(self) -> bool:
        """True if the training loop writes its files itself, and not in the background, so that they show at once."""
        return self.history.streams[0].facts.script.saves_in_step

    def steps_at(self, position: int) -> int:
        """Counts the optimizer steps before `position`. In a script without an optimizer, each batch is a step."""
        last = self.moments[-1].optimizer_steps
        if not last:
            return position
        if position < len(self.moments):
            return self.moments[position].optimizer_steps
        return last + 1

    def checkpoint(self, offer: int, cut: Cut | None = None) -> Checkpoint:
        """Returns the checkpoint at an offer of the last run. A script makes no offers, so each batch counts as one."""
        steps = [offer if self.history.is_script else stream.position_of(offer) for stream in self.history.streams]
        positions = tuple(start + step for start, step in zip(self.starts, steps, strict=True))
        cut = cut or cuts.after_batches(self.expected.streams[0], positions[0])
        return Checkpoint(self, offer, positions, cut)

    def checkpoints(self) -> list[Checkpoint]:
        """Returns every checkpoint that the last run saved."""
        return [self.checkpoint(offer) for offer in sorted(self.history.streams[0].facts.saved)]


@dataclass(frozen=True)
class Checkpoint:
    """A folder that a job can restart from, and the point in the job at which it was taken."""

    run_chain: RunChain  # the runs that led to it
    offer: int  # numbered within the last run
    positions: Positions  # when the folder was taken; the state that it holds may be older
    cut: Cut  # the same point, as an epoch and a step
    tear: Tear | None = None  # set if a kill left the checkpoint half written
    hidden: frozenset[str] = frozenset()  # files and folders that an experiment removes from it

    @cached_property
    def files(self) -> dict[str, Write]:
        """The last write of each file that a script has put in the folder, by path. Logs are left out."""
        return self.run_chain.files.at(self.positions[0])

    @property
    def newest(self) -> int:
        """The position at which the newest file was written, or 0 if there is none."""
        return max((write.position for write in self.files.values()), default=0)

    @property
    def last_writers(self) -> list[int]:
        """The ranks to try as the last writer, since ranks may race to write the same file.

        The list has one rank for each content that the shared files may end up with.
        """
        written = [stream.facts.written.get(self.offer, {}) for stream in self.run_chain.history.streams]
        shared = sorted(set(written[0]).intersection(*written))
        rank_by_contents: dict[tuple[int, ...], int] = {}
        for rank, files in enumerate(written):
            contents = tuple(files[name] for name in shared)
            rank_by_contents.setdefault(contents, rank)
        return list(rank_by_contents.values())
