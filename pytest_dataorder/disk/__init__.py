"""Files and folders: what a run leaves, copies of a job's output, and what users keep."""
