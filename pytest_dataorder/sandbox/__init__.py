"""The sandbox, which keeps a script or a trainer away from the user's files and services.

It has two parts. The kernel enforces the promise for the whole process tree (`confinement.py`). Patches in Python
redirect the writes that the kernel can only refuse, and keep trackers and uploads off (`python_patches.py`).

Every Python process that a job starts loads the second part, so that part imports only the standard library.
"""
