"""Plans the runs of one cell, which is one job on one layout of ranks and workers. The checks call this package.

`trial.py` has the two uninterrupted runs that all checks share. `sources/` chooses checkpoints, and `restart.py`
restarts the job from one. The engine carries the plans out, through the interface in `runs.py`.

An offer is a point at which the job could save. A cut is the (epoch, step) of a checkpoint. A position counts the
batches before it.

Reading a property such as `trial.reference` or `restart.verdict` can start real processes. So the order of expressions,
short circuits and generators decide which runs are made, here and in `checks/`.
"""
