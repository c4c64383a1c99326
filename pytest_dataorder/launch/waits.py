"""How long the launcher waits, and why. In seconds, unless the name says otherwise."""

BETWEEN_LOOKS = 0.25  # progress is polled, since unlike an exit or output it sends no event
BETWEEN_LOOKS_AT_A_FAILURE = 0.01  # the run is about to be stopped
HEARTBEAT = 1  # a fork server and pytest look this often whether the other still lives
FOR_START_UP = 120  # an interpreter cannot report progress until it has imported torch
FOR_IMPORTS = 600  # of a fork server, however busy it is
FOR_A_FORK_SERVER = 10  # the least that we wait for its answer; ending a rank's helpers can take half of that
FOR_THE_PROBE = 20  # of the overlay sandbox, which a stale network mount can keep waiting for ever
FOR_JANITORS = 5  # for the helpers of torch and multiprocessing to free shared memory and exit
FOR_THE_CULPRIT = 0.05  # after a failure, so that the rank which caused it is seen dying too
FOR_A_STACK = 0.5  # a process that is no Python never answers
FOR_REMOTE_STACKS = 1  # those ranks have to notice a file first
IDLE_AT_THE_END = 1  # a script may stand idle this long once it has finished training
IDLE_AFTER_A_SIGNAL = 10  # longer, since a job that we have signalled may yet save
IDLE_BESIDE_OTHERS = 5  # before a run is repeated alone
TIMEOUTS_TO_PREPARE = 10  # a busy script gets this many timeouts for its first batch, until a run has been timed
RUNS_WITHOUT_PROGRESS = 5  # otherwise it gets this many times a run's length, since its neighbours slow it down
IDLE_SHARE = 0.1  # a run that uses less of a core than this is idle, since polling takes some
