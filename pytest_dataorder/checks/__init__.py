"""Judging: pure functions of histories."""
