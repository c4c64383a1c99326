"""Only the user's own patches get a warning. `tox -e plugins` runs this beside some twenty other plugins."""

from importlib.util import find_spec

import pytest

USUAL_FLAGS = {
    "pytest_asyncio": ["-o", "asyncio_default_fixture_loop_scope=function", "--asyncio-mode=auto"],
    "pytest_cov": ["--cov=."],
    "pytest_html": ["--html=page.html"],
    "pytest_instafail": ["--instafail"],
    "pytest_rerunfailures": ["--reruns=0"],
    "pytest_socket": ["--disable-socket"],
    "pytest_timeout": ["--timeout=600"],
}
PLUGIN = """
import textwrap, pytest
from unittest import mock

@pytest.fixture(autouse=True)
def for_each_test(monkeypatch):
    monkeypatch.setattr(textwrap, "indent", textwrap.indent)

@pytest.fixture(autouse=True, scope="session")
def for_the_session():
    with mock.patch.object(textwrap, "shorten", textwrap.shorten):
        yield

@pytest.fixture
def on_request(monkeypatch):
    monkeypatch.setattr(textwrap, "fill", textwrap.fill)
"""
SOURCE = """
import textwrap

pytestmark = dataorder.resume_matrix(ranks=1, checks="mid-epoch-0")

@pytest.fixture
def own(mocker):
    mocker.patch("textwrap.wrap")

def test_marked(job):
    return Loader(job)

def test_handed_over(check_resume, mocker):
    check_resume(Loader)

def test_own_fixture(job, own):
    return Loader(job)

def test_own_patch(check_resume, monkeypatch):
    monkeypatch.setattr(textwrap, "indent", None)
    check_resume(Loader)

def test_asks_a_plugin(job, on_request):
    return Loader(job)
"""


@pytest.fixture(scope="module")
def outcome(module_project):
    module_project.write("site-packages/patching_plugin.py", PLUGIN, prelude="")
    module_project.write("test_it.py", SOURCE)
    flags = ["-W", "error", "-o", "pythonpath=site-packages", "-p", "patching_plugin"]
    for plugin, usual_flags in USUAL_FLAGS.items():
        if find_spec(plugin):
            flags += usual_flags
    return module_project.run(*flags, "test_it.py")


@pytest.mark.parametrize("name", ["test_marked", "test_handed_over"])
def test_what_other_plugins_patch_gets_no_warning(outcome, name):
    assert outcome.tests[f"{name}[ranks1-workers0]"][0] == "passed", outcome.output


@pytest.mark.parametrize(
    ("name", "patched"), [("test_own_fixture", "wrap"), ("test_own_patch", "indent"), ("test_asks_a_plugin", "fill")]
)
def test_what_the_test_patches_does(outcome, name, patched):
    assert f"Warning: `{patched}`: patched in the pytest process only" in outcome.failure(name)
