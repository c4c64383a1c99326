"""Writes down what a job does."""
