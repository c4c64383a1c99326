"""Lets code that was written for GPUs run on CPUs. `torch.cuda.is_available()` stays false."""
