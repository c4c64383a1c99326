"""What the engine may spend beyond the runs that the checks ask for."""

DIAGNOSIS_SECONDS = 30  # after which no experiment starts, since the verdict is waiting
DIAGNOSIS_RUNS = 10  # for which there is time in any case: some four experiments
MOST_SINGLE_VARIABLES = 8  # that are each set alone, if setting all that differ does not cure a restart
MOST_NAMED_VARIABLES = 4
TRIES_SIDE_BY_SIDE = 4  # to show that runs disturb each other, which depends on their timing
ROUNDS_ALONE = 5  # that then have to pass, or the failure merely comes and goes
MOST_MOVED_BYTES = 100_000_000  # of a checkpoint, since each restart that goes beside others has a copy of its own
