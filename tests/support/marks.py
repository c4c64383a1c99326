import pytest


def slow(*values):
    """A case that CI leaves out, since another there tests the same behaviour."""
    return pytest.param(*values, marks=pytest.mark.slow)
