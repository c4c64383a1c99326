"""The files that the wheel puts at the top of site-packages, which every Python there reads as it starts."""

import ast
import os
import shutil
import subprocess
import sys

import pytest
from sessions import TESTS

ROOT = TESTS.parent
# This Python reads the folder in its own way.
BY_SITE = "site.addsitedir(folder)"
# Python 3.15 calls the entry point in this way. Done by hand, it is tested on older Pythons too.
BY_ENTRY_POINT = """
sys.path.append(folder)
with open(f"{folder}/dataorder.start") as file:
    pkgutil.resolve_name(file.read().strip())()
"""


@pytest.fixture
def site_packages(tmp_path):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())
    for source, target in project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"].items():
        shutil.copy(ROOT / source, tmp_path / target)
    return tmp_path


@pytest.mark.parametrize("start", [BY_SITE, BY_ENTRY_POINT], ids=["site", "entry point"])
@pytest.mark.parametrize("variables", [{}, {"DATAORDER_START_UP": "/hook"}], ids=["outside a run", "in a run"])
def test_the_hook_comes_first_on_the_path_only_in_a_run_and_nothing_is_imported(site_packages, start, variables):
    source = f"""
import encodings.utf_8_sig, locale, pkgutil, re, site, sys
folder = sys.argv[1]
path, modules = sys.path[:], set(sys.modules)
{start}
assert sys.path == [*{list(variables.values())}, *path, folder], sys.path
assert set(sys.modules) - modules <= {{"_dataorder_start"}}, set(sys.modules) - modules
"""
    command = [sys.executable, "-S", "-W", "error", "-c", source, site_packages]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_pytest_is_told_not_to_rewrite_a_module_that_is_imported_before_it_starts(site_packages):
    """Otherwise every pytest run on Python 3.15 would give a `PytestAssertRewriteWarning`."""
    (module,) = site_packages.glob("*.py")
    assert "PYTEST_DONT_REWRITE" in ast.get_docstring(ast.parse(module.read_text()))
