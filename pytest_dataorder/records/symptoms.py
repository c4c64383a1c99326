"""The symptoms, which name the ways in which a check can fail. Each has a title, and most have a usual fix.

A check or an experiment that knows a better fix gives its own. docs/failures.md has an example of each symptom.
"""

from typing import Literal, NamedTuple, get_args

RunSymptom = Literal["crash", "hang", "unsaveable"]
ResumeSymptom = Literal[
    "values", "restarted", "wrong-epoch", "repeated", "skipped", "ended-early", "overran", "reshuffled"
]
RepeatSymptom = Literal["unseeded", "hash-seed", "save-disturbs"]
SharingSymptom = Literal["uneven", "diverged", "overlap", "missing"]
VarietySymptom = Literal["same-every-epoch", "seed-ignored", "cloned-rng", "shuffled"]
StateSymptom = Literal["weights", "schedule", "optimizer", "gradients", "saved"]
Symptom = Literal[
    RunSymptom,
    StateSymptom,
    ResumeSymptom,
    RepeatSymptom,
    SharingSymptom,
    VarietySymptom,
    "refused",
    "changed",
    "flaky",
    "not-resumed",
    "stale",
    "destroyed",
    "stuck",
]
SYMPTOMS: tuple[Symptom, ...] = get_args(Symptom)


class Wording(NamedTuple):
    title: str  # "{when}" stands for words such as "after a resume", or for nothing if the job was not interrupted
    usual_fix: str = ""


_SEED_THE_SHUFFLE = "seed the shuffle with seed + epoch before each epoch, as DistributedSampler does in set_epoch"

WORDINGS: dict[Symptom, Wording] = {
    "crash": Wording("The job crashes {when}"),
    "hang": Wording(
        "The job hangs {when}",
        "have every rank take part in each barrier and each save. If the job is only slow, raise --dataorder-timeout",
    ),
    "unsaveable": Wording(
        "The job cannot save its state", "save a position in place of an open file, a lock or a generator object"
    ),
    "flaky": Wording(
        "A check fails only now and then",
        "look for a race between threads, workers or ranks, and for files that outlive a run",
    ),
    "not-resumed": Wording(
        "The script does not load its checkpoint", "load the model's state_dict from the checkpoint before training"
    ),
    "values": Wording(
        "Samples have other values {when}",
        "seed the augmentation of each sample from the seed, the epoch and the sample's index",
    ),
    "restarted": Wording(
        "Data starts over {when}",
        "save the epoch and the number of batches done in it, and skip those after a resume. "
        "torchdata's StatefulDataLoader does that if you save its state_dict",
    ),
    "wrong-epoch": Wording("Data comes in another epoch's order {when}", f"save the epoch, and {_SEED_THE_SHUFFLE}"),
    "repeated": Wording(
        "Data is repeated {when}",
        "save how many batches the loop has taken since the epoch began, and the position of each source",
    ),
    "skipped": Wording(
        "Data is skipped {when}",
        "count only the batches that the loop has taken, not those that were prefetched, and save any buffer",
    ),
    "ended-early": Wording("Training ends early {when}", "reset the saved position when an epoch ends"),
    "overran": Wording("Training goes on past its end {when}", "start the loop at the saved epoch and step"),
    "reshuffled": Wording("Data comes in another order {when}", _SEED_THE_SHUFFLE),
    "unseeded": Wording(
        "Two runs with one seed get different data",
        "pass job.seed to all that shuffles or augments. "
        "A DataLoader takes the seeds of its shuffle and its workers from its generator=, or else from torch's RNG",
    ),
    "hash-seed": Wording(
        "The data depends on Python's hash seed", "sort the set, or use a stable hash such as zlib.crc32"
    ),
    "save-disturbs": Wording(
        "Saving a checkpoint changes the data",
        "make saving read-only: it must not use an RNG, seed one or start an iterator",
    ),
    "uneven": Wording(
        "Ranks get unequal numbers of batches {when}", "pad or drop the tail to a multiple of the number of ranks"
    ),
    "diverged": Wording(
        "Replicas get different batches", "shard the data by the data-parallel rank, and not by the global rank"
    ),
    "overlap": Wording(
        "Ranks or workers get the same data",
        "give each rank and each worker its own share of every source. "
        "If you shuffle before you split, use the same seed on all ranks",
    ),
    "missing": Wording(
        "An epoch leaves samples out", "shard the data only once, for example not by a sampler and again by a wrapper"
    ),
    "same-every-epoch": Wording("Epochs have the same order", _SEED_THE_SHUFFLE),
    "seed-ignored": Wording(
        "The seed does not change the order",
        "pass the seed on to whatever shuffles. DistributedSampler takes its own, and ignores torch.manual_seed",
    ),
    "cloned-rng": Wording("Augmentation repeats its random numbers"),
    "shuffled": Wording(
        "The data is shuffled, although it should not be",
        "turn the shuffle off. DistributedSampler shuffles unless you tell it not to",
    ),
    "weights": Wording(
        "Weights are not restored {when}",
        "save the whole state_dict of each module at full precision, and load it",
    ),
    "schedule": Wording(
        "The schedule is not restored {when}",
        "save the state_dict of both the scheduler and the optimizer, and load them after building both",
    ),
    "optimizer": Wording(
        "The optimizer's state is not restored {when}",
        "save each optimizer's state_dict, on every rank if it is sharded, and load it",
    ),
    "gradients": Wording(
        "Training goes on differently {when}",
        "look for a loss weight, a hidden state or an RNG of your own that the checkpoint lacks",
    ),
    "saved": Wording(
        "A saved file differs {when}",
        "save and load what that file is made from, such as shadow weights or the best score. "
        "If it does not matter, name it in ignore=",
    ),
    "stale": Wording(
        "A restart loads an old checkpoint", "pick the newest checkpoint by its number, and not by its name"
    ),
    "destroyed": Wording(
        "A save destroys the newest checkpoint",
        "write the new checkpoint under another name, and remove or replace the old one only after that",
    ),
    "stuck": Wording(
        "The script cannot start after a kill during a save",
        "write the checkpoint under another name and rename it when it is complete, or skip incomplete ones",
    ),
    "refused": Wording(
        "The job refuses to resume on other ranks or workers",
        "save a position that means the same on any number of ranks and workers, such as a count of samples",
    ),
    "changed": Wording(
        "The order differs from its lock",
        "if the change is meant, run again with --dataorder-update-lock, and commit the lock",
    ),
}
