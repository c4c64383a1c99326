import pytest
from sessions import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def module_project(tmp_path_factory):
    """For tests that share one pytest run, and so one pair of warm templates."""
    return Project(tmp_path_factory.mktemp("project"))
