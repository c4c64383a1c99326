"""The rules about batches that several checks share. They are functions of histories, and know nothing of runs.

Start reading at `resume.py`, which compares a resumed run with the uninterrupted one. `samples.py` works out which
samples a batch holds, and `sharing.py` compares the shares of several ranks.
"""
