"""Processes: starting ranks, watching them, and leaving nothing behind."""
