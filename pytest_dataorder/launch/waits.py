"""How long the launcher waits, and why. In seconds, unless the name says otherwise."""

BETWEEN_LOOKS = 0.25  # at progress, which unlike an exit or output sends no event
BETWEEN_LOOKS_AT_A_FAILURE = 0.01  # the run is about to be stopped
HEARTBEAT = 1  # a template and pytest look this often whether the other still lives
FOR_START_UP = 120  # an interpreter cannot report progress until it has imported torch
FOR_IMPORTS = 600  # of a template, however busy it is
FOR_A_TEMPLATE = 10  # at least; ending a rank's helpers can take half of that
FOR_THE_PROBE = 20  # of the overlay sandbox, which a stale network mount can keep waiting for ever
FOR_JANITORS = 5  # to free shared memory and exit
FOR_THE_CULPRIT = 0.05  # after a failure, so that the rank which caused it is seen dying too
FOR_A_STACK = 0.5  # a process that is no Python never answers
FOR_REMOTE_STACKS = 1  # those ranks have to notice a file first
IDLE_AT_THE_END = 1  # that a script may stand still once its data is known
IDLE_AFTER_A_SIGNAL = 10  # when it may yet save
IDLE_BESIDE_OTHERS = 5  # before a run is repeated alone
TIMEOUTS_TO_PREPARE = 10  # that a script may work before its first batch, until it is known what a run costs
RUNS_WITHOUT_PROGRESS = 5  # that it may work otherwise, in the time of a run, since its neighbours slow it down
IDLE_SHARE = 0.1  # of a core, which polling takes
