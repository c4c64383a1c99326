"""Reads and writes files: the journal of a run, snapshots of a job's output, and the locks and reports of users."""
