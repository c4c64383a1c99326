"""The usual fix for each symptom whose message does not carry its own."""

from ..model.results import Symptom

FIXES: dict[Symptom, str] = {
    "unsaveable": "keep open files, locks and generator objects out of the state, and save the position in them",
    "values": "seed augmentation from the seed, the epoch and the sample, or save and restore its generator",
    "restarted": "put the position within the epoch into the checkpoint, and go on from it",
    "wrong-epoch": "derive the order from the seed and the epoch, and set the saved epoch before iterating",
    "repeated": "save the number of batches that the model got since the epoch began, and not of optimizer steps",
    "skipped": "count the batches that the model got, not those fetched ahead; save any buffer; apply the offset once",
    "ended-early": "reset the saved position when an epoch ends",
    "overran": "start the loop at the saved epoch",
    "reshuffled": "derive the order from the seed and the epoch alone, as DistributedSampler does, on one rank too",
    "unseeded": "pass the job's seed to whatever shuffles or augments",
    "hash-seed": "sort the set, or use a stable hash such as zlib.crc32",
    "save-disturbs": "make saving read-only: no draws, no reseeding and no new iterator",
    "uneven": "pad or drop the tail to a multiple of the number of ranks",
    "diverged": "shard by the data-parallel rank, not the global one",
    "overlap": "shuffle with one seed on all ranks, then split by rank, and in an IterableDataset by worker too",
    "missing": "shard once: by a sampler or by a launcher's wrapper, and not by both",
    "shuffled": "pass shuffle=False, also to DistributedSampler",
}
