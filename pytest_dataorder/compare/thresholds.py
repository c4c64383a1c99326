"""The shares and tolerances on which verdicts rest, each with its reason."""

# Telling samples apart
DISTINCT_ROWS = 0.5  # of a rank's rows in an epoch, for a view to tell samples apart; draws with replacement have 0.63
DISTINCT_IN_AN_ORDER = 0.8  # the same for a field to show an order, which draws with replacement have not
AS_FINE = 0.95  # of the finest view's samples, since a few rows may be equal by chance
SHARED_SAMPLES = 0.7  # of two epochs, for them to count as the same; padding and dropping change a few
RECOGNISED = 0.5  # of another run's rows; with fewer, most are augmented
WELL_RECOGNISED = 0.9  # so that hardly any is augmented
MOVING = 0.25  # of the samples that come again, in another slot of their batch; in batches of two, half do
FEWEST_SAMPLES = 8  # since fewer look alike by chance
EVIDENCE_BATCHES = 8  # that have to match for a stream to count as being somewhere

# Sharing them out
CHANCE = 1e-4  # that draws with replacement, or a few labels, give what is called a fault
GROSS_REPEATS = 0.4  # of the samples compared; two ranks with one share repeat half
FOREIGN = 0.1  # of an epoch's samples; with more that one rank never has, the two do not cover the same data
NEARLY_HALF = 0.45  # of an epoch, which is what sharding twice loses on two ranks, less a padded tail
WHOLE_DATASET = 0.75  # of its indices on one rank, where two that share it have half each
PADDED = 1.25  # times the samples of one rank, at most, in the counters of ranks that share them

# A script's epochs and weights
DISTINCT_IN_AN_EPOCH = 0.95  # of a rank's samples, since padding repeats a few
SHARED_BY_EPOCHS = 0.55  # of their samples; ranks that each shuffle on their own have 0.63 or more
FITTING_VALUES = 0.1  # of those that have left their start, to tell a step; the others may not be restored
NEAR_BY_PATH, NEAR_BY_SIZE = 1.1, 0.05  # an average of weights lies within the path from their start, with this slack

CHECKPOINTS_OF_A_LONG_SCRIPT = 6  # before it is cut: enough for an old one to be deleted, and for a second restart

# The training state
ROUNDING = 1e-4  # of gradients in 32 bits
ROUNDING_IN_A_RING = 2e-2  # from three ranks on, gradients are summed in another order, perhaps in 16 bits
GROSS_ERROR, JUMP = 0.3, 1000  # rounding grows from step to step, and then only an error this large and sudden counts
OWN_DRIFT = 10  # times the error of a live tensor, for a saved one of its size, which may be a step further on
SETTING = 1e-6  # it may have been saved in 32 bits
SETTING_AFTER_ROUNDING = 1e-3  # it may follow the loss
