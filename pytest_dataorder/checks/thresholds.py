"""The numbers on which the checks base their verdicts and plan their runs, each with its reason."""

# Telling samples apart

# A view tells samples apart if this fraction of a rank's rows in an epoch is distinct. Sampling with replacement
# gives 0.63, and passes.
DISTINCT_ROWS = 0.5
# A field shows an order if this fraction of its rows is distinct. Sampling with replacement does not pass.
DISTINCT_IN_AN_ORDER = 0.8
# A view is as good as the finest if it has this fraction of its distinct samples. A few rows may be equal by chance.
AS_FINE = 0.95
# Two epochs hold the same samples if they share this fraction. Padding and dropping change a few.
SHARED_SAMPLES = 0.7
# A view is reliable if it recognises this fraction of another run's rows. With fewer, most rows are augmented.
RECOGNISED = 0.5
# If a view recognises this fraction, hardly any row is augmented.
WELL_RECOGNISED = 0.9
# Of the samples that come again, this fraction must change their slot in the batch. In batches of two, half do.
MOVING = 0.25
# Fewer samples than this can look alike by chance.
FEWEST_SAMPLES = 8
# This many batches in a row have to match before we say where in the uninterrupted run a stream is.
EVIDENCE_BATCHES = 8

# Sharing samples out between ranks

# A pattern counts as a bug if sampling with replacement, or a few labels, would give it with less than this chance.
CHANCE = 1e-4
# Repeats are gross at this fraction of the samples compared. Two ranks that get the same share repeat half.
GROSS_REPEATS = 0.4
# If the one-rank run lacks more than this fraction of an epoch's samples, the two runs do not cover the same data.
FOREIGN = 0.1
# Sharding twice on two ranks loses this fraction of an epoch: one half, less a padded tail.
NEARLY_HALF = 0.45
# A rank with this fraction of the indices reads the whole dataset. Two ranks that share it have half each.
WHOLE_DATASET = 0.75
# Ranks that share the data count at most this many times the samples of the one-rank run, padding included.
PADDED = 1.25

# A script's epochs and weights

# This fraction of a rank's samples in an epoch must be distinct. Padding repeats a few.
DISTINCT_IN_AN_EPOCH = 0.95
# Epochs must share this fraction of their samples. Ranks that each shuffle on their own give 0.63 or more.
SHARED_BY_EPOCHS = 0.55
# To identify a step, this fraction of the weights that have left their initial values must fit it. The others may
# not have been restored.
FITTING_VALUES = 0.1
# Averaged weights are no further from the current ones than the initial ones are. The slack is a factor on that
# distance, plus a fraction of the norm of the current weights.
NEAR_BY_PATH = 1.1
NEAR_BY_SIZE = 0.05

# The training state (errors are relative)

# Rounding explains this error in 32-bit gradients.
ROUNDING = 1e-4
# From three ranks on, gradients are summed in another order, perhaps in 16 bits, which explains this error.
ROUNDING_IN_A_RING = 2e-2
# Rounding error grows from step to step. Once there is any, an error counts only if it is both large (over
# GROSS_ERROR) and sudden (over JUMP times the largest so far).
GROSS_ERROR = 0.3
JUMP = 1000
# A saved tensor may have this many times the error of a live tensor of its size, since it may be a step further on.
OWN_DRIFT = 10
# A setting such as the learning rate may have this error, since it may have been saved in 32 bits.
SETTING = 1e-6
# Once rounding has made the runs differ, a setting may have this error, since it may depend on the loss.
SETTING_AFTER_ROUNDING = 1e-3


# Planning runs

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
MOST_DRAWING_LINES = 24  # source lines whose RNG may be fixed; it takes a run to tell what each one does
