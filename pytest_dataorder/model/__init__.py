"""Frozen data, and the files in which it travels between processes."""
