"""Records what a job does inside a rank: its batches, its training state and its use of files.

Start with `recorder.Recorder`, which the drivers call. `digest` hashes batches, and `scripts/` finds the batches of a
script that does not call the plugin.
"""
