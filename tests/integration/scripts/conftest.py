import pytest


@pytest.fixture(autouse=True)
def no_diagnosis(no_diagnosis):
    """Applies the fixture of that name to this whole folder. Only test_causes.py reads the causes."""


@pytest.fixture
def loop(script):
    """Checks loops.py with the given switches, and returns its results by check."""

    def check(switches="", resume="--load {latest:step-*}", **options):
        return script(f"loops.py --out {{dir}} --seed {{seed}} {switches}", resume, **options)

    return check
