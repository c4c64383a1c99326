"""Keeps a script or a trainer away from the user's files and services.

The Python processes that a job starts load this too, so it imports nothing but the standard library.
"""
