"""Every warning that a check can give. A report lists their texts under the key `notes`.

A warning says what a pass did not show, or what looks odd and may be meant. It changes no status. Each is a kind with
fields, so code and the readers of a JSON report can act on it without parsing its text.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any

from .words import count, listed, sentence

_STATE_THE_SAMPLES = "say what an epoch should cover with samples="
SINGLE_RANK_RUN = "a run with one rank and no workers"
WITH_FIXED_AUGMENTATION = "we identified the samples in runs with a fixed RNG for the augmentation"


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
        "The job asked for a GPU and got the CPU, so torch.cuda.is_available() was false. "
        "Its branches for a GPU did not run. To run them, simulate a GPU with gpu=True"
    )


@dataclass(frozen=True)
class GotSimulatedGpu(CheckWarning):
    reason: str

    @property
    def text(self) -> str:
        return (
            f"The job {self.reason}, so it got a simulated GPU, which computes on the CPU. "
            "To silence this warning, ask for that with gpu=True"
        )


@dataclass(frozen=True)
class RanWithoutFeature(CheckWarning):
    feature: str

    @property
    def text(self) -> str:
        return (
            f"The job is configured for {self.feature}, and ran on CPUs without that. "
            "To check it as configured, simulate GPUs with gpu=True"
        )


@dataclass(frozen=True)
class RanOnFewerRanks(CheckWarning):
    machines: int
    configured: int  # ranks, on all those machines
    ran: int

    @property
    def text(self) -> str:
        return (
            f"The command is for {count(self.configured, 'rank')} on {self.machines:,} machines, "
            f"and was checked on {self.ran:,}. To run them all on this machine, set ranks={self.configured}"
        )


@dataclass(frozen=True)
class LauncherStartsOneRank(CheckWarning):
    text = (
        "For this command, accelerate launch itself starts only one process, whatever --num_processes says. "
        "It starts more only if it is set up for several GPUs or for mpirun. The check ran as many as you asked for."
    )


@dataclass(frozen=True)
class UsersCheckpointsHidden(CheckWarning):
    paths: tuple[str, ...]

    @property
    def text(self) -> str:
        return (
            f"The job saves where earlier runs have left {listed(self.paths, 2)}. "
            "The check started afresh without seeing those files, and they are unchanged."
        )


@dataclass(frozen=True)
class LockHasFewerRanks(CheckWarning):
    ranks: int

    @property
    def text(self) -> str:
        return (
            f"The lock holds the order on {count(self.ranks, 'rank')}, so only that was compared. "
            "To add the order on the ranks that the command asks for, run with --dataorder-update-lock"
        )


@dataclass(frozen=True)
class FewerDevices(CheckWarning):
    asked: int

    @property
    def text(self) -> str:
        return (
            f"The script asks Lightning for {self.asked} devices, and got one. To give it all, set ranks={self.asked}"
        )


@dataclass(frozen=True)
class StartsOwnRanks(CheckWarning):
    ranks: int

    @property
    def text(self) -> str:
        return (
            f"The command itself starts {count(self.ranks, 'rank')}, so ranks= has no effect. "
            "To change that number, put {ranks} in the command."
        )


@dataclass(frozen=True)
class ScriptCutShort(CheckWarning):
    batches: int

    @property
    def text(self) -> str:
        return (
            f"The script is long, so only its first {count(self.batches, 'batch')} were checked. "
            "You can choose that number with steps="
        )


@dataclass(frozen=True)
class WarmUpLeftOut(CheckWarning):
    batches: int

    @property
    def text(self) -> str:
        return (
            f"The script undoes its first {count(self.batches, 'batch')}, so that warm-up was not compared. "
            "To silence this warning, turn the warm-up off."
        )


@dataclass(frozen=True)
class LabelsLeftOut(CheckWarning):
    text = (
        "More than 1,024 labels, masks or other data tensors reach one loss, and the rest were not compared. "
        "Stack them into fewer tensors, or check a smaller batch."
    )


@dataclass(frozen=True)
class InputNestedTooDeep(CheckWarning):
    names: tuple[str, ...]  # arguments of a module's `forward`

    @property
    def text(self) -> str:
        names = listed(f"`{name}`" for name in self.names)
        return (
            f"The model gets tensors in {names} that lie below more than 16 lists and dicts or 4 other objects, and "
            "those were not compared. Pass them less deeply nested, or name the argument in ignore="
        )


@dataclass(frozen=True)
class OptionHasNoEffect(CheckWarning):
    option: str
    reason: str  # continues the sentence, so it begins with a space or a comma

    @property
    def text(self) -> str:
        return sentence(f"{self.option}= has no effect{self.reason}")


@dataclass(frozen=True)
class IgnoredFieldAbsent(CheckWarning):
    names: tuple[str, ...]
    fields: tuple[str, ...]  # the fields that a batch does have

    @property
    def text(self) -> str:
        names = listed(f"`{name}`" for name in self.names)
        fields = listed(f"`{name}`" for name in self.fields)
        return f"ignore= names {names}, which no batch has. A batch has {fields}."


@dataclass(frozen=True)
class WorkersNotAskedFor(CheckWarning):
    is_script: bool

    @property
    def text(self) -> str:
        source = (
            "Set num_workers by an argument with the value {workers}" if self.is_script else "Pass job.workers to it"
        )
        return (
            "The loader has workers even in runs that should have none, "
            "so a bug in how they split the data could hide. "
            f"{source}, and list the numbers to try in workers="
        )


# Runs that got in each other's way


@dataclass(frozen=True)
class StalledSideBySide(CheckWarning):
    text = (
        "A run stalled beside others and not alone, so runs may share something, such as a port or memory. "
        "To run one at a time, pass --dataorder-serial"
    )


@dataclass(frozen=True)
class FailedSideBySide(CheckWarning):
    text = (
        "Runs failed side by side and passed one at a time, so they share something, such as a file or a port. "
        "Give each run files of its own, under job.dir."
    )


@dataclass(frozen=True)
class FailedInAnotherFolder(CheckWarning):
    failure: str

    @property
    def text(self) -> str:
        return (
            f"Restarts failed side by side, each in a folder of its own, and passed one at a time ({self.failure}). "
            "To save the time of that first try, pass --dataorder-serial"
        )


# The sandbox


@dataclass(frozen=True)
class FilesUnprotected(CheckWarning):
    text = (
        "This kernel offers neither user namespaces nor Landlock, so only what Python code writes is redirected. "
        "Native code and other programs can change your files."
    )


@dataclass(frozen=True)
class ShellSendsForReal(CheckWarning):
    text = (
        "The command runs many times, and what the shell and programs other than Python send over the network is real. "
        "Leave steps such as uploads out of it."
    )


@dataclass(frozen=True)
class RefusalSurvived(CheckWarning):
    paths: tuple[str, ...]

    @property
    def text(self) -> str:
        return (
            f"The sandbox kept a program from using {listed(self.paths, 3)}, and the job went on without that. "
            "If the job needs it, have it written under {dir}."
        )


# Resumes


@dataclass(frozen=True)
class ResumedByReplay(CheckWarning):
    text = (
        "This loader has no state, so we resumed it by replay, and your own resume code did not run. "
        "To check that code, run your own loop or return a dataorder.Resumable."
    )


@dataclass(frozen=True)
class ResumeRereads(CheckWarning):
    batches: int
    step: int  # counted from the start of the job
    is_per_epoch: bool  # only the batches of the checkpoint's own epoch are read again

    @property
    def text(self) -> str:
        which, when = "all earlier batches", "as training goes on"
        if self.is_per_epoch:
            which, when = "the epoch's earlier batches", "late in an epoch"
        return (
            f"A resume reads {which} again ({self.batches:,} at step {self.step:,}), so it gets slower {when}. "
            "Skip indices in the sampler, or give the dataset a state_dict."
        )


@dataclass(frozen=True)
class RanksKeptOwnState(CheckWarning):
    text = (
        "The ranks' loaders have different states, and we gave each its own back. But save_state keeps only one. "
        "To resume through save_state, return (accelerator, loader)."
    )


@dataclass(frozen=True)
class ResumeMethodsUnused(CheckWarning):
    methods: str

    @property
    def text(self) -> str:
        return f"{self.methods} were never called. If your job resumes through them, say so with dataorder.Resumable."


@dataclass(frozen=True)
class InexactResume(CheckWarning):
    """The resume differed, within what `allow` grants. Both numbers count samples."""

    lost: int
    repeated: int
    with_fixed_augmentation: bool = False

    @property
    def summary(self) -> str:
        return f"inexact, with {count(self.lost, 'sample')} skipped and {self.repeated:,} repeated"

    @property
    def text(self) -> str:
        how = f" {sentence(WITH_FIXED_AUGMENTATION)}" if self.with_fixed_augmentation else ""
        return f"A resume was {self.summary}. That is within what allow= accepts.{how}"


@dataclass(frozen=True)
class InexactRepeat(CheckWarning):
    text = "Two uninterrupted runs differ, within what allow= accepts."


@dataclass(frozen=True)
class PlacedByTime(CheckWarning):
    text = (
        "A restart had weights that match no step of the uninterrupted run, "
        "so we took its step from its checkpoint's time. "
        "Make sure that the whole model is restored."
    )


@dataclass(frozen=True)
class CheckpointsNotJudged(CheckWarning):
    checkpoints: int
    reason: str

    @property
    def text(self) -> str:
        return f"{count(self.checkpoints, 'checkpoint')} could not be judged. {sentence(self.reason)}"


@dataclass(frozen=True)
class SavingMayDisturb(CheckWarning):
    cuts: int

    @property
    def text(self) -> str:
        return (
            f"A resume from {count(self.cuts, 'checkpoint')} failed only if the job had saved at every step before. "
            "So saving may change its data. Make saving read-only."
        )


@dataclass(frozen=True)
class NoLaterSecondResume(CheckWarning):
    reason: str

    @property
    def text(self) -> str:
        return f"The twice check could not resume from a later epoch. {sentence(self.reason)}"


# Samples and their order


@dataclass(frozen=True)
class SamplesNotCompared(CheckWarning):
    reason: str  # a clause, which is also the headline of the pass

    @property
    def text(self) -> str:
        return sentence(self.reason)


@dataclass(frozen=True)
class OnlyFirstStepsCompared(CheckWarning):
    steps: int

    @property
    def text(self) -> str:
        return f"The partition check looked for shared samples only in the first {count(self.steps, 'step')}."


@dataclass(frozen=True)
class RowsMayBeSamples(CheckWarning):
    field: str  # empty for whole batches
    finding: str

    @property
    def text(self) -> str:
        rows = f"the rows of `{self.field}`" if self.field else "a batch's rows"
        return f"If {rows} are samples, {self.finding}. To be sure, name the samples with ids="


@dataclass(frozen=True)
class FewRepeats(CheckWarning):
    epoch: int
    samples: int
    unit: str = "sample"  # or "token"

    @property
    def text(self) -> str:
        return (
            f"Epoch {self.epoch} has {count(self.samples, self.unit)} more than once. "
            f"Sampling with replacement could explain so few. If that is not meant, {_STATE_THE_SAMPLES}"
        )


@dataclass(frozen=True)
class RepeatsByChance(CheckWarning):
    finding: str

    @property
    def text(self) -> str:
        return f"{sentence(self.finding)} Another seed does not show that, so we took it for sampling with replacement."


@dataclass(frozen=True)
class RepeatedAugmentation(CheckWarning):
    copies: int

    @property
    def text(self) -> str:
        return (
            f"Several ranks get the same sample, which we took for repeated augmentation. Even {SINGLE_RANK_RUN} "
            f"gets each sample {self.copies} times in a row, and the ranks together get no more copies than that."
        )


@dataclass(frozen=True)
class EpochIsShorter(CheckWarning):
    samples: int

    @property
    def text(self) -> str:
        fewer = f"{count(self.samples, 'sample')} fewer than in {SINGLE_RANK_RUN}"
        return f"An epoch has {fewer}. If that is not meant, {_STATE_THE_SAMPLES}"


@dataclass(frozen=True)
class EpochLeavesSamplesOut(CheckWarning):
    samples: int
    on_one_rank: int
    known: int

    @property
    def text(self) -> str:
        return (
            f"The data has at least {self.known:,} samples. An epoch covers {self.samples:,} of them, "
            f"and {self.on_one_rank:,} on one rank. If that is not meant, {_STATE_THE_SAMPLES}"
        )


@dataclass(frozen=True)
class BatchesKeepTheirMembers(CheckWarning):
    text = (
        "Only whole batches move between epochs, so a sample always meets the same others. "
        "If that is not meant, shuffle before batching."
    )


@dataclass(frozen=True)
class RanksKeepTheirSamples(CheckWarning):
    text = (
        "Each rank gets the same samples in every epoch, so the shuffle never mixes them between ranks. "
        "If that is not meant, shuffle before sharding."
    )


@dataclass(frozen=True)
class ShuffleHasNoEffect(CheckWarning):
    place: str
    items: int

    @property
    def text(self) -> str:
        return (
            f"Every epoch has the same order, although {self.place} shuffles {self.items:,} items for each. "
            "See whether its seed ignores the epoch, or its result is sorted again, as by a set."
        )


@dataclass(frozen=True)
class RanksShareRandomNumbers(CheckWarning):
    generator: str

    @property
    def text(self) -> str:
        return (
            f"The ranks use the same random numbers for their samples: {self.generator} goes through the same states "
            "on both. If that is not meant, mix the rank into its seed."
        )


# Training state and progress


@dataclass(frozen=True)
class StateLost(CheckWarning):
    """The `state` check would fail, and was not asked for."""

    finding: str

    @property
    def text(self) -> str:
        return (
            f"The data is right, but {self.finding}. "
            'To fail on that and see why, add checks=["default", "state"]. To silence it, add skip="state"'
        )


@dataclass(frozen=True)
class ProgressLost(CheckWarning):
    """The `progress` check would fail, and was not asked for."""

    finding: str

    @property
    def text(self) -> str:
        return (
            f"{sentence(self.finding)} "
            'To fail on that and see why, add checks=["default", "progress"]. To silence it, add skip="progress"'
        )


@dataclass(frozen=True)
class StateComparedOnlyAsLoaded(CheckWarning):
    text = (
        "We compared only what a restart loads, and not how it trains on. "
        "That would need the same data, which differs after each restart even with a fixed RNG."
    )


@dataclass(frozen=True)
class SavedTensorDiffers(CheckWarning):
    finding: str

    @property
    def text(self) -> str:
        return (
            f"{sentence(self.finding)} If that is a log, name it in ignore=. "
            "Otherwise save and load what it is made from."
        )


@dataclass(frozen=True)
class SavedFileUnreadable(CheckWarning):
    files: tuple[str, ...]
    error: str  # of the first file

    @property
    def text(self) -> str:
        return (
            f"We cannot read {listed(self.files, 3)} ({self.error}), so what is saved there was not compared. "
            "To silence this warning, name the file in ignore="
        )


@dataclass(frozen=True)
class RngNotRestored(CheckWarning):
    rng: str
    finding: str
    fix: str

    @property
    def text(self) -> str:
        return (
            f"After a restart {self.finding}. "
            f"That is harmless unless you need exact replays. If you do, {self.fix}. "
            'To accept other random numbers, in dropout and in augmentation, add allow={"values": True}'
        )


@dataclass(frozen=True)
class NoiseDrownsTraining(CheckWarning):
    noise: float  # the relative error of the gradients

    @property
    def text(self) -> str:
        return (
            f"The gradients of two equal runs differ by {self.noise:.0%}. "
            "So we compared closely only what a restart loads, "
            "and not how it trains on. Deterministic kernels or a higher precision would allow that too."
        )


# Kills and signals


@dataclass(frozen=True)
class WriteNotTorn(CheckWarning):
    files: tuple[str, ...]

    @property
    def text(self) -> str:
        return (
            f"We tried no kill while {listed(self.files, 3)} was being written, "
            "since native code or another process did that. "
            "Write it under another name and rename it, so that no kill can leave it half-written."
        )


@dataclass(frozen=True)
class SaveTornInPart(CheckWarning):
    text = "We tried no kill late in the save, since it has too many file operations. Check a model with fewer files."


@dataclass(frozen=True)
class ResumeNamesUnfinishedCheckpoint(CheckWarning):
    error: str

    @property
    def text(self) -> str:
        return (
            f"After a kill during a save, the restart's command names the unfinished checkpoint, and {self.error}. "
            "Have whatever restarts the job pick a complete one."
        )


@dataclass(frozen=True)
class RefusesTornCheckpoint(CheckWarning):
    how_often: str
    example: str
    error: str

    @property
    def text(self) -> str:
        return (
            f"After a kill during a save, the job cannot start from {self.how_often}, until someone removes them. "
            f"From one ({self.example}), {self.error}. "
            "Write each checkpoint under another name, and rename it when it is complete."
        )


@dataclass(frozen=True)
class NoCheckpointOnSignal(CheckWarning):
    has_handler: bool
    outcome: str

    @property
    def text(self) -> str:
        handler = ", although it has a handler for it" if self.has_handler else ", and has no handler for it"
        return (
            f"The job saved no checkpoint on the signal{handler}. {sentence(self.outcome)} "
            "To keep such steps, have a handler set a flag, and save after the step if it is set."
        )


@dataclass(frozen=True)
class SignalStopsAtTheTop(CheckWarning):
    signal: str
    cure: str

    @property
    def text(self) -> str:
        return (
            f"If only the top process gets {self.signal}, the job's handler has no chance to save. "
            f"Kubernetes sends signals that way, and so does Slurm by default. {sentence(self.cure)}"
        )
