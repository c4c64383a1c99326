"""Watches a training script from the outside."""
