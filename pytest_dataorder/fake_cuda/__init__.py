"""Lets code that was written for GPUs run on CPUs, in one of two ways.

`redirecting` hands the CPU to code that asks for a GPU, and `torch.cuda.is_available()` stays false. `machine`
simulates GPUs, so that the job takes its CUDA code paths. The other modules are the parts that these two install,
except for `limits`, which recognizes the errors that the simulation itself causes.
"""
