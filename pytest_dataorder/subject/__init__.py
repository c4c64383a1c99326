"""The user's code, and how it reaches the ranks."""
