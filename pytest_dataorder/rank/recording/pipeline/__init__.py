"""Reads and sets the variables of a job's data pipeline, to find the one that a checkpoint forgot.

`watch.py` knows when to do so, `variables.py` finds and copies them, and `bytecode.py` knows where a generator's loop
begins. Only the search for causes uses this, after a check has failed (engine/variables.py).
"""
