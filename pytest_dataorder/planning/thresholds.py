"""The numbers that planning rests on: how the clocks and seeds of runs differ, and how many runs there may be."""

# The clock offset of the discovery run, so that it never starts within the same second as the reference.
DISCOVERY_SECONDS = -2
# The clock offset of a restart. It is hardly more than this, since object stores refuse a clock that is far off.
RESTART_SECONDS = 120
# Added to the seed for a run with another seed. Samplers add the epoch to the seed, so a near one would only shift the
# epochs. Users multiply the seed, so it stays small.
DISTANT_SEED = 1009
# Added to the seed of a restart under reseed=False. It is far from both the job's own seed and the distant one.
OTHER_SEED = 7919
MORE_EPOCHS = 13  # extra epochs for a second look at a result that chance might explain
REPLANS = 2  # how often the reference is run again because its epochs changed in length
MOST_CUTS = 200  # checkpoints that a sweep tries by default
MOST_COPIES = 24  # the same for a script, whose restarts take far longer
FEW_BATCHES = 4  # most restarts of a script are followed this far; a lost position shows in the first batch
FEWEST_COPIES = 3  # this many copies of a script's folder are allowed however large they are
MOST_COPIED_BYTES = 2_000_000_000  # the disk space for those copies, beyond the size of one
GRACE_BATCHES = 6  # a job that keeps training after a signal has to save within this many batches
# Checkpoints that are hidden to make a script load a newer one. Sorted by name, step-2 to step-9 follow step-10.
MOST_HIDDEN = 8
MOST_DRAWING_LINES = 24  # source lines whose RNG may be fixed; it takes a run to tell what each one does
