import pytest
import verdict_record
from hypothesis import settings

import pytest_dataorder as dataorder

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
