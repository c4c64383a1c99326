"""Frozen data."""
