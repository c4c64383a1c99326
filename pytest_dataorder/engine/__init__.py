"""Verifies a cell, finds causes and searches. It asks the checks what to run, and names none of them."""
