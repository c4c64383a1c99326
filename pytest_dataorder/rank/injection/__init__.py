"""Changes the conditions under which a job runs, as its plan asks.

`noise`, `async_saves`, `preemption` and `tearing` do to a job what real training and real clusters do. `fixed_rng`
takes randomness away, for experiments that explain a difference between runs.
"""
