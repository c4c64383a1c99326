"""A checkpoint is a folder as it stood at some time in a job's life, whoever wrote it and however it was got."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..records.history import Cut, History
from ..records.plan import Plan
from ..records.training import StepRecord, Write
from . import cuts
from .scripts.files import Files
from .torn import Tear

Positions = tuple[int, ...]  # the batches that each rank has seen, over all runs


@dataclass(frozen=True)
class RunChain:
    """A job up to now, over all its runs."""

    plan: Plan  # of its last run
    history: History  # of that run
    starts: Positions  # of that run
    expected: History  # what a restart has to continue
    moments: Sequence[StepRecord]  # these two are known only of a script
    files: Files

    @classmethod
    def uninterrupted(cls, plan: Plan, history: History) -> RunChain:
        facts = history.streams[0].facts.script
        return cls(plan, history, plan.start, history, facts.moments, Files(facts.writes))

    @property
    def saves_in_step(self) -> bool:
        return self.history.streams[0].facts.script.saves_in_step

    def steps_at(self, position: int) -> int:
        """A script that uses no optimizer has a step for each batch."""
        if not (last := self.moments[-1].optimizer_steps):
            return position
        return self.moments[position].optimizer_steps if position < len(self.moments) else last + 1

    def checkpoint(self, offer: int, cut: Cut | None = None) -> Checkpoint:
        """A script makes no offers, so each of its batches counts as one."""
        steps = [offer if self.history.is_script else stream.position_of(offer) for stream in self.history.streams]
        positions = tuple(start + step for start, step in zip(self.starts, steps, strict=True))
        return Checkpoint(self, offer, positions, cut or cuts.after_batches(self.expected.streams[0], positions[0]))

    def checkpoints(self) -> list[Checkpoint]:
        """All that its last run left."""
        return [self.checkpoint(offer) for offer in sorted(self.history.streams[0].facts.saved)]


@dataclass(frozen=True)
class Checkpoint:
    life: RunChain
    offer: int  # within the last run
    positions: Positions  # when it was taken; what it holds may be older
    cut: Cut
    tear: Tear | None = None  # if a kill left it half written
    hidden: frozenset[str] = frozenset()  # files and folders that an experiment takes out of it

    @cached_property
    def files(self) -> dict[str, Write]:
        return self.life.files.at(self.positions[0])

    @property
    def newest(self) -> int:
        return max((write.position for write in self.files.values()), default=0)

    @property
    def rivals(self) -> list[int]:
        """Ranks may race to write one file. This has a rank for each content that it may end up with."""
        written = [stream.facts.written.get(self.offer, {}) for stream in self.life.history.streams]
        shared = sorted(set(written[0]).intersection(*written))
        firsts: dict[tuple[int, ...], int] = {}
        for rank, files in enumerate(written):
            firsts.setdefault(tuple(files[name] for name in shared), rank)
        return list(firsts.values())
