import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import verdict_record
from hypothesis import settings
from verdicts import PROGRAMS

import pytest_dataorder as dataorder
from pytest_dataorder.frontend.plugin.handover import session_for

# The same examples on every run, so that no verdict of this suite depends on luck.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    verdict_record.note(item.nodeid, getattr(report, "dataorder_cells", ()))
    return report


@pytest.fixture
def results(check_resume):
    """Checks one cell on real ranks, and returns its results whether or not they pass."""

    def check(factory, **options):
        try:
            report = check_resume(factory, **{"ranks": 1, **options})
        except dataorder.ResumeFailure as failure:
            report = failure.report
        return {name: result for cell in report.cells for name, result in cell.results.items()}

    return check


@pytest.fixture
def faults(results):
    """The same, cut down to {check: symptom or status} for the checks that did not pass. Skipped ones count."""

    def check(factory, **options):
        found = results(factory, **options)
        return {
            name: "not run" if result.status == "skipped" else result.symptom or result.status
            for name, result in found.items()
            if result.status != "passed"
        }

    return check


@pytest.fixture
def script(results):
    """Checks a script of support/programs, and returns its results by check."""

    def check(command, resume="", cwd=None, **options):
        name, _, arguments = command.partition(" ")
        return results(dataorder.Script(f"'{PROGRAMS / name}' {arguments}", resume=resume, cwd=cwd), **options)

    return check


@pytest.fixture
def no_diagnosis(request, monkeypatch):
    """Turns off the search for causes, which takes longer than a script's verdict."""
    with session_for(request.node) as session:
        monkeypatch.setattr(session, "settings", replace(session.settings, diagnose=0))


@pytest.fixture
def with_diagnosis(request, monkeypatch):
    """Turns the search for causes on, in an environment that runs its other tests without."""
    with session_for(request.node) as session:
        monkeypatch.setattr(session, "settings", replace(session.settings, diagnose=40))


@pytest.fixture
def http_server():
    """A local server that answers every request with `rows`. Gives its URL, and the method of each request so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.command)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"rows")

        do_POST = do_PUT = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()
