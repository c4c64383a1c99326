"""Lets code that was written for GPUs run on CPUs.

`redirecting` gives the CPU to whoever asks for a GPU. `machine` makes the rank look as if it had GPUs.
"""
