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
# Random numbers pick samples if they move this fraction of the rows or tokens, and this many rows or runs of tokens.
MOVED = 0.05
FEWEST_MOVED = 3  # one or two may be equal by chance
# This many batches in a row have to match before we say where in the uninterrupted run a stream is.
EVIDENCE_BATCHES = 8
# A shard is still seen as one block of a shuffle if the dataset reads this many in turns, a sample from each.
INTERLEAVED_SHARDS = 8
# A resume reads its way to its step if it throws away this many batches for each earlier one. It need not be 1, since
# a script may take two backward passes over each.
REREAD = 0.5

# Identifying tokens

# A run of tokens identifies a place if any two runs of that length are equal with less than this chance.
CHANCE_OF_A_RUN = 0.01
SHORTEST_RUN = 4
LONGEST_RUN = 16  # documents are seldom shorter
# A token is padding if this fraction of the rows has it twice at one end. In text, a few rows in a hundred have.
PADDED_ROWS = 0.2
# Rows are packed differently if this fraction of the new ones has known text. The others may hold new documents.
REPACKED_ROWS = 0.25
# Labels are the inputs shifted, and rows overlap, if this fraction of the tokens says so. A few labels may be masked.
SHIFTED_TOKENS = 0.9
# A flat field is text if its commonest value is this many times as common as the mean. Ids and labels are more even.
COMMONEST_TOKEN = 8
# A repeated stretch counts as one more document for this many tokens, since we cannot see where documents end.
TOKENS_OF_A_DOCUMENT = 256

# Sharing samples out between ranks

# A pattern counts as a bug if sampling with replacement, or a few labels, would give it with less than this chance.
CHANCE = 1e-4
# Repeated tokens with less than this chance get further runs, with other seeds. Two documents are that unlikely.
SUSPICIOUS = 0.05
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
# Under repeated augmentation, this fraction of the samples comes equally often in a row. A few may be duplicates.
REPEATED_ALIKE = 0.9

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

# The training state. Errors are relative, and are one norm over all tensors.

# A correct restart's gradients may have this error even if two equal runs agree, as when a kernel is chosen anew.
ROUNDING = 1e-4
# On an H100 that error was up to 1e-4 in the first step. An RNG that was not restored gave 6e-2 or more.
ROUNDING_ON_A_GPU = 1e-3
ROUNDING_ON_A_GPU_IN_16_BITS = 1e-2
# From three ranks on, a restart sums the gradients in another order, perhaps in 16 bits.
ROUNDING_IN_A_RING = 2e-2
# An error may be this many times the noise between two equal runs, or the largest error before it.
NOISE_FACTOR = 10
# That noise is the largest over this many batches.
BATCHES_OF_NOISE = 8
# Adam magnifies the noise in small gradients, so an update may have this error once the gradients differ at all.
UPDATE_BY_NOISE = 0.1
# An update may be off by this many roundings of the weights themselves.
ROUNDINGS = 4
# Once the weights differ, an error counts from this size on, and only if it lasts for this many batches. A ReLU or a
# router that noise tips over shows in a single batch.
GROSS_ERROR = 0.3
LASTING_BATCHES = 3
# A saved tensor is taken for an average of a parameter if it is this near to it.
NEAR_THE_WEIGHTS = 0.5
# A module was overwritten if its difference falls to this fraction within one batch.
OVERWRITTEN = 0.1
# A setting such as the learning rate may have this error, since it may have been saved in 32 bits.
SETTING = 1e-6
# Once the runs differ, a setting may have this error, since it may depend on the loss.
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
MOST_STATES = 40  # half-written checkpoints that are restarted from by default
FEW_BATCHES = 4  # most restarts of a script are followed this far; a lost position shows in the first batch
FEWEST_COPIES = 3  # this many copies of a script's folder are allowed however large they are
MOST_COPIED_BYTES = 2_000_000_000  # the disk space for those copies, beyond the size of one
LARGE_CHECKPOINT = 100_000_000  # bytes. Past that, `twice` keeps two further checkpoints and not four
GRACE_BATCHES = 6  # a job that keeps training after a signal has to save within this many batches
MOST_DRAWING_LINES = 24  # source lines whose RNG may be fixed; it takes a run to tell what each one does
