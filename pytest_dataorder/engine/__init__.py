"""The engine, which takes a cell to its report. Start reading at `verify.py`.

A *cell* is one job on one number of ranks and workers. The engine checks it in four phases:

1. `discover.py` runs the job without interruption, to learn what kind of job it is.
2. `schedule.py` collects the runs that the checks ask for.
3. `execute.py` has those runs launched. It is the only way from the engine to a process.
4. `judge.py` has each check compare what the runs recorded. A check that asks for more runs goes round again from 2.

After a failure, `confirm.py` runs it again, `harmless.py` tests whether only random numbers differ, and `diagnose.py`
looks for the cause. The engine asks the checks what to run, and names none of them.
"""
