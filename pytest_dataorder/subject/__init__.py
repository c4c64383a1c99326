"""The subject is the user's code under test. This package carries it from the calling process to the ranks."""
