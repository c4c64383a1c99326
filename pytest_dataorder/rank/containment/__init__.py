"""Keeps a trainer, its loggers and its callbacks away from the user's real files and services."""
