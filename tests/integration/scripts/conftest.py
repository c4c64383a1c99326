import pytest
from verdicts import PROGRAMS

import pytest_dataorder as dataorder
from pytest_dataorder.frontend.plugin.session import session_for


@pytest.fixture(autouse=True)
def no_diagnosis(request, monkeypatch):
    """Finding a script's causes takes longer than its verdict, and only test_causes.py reads them."""
    with session_for(request.node) as session:
        monkeypatch.setattr(session, "settings", session.settings._replace(diagnose=0))


@pytest.fixture
def script(results):
    """Checks one of the programs, and returns its results by check."""

    def check(command, resume="", cwd=None, **options):
        name, _, arguments = command.partition(" ")
        return results(dataorder.Script(f"'{PROGRAMS / name}' {arguments}", resume=resume, cwd=cwd), **options)

    return check


@pytest.fixture
def loop(script):
    """The same for loops.py, given its switches."""

    def check(switches="", resume="--load {latest:step-*}", **options):
        return script(f"loops.py --out {{dir}} --seed {{seed}} {switches}", resume, **options)

    return check
