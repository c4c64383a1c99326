"""Runs a training script as it is, and watches it from the outside."""
