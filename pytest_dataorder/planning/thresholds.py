"""How far one run lies from another, and how many there may be."""

DISCOVERY_SECONDS = -2  # so that it never starts within the same second as the reference
RESTART_SECONDS = 120  # and hardly more, since object stores refuse a clock that is far off
# Samplers add the epoch to the seed, so a near one would only shift the epochs. Users multiply it, so it stays small.
DISTANT_SEED = 1009
OTHER_SEED = 7919  # of a restart under reseed=False, apart from both of those
MORE_EPOCHS = 13  # for a second look at what chance might explain
REPLANS = 2  # of a reference whose epochs change in length
MOST_CUTS = 200  # of a sweep
MOST_COPIES = 24  # of a script's folder, whose restarts take far longer
FEW_BATCHES = 4  # for which most restarts are followed; a lost position shows in the first
FEWEST_COPIES = 3  # however large they are
MOST_COPIED_BYTES = 2_000_000_000  # beyond one copy
GRACE_BATCHES = 6  # within which a job that trains on has to save for a signal
MOST_HIDDEN = 8  # checkpoints that are taken away to reach a newer one; by name, step-2 to step-9 follow step-10
MOST_DRAWING_LINES = 24  # that are held still; it takes a run to tell what each one does
