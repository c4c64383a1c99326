"""Every warning that a check can give. Reports and the docs call their texts "notes".

A warning says what a pass did not show, or what looks odd and may be meant. It changes no status. Each is a kind with
fields, so code and the readers of a JSON report can act on it without parsing its text.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any

from .words import count, listed

_STATE_THE_SAMPLES = "samples= states what an epoch should cover"
SINGLE_RANK_RUN = "a run with one rank and no workers"
WITH_FIXED_AUGMENTATION = "the samples were told apart in runs with the augmentation's draws held still"


@dataclass(frozen=True)
class CheckWarning(ABC):
    @property
    @abstractmethod
    def text(self) -> str: ...

    @classmethod
    def kind(cls) -> str:
        """The name in a report: `ResumedByReplay` is "resumed-by-replay"."""
        return "-".join(re.findall("[A-Z][a-z]*", cls.__name__)).lower()

    def to_dict(self) -> dict[str, Any]:
        fields = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        return {"kind": self.kind(), **fields, "text": self.text}


# How the job was run


@dataclass(frozen=True)
class RanOnCpu(CheckWarning):
    text = (
        "the job asked for a GPU and got the CPU, with torch.cuda.is_available() false: branches for a GPU did not "
        "run, and its draws came from the CPU's generator; gpu=True gives it a stand-in for one"
    )


@dataclass(frozen=True)
class GotSimulatedGpu(CheckWarning):
    reason: str

    @property
    def text(self) -> str:
        return f"the job {self.reason}, so it got a stand-in for one, which computes on the CPU; gpu=True asks for that"


@dataclass(frozen=True)
class RanWithoutFeature(CheckWarning):
    feature: str

    @property
    def text(self) -> str:
        return f"the job is configured for {self.feature}, and ran on CPUs without that; gpu=True simulates GPUs for it"


@dataclass(frozen=True)
class RanOnFewerRanks(CheckWarning):
    machines: int
    configured: int  # ranks, on all those machines
    ran: int

    @property
    def text(self) -> str:
        return (
            f"the command is for {count(self.configured, 'rank')} on {self.machines:,} machines, "
            f"and was checked on {self.ran:,}; ranks={self.configured} runs them all on this machine"
        )


@dataclass(frozen=True)
class LauncherStartsOneRank(CheckWarning):
    text = (
        "accelerate launch itself starts only one process for this command, whatever --num_processes says, unless it "
        "is set up for several GPUs or for mpirun; the check ran the number that was asked for"
    )


@dataclass(frozen=True)
class UsersCheckpointsHidden(CheckWarning):
    paths: tuple[str, ...]

    @property
    def text(self) -> str:
        return (
            f"the job saves where earlier runs have left {listed(self.paths, 2)}. "
            "The check started afresh without seeing those files, and they are unchanged"
        )


@dataclass(frozen=True)
class LockHasFewerRanks(CheckWarning):
    ranks: int

    @property
    def text(self) -> str:
        return (
            f"the lock holds the order on {count(self.ranks, 'rank')}, so only that was compared; "
            "--dataorder-update-lock adds the order on the ranks that the command asks for"
        )


@dataclass(frozen=True)
class FewerDevices(CheckWarning):
    asked: int

    @property
    def text(self) -> str:
        return (
            f"the script asks Lightning for {self.asked} devices and got one; ranks={self.asked} gives it {self.asked}"
        )


@dataclass(frozen=True)
class StartsOwnRanks(CheckWarning):
    ranks: int

    @property
    def text(self) -> str:
        return f"the command starts {count(self.ranks, 'rank')}; ranks= reaches it only through {{ranks}}"


@dataclass(frozen=True)
class ScriptCutShort(CheckWarning):
    batches: int

    @property
    def text(self) -> str:
        return f"the script is long, so only its first {count(self.batches, 'batch')} were checked; steps= chooses that"


@dataclass(frozen=True)
class WarmUpLeftOut(CheckWarning):
    batches: int

    @property
    def text(self) -> str:
        return f"the script undoes its first {count(self.batches, 'batch')}, so that warm-up was not compared"


@dataclass(frozen=True)
class LabelsLeftOut(CheckWarning):
    text = (
        "more than 1,024 labels, masks or other data tensors reach one loss, and the rest were not compared; "
        "stack them into fewer tensors, or check a smaller batch"
    )


@dataclass(frozen=True)
class InputNestedTooDeep(CheckWarning):
    names: tuple[str, ...]  # arguments of a module's `forward`

    @property
    def text(self) -> str:
        names = listed(f"`{name}`" for name in self.names)
        return (
            f"the model gets tensors in {names} that lie below more than 16 lists and dicts or 4 other objects, and "
            "those were not compared; pass them less deeply nested, or name the argument in ignore="
        )


@dataclass(frozen=True)
class OptionHasNoEffect(CheckWarning):
    option: str
    reason: str  # continues the sentence, so it begins with a space or a comma

    @property
    def text(self) -> str:
        return f"{self.option}= has no effect{self.reason}"


@dataclass(frozen=True)
class IgnoredFieldAbsent(CheckWarning):
    names: tuple[str, ...]
    fields: tuple[str, ...]  # the fields that a batch does have

    @property
    def text(self) -> str:
        names = listed(f"`{name}`" for name in self.names)
        fields = listed(f"`{name}`" for name in self.fields)
        return f"ignore= names {names}, which no batch has; a batch has {fields}"


@dataclass(frozen=True)
class WorkersNotAskedFor(CheckWarning):
    text = (
        "a run that should have no workers had some, so a fault in how they share the data could hide: "
        "have the loader take job.workers, and list its values in workers="
    )


# Runs that got in each other's way


@dataclass(frozen=True)
class StalledSideBySide(CheckWarning):
    text = (
        "a run stalled beside others and not alone, so runs may share something, such as a port or memory; "
        "--dataorder-serial runs one at a time"
    )


@dataclass(frozen=True)
class FailedSideBySide(CheckWarning):
    text = (
        "runs failed side by side and passed one at a time, so they share something, such as a file or a port; "
        "give each run its own, under job.dir"
    )


@dataclass(frozen=True)
class FailedInAnotherFolder(CheckWarning):
    failure: str

    @property
    def text(self) -> str:
        return (
            f"restarts failed side by side, each in a folder of its own, and passed one at a time ({self.failure}); "
            "--dataorder-serial spares the first try"
        )


# The sandbox


@dataclass(frozen=True)
class FilesUnprotected(CheckWarning):
    text = (
        "this kernel offers neither user namespaces nor Landlock, so only what Python code writes is redirected. "
        "Native code and other programs can change your files"
    )


@dataclass(frozen=True)
class ShellSendsForReal(CheckWarning):
    text = (
        "the command runs many times, and what the shell and programs other than Python send over the network is real"
    )


@dataclass(frozen=True)
class RefusalSurvived(CheckWarning):
    paths: tuple[str, ...]

    @property
    def text(self) -> str:
        paths = listed(self.paths, 3)
        return (
            f"the sandbox kept a program from using {paths}, and the job went on without that; write it under {{dir}}"
        )


# Resumes


@dataclass(frozen=True)
class ResumedByReplay(CheckWarning):
    text = (
        "resumed by replay, so your own resume code did not run: "
        "to check it, run your own loop or return a dataorder.Resumable"
    )


@dataclass(frozen=True)
class ResumeRereads(CheckWarning):
    batches: int
    step: int  # counted from the start of the job
    is_per_epoch: bool  # only the batches of the checkpoint's own epoch are read again

    @property
    def text(self) -> str:
        return (
            f"a resume reads all earlier batches again ({self.batches:,} at step {self.step:,}), "
            f"so it gets slower as training goes on{', within each epoch' if self.is_per_epoch else ''}; "
            "skip indices in the sampler, or give the dataset a state_dict"
        )


@dataclass(frozen=True)
class RanksKeptOwnState(CheckWarning):
    text = (
        "the ranks' loaders have different states, and each was given back its own, while save_state keeps only "
        "one: return (accelerator, loader) to resume through that"
    )


@dataclass(frozen=True)
class ResumeMethodsUnused(CheckWarning):
    methods: str

    @property
    def text(self) -> str:
        return f"{self.methods} were never called; if your job resumes through them, say so with dataorder.Resumable"


@dataclass(frozen=True)
class InexactResume(CheckWarning):
    """The resume differed, within what `allow` grants. Both numbers count samples."""

    lost: int
    repeated: int
    with_fixed_augmentation: bool = False

    @property
    def summary(self) -> str:
        return f"inexact within allow= ({count(self.lost, 'sample')} lost and {self.repeated:,} repeated)"

    @property
    def text(self) -> str:
        if self.with_fixed_augmentation:
            return f"a resume was {self.summary}; {WITH_FIXED_AUGMENTATION}"
        return f"a resume was {self.summary}"


@dataclass(frozen=True)
class InexactRepeat(CheckWarning):
    text = "two uninterrupted runs differ, within what allow= grants"


@dataclass(frozen=True)
class PlacedByTime(CheckWarning):
    text = (
        "a restart had weights that the reference never had, so it was placed by when its checkpoint was written; "
        "is the whole model restored?"
    )


@dataclass(frozen=True)
class CheckpointsNotJudged(CheckWarning):
    checkpoints: int
    reason: str

    @property
    def text(self) -> str:
        return f"{count(self.checkpoints, 'checkpoint')} could not be judged: {self.reason}"


@dataclass(frozen=True)
class SavingMayDisturb(CheckWarning):
    cuts: int

    @property
    def text(self) -> str:
        return f"{count(self.cuts, 'cut')} failed only after the job had saved at every offer, so saving may disturb it"


@dataclass(frozen=True)
class NoLaterSecondResume(CheckWarning):
    reason: str

    @property
    def text(self) -> str:
        return f"twice could not resume from a later epoch: {self.reason}"


# Samples and their order


@dataclass(frozen=True)
class SamplesNotCompared(CheckWarning):
    reason: str  # a whole sentence, which is also the headline of the pass

    @property
    def text(self) -> str:
        return self.reason


@dataclass(frozen=True)
class OnlyFirstStepsCompared(CheckWarning):
    steps: int

    @property
    def text(self) -> str:
        return f"partition looked for shared samples only in the first {count(self.steps, 'step')}"


@dataclass(frozen=True)
class RowsMayBeSamples(CheckWarning):
    field: str  # empty for whole batches
    finding: str

    @property
    def text(self) -> str:
        rows = f"the rows of `{self.field}`" if self.field else "a batch's rows"
        return f"if {rows} are samples, {self.finding}; ids= would say for sure"


@dataclass(frozen=True)
class FewRepeats(CheckWarning):
    epoch: int
    samples: int
    unit: str = "sample"  # or "token"

    @property
    def text(self) -> str:
        return (
            f"epoch {self.epoch} has {count(self.samples, self.unit)} more than once, "
            f"too few to tell from draws with replacement; {_STATE_THE_SAMPLES}"
        )


@dataclass(frozen=True)
class RepeatsByChance(CheckWarning):
    finding: str

    @property
    def text(self) -> str:
        return f"{self.finding}, but not with another seed, as happens in draws with replacement"


@dataclass(frozen=True)
class RepeatedAugmentation(CheckWarning):
    copies: int

    @property
    def text(self) -> str:
        return (
            f"several ranks get the same sample, which was taken for repeated augmentation: {SINGLE_RANK_RUN} "
            f"gets each sample {self.copies} times in a row, and the ranks together get no more copies than it does"
        )


@dataclass(frozen=True)
class EpochIsShorter(CheckWarning):
    samples: int

    @property
    def text(self) -> str:
        fewer = f"{count(self.samples, 'sample')} fewer than in {SINGLE_RANK_RUN}"
        return f"an epoch has {fewer}; if that is not meant, {_STATE_THE_SAMPLES}"


@dataclass(frozen=True)
class EpochLeavesSamplesOut(CheckWarning):
    samples: int
    on_one_rank: int
    known: int

    @property
    def text(self) -> str:
        sizes = f"{self.samples:,} different samples, and {self.on_one_rank:,} on one rank, of at least {self.known:,}"
        return f"an epoch has {sizes}; if that is not meant, {_STATE_THE_SAMPLES}"


@dataclass(frozen=True)
class BatchesKeepTheirMembers(CheckWarning):
    text = (
        "the batches move between epochs and keep their members, so a sample always meets the same others; "
        "if that is not meant, shuffle before batching"
    )


@dataclass(frozen=True)
class RanksKeepTheirSamples(CheckWarning):
    text = (
        "each rank gets the same samples in every epoch, so the shuffle never mixes them between ranks; "
        "if that is not meant, shuffle before sharding"
    )


@dataclass(frozen=True)
class ShuffleHasNoEffect(CheckWarning):
    place: str
    items: int

    @property
    def text(self) -> str:
        return (
            f"every epoch has the same order, although {self.place} shuffles {self.items:,} items for each: "
            "its seed may ignore the epoch, or its result be sorted again, as by a set"
        )


@dataclass(frozen=True)
class RanksShareRandomNumbers(CheckWarning):
    generator: str

    @property
    def text(self) -> str:
        return (
            f"the ranks draw the same numbers for their samples: {self.generator} goes through the same states "
            "on both; if that is not meant, mix the rank into its seed"
        )


# Training state and progress


@dataclass(frozen=True)
class StateLost(CheckWarning):
    """The `state` check would fail, and was not asked for."""

    finding: str

    @property
    def text(self) -> str:
        return f'the data is right, but {self.finding}; checks=["default", "state"] says more, skip="state" less'


@dataclass(frozen=True)
class ProgressLost(CheckWarning):
    """The `progress` check would fail, and was not asked for."""

    finding: str

    @property
    def text(self) -> str:
        return f'{self.finding}; checks=["default", "progress"] says more, skip="progress" less'


@dataclass(frozen=True)
class StateComparedOnlyAsLoaded(CheckWarning):
    text = (
        "the training state was compared only as it was loaded: the data differs after each restart, "
        "also with a fixed RNG"
    )


@dataclass(frozen=True)
class SavedTensorDiffers(CheckWarning):
    finding: str

    @property
    def text(self) -> str:
        return f"{self.finding}; it may be a log, or state that is lost"


@dataclass(frozen=True)
class SavedFileUnreadable(CheckWarning):
    files: tuple[str, ...]

    @property
    def text(self) -> str:
        return f"we cannot read {listed(self.files, 3)}, so what is saved there was not compared; ignore= silences this"


@dataclass(frozen=True)
class RngNotRestored(CheckWarning):
    finding: str

    @property
    def text(self) -> str:
        return (
            f"after a restart {self.finding}. That is harmless unless you need exact replays; "
            'allow={"values": True} accepts it'
        )


@dataclass(frozen=True)
class NoiseDrownsTraining(CheckWarning):
    noise: float  # the relative error of the gradients

    @property
    def text(self) -> str:
        return (
            f"the gradients of two equal runs differ by {self.noise:.0%}, so only what a restart loads was compared "
            "closely, and not how it trains on"
        )


# Kills and signals


@dataclass(frozen=True)
class WriteNotTorn(CheckWarning):
    files: tuple[str, ...]

    @property
    def text(self) -> str:
        return (
            f"torn tried no kill while {listed(self.files, 3)} was being written, since native code or another "
            "process did that; write it under another name and rename it, and there is none to try"
        )


@dataclass(frozen=True)
class SaveTornInPart(CheckWarning):
    text = "torn tried no kill late in the save, since it has more file operations than can be copied"


@dataclass(frozen=True)
class ResumeNamesUnfinishedCheckpoint(CheckWarning):
    error: str

    @property
    def text(self) -> str:
        return (
            f"after a kill during a save, the restart's command names the unfinished checkpoint, and {self.error}; "
            "have whatever restarts the job pick a complete one"
        )


@dataclass(frozen=True)
class RefusesTornCheckpoint(CheckWarning):
    how_often: str
    example: str
    error: str

    @property
    def text(self) -> str:
        return (
            f"after a kill during a save the job refuses to start in {self.how_often}, until someone removes "
            f"the unfinished checkpoint; for one ({self.example}), {self.error}"
        )


@dataclass(frozen=True)
class NoCheckpointOnSignal(CheckWarning):
    has_handler: bool
    outcome: str

    @property
    def text(self) -> str:
        if self.has_handler:
            return f"no checkpoint came of the signal, though the job has a handler for it: {self.outcome}"
        return f"no checkpoint came of the signal: {self.outcome}"


@dataclass(frozen=True)
class SignalStopsAtTheTop(CheckWarning):
    signal: str
    cure: str

    @property
    def text(self) -> str:
        return (
            f"{self.signal} to the top process alone, as Kubernetes sends it and Slurm does by default, "
            f"gives the job's handler no chance to save; {self.cure}"
        )
