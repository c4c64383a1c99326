"""Starts the processes of each run, watches them, and leaves none of them behind.

The engine hands `Request`s to the `Launcher` (`launcher.py`), and gets an `Outcome` for each (`run.py`). Ranks are
usually forked from a fork server that has already imported their libraries (`fork_server.py`).
"""
