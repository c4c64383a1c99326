"""The rules behind the verdicts: pure functions of what the runs recorded, which start no process.

The checks and `planning/` decide which runs to make, and call these modules with the histories. Start reading at
`judge.py`, which judges every restart.

"The reference" is the uninterrupted run. A `Stream` holds the batches of one rank, and a position in it is the number
of batches before that point.
"""
