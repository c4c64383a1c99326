"""The ways in which training code changes files. Without the plugin, each changes the user's."""

import json
import runpy
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from folders import contents
from machines import machine
from sessions import TESTS, Project

import pytest_dataorder as dataorder

PROGRAM = Path(__file__).parent / "programs/ways.py"
WAYS = list(runpy.run_path(str(PROGRAM))["WAYS"])
NEED_AN_OVERLAY = ("past_the_patches", "in_a_shell", "in_native_code", "between_python_and_a_shell")
CASES = TESTS / "corpus/cases/scripts"
TRAINS = """
import sys, torch
from pathlib import Path
from torch.utils.data import DataLoader, Dataset
model = torch.nn.Linear(1, 1)
for batch in torch.arange(8.0).reshape(4, 2, 1):
    model(batch).sum().backward()
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    for name in WAYS:
        (tmp_path / "mine" / name / "old").mkdir(parents=True)
        for file in ("file", "old/older", "old/oldest"):
            (tmp_path / "mine" / name / file).write_text("the user's")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "mine"


@pytest.fixture
def after_training(results, tmp_path, monkeypatch):
    def check(source, **options):
        monkeypatch.chdir(tmp_path)
        Project(tmp_path).write("train.py", source, prelude=TRAINS)
        return results(dataorder.Script("train.py {dir}"), checks="repeat", **options)["repeat"]

    return check


@pytest.mark.slow
def test_each_way_changes_the_users_files_without_the_plugin(mine, tmp_path):
    before = {name: contents(mine / name) for name in WAYS}
    (tmp_path / "out").mkdir()
    subprocess.run([sys.executable, PROGRAM, "out", *WAYS], check=True)
    assert [name for name in WAYS if contents(mine / name) == before[name]] == []


def test_none_does_under_it(results, mine):
    before = contents(mine)
    result = results(dataorder.Script([PROGRAM, "{dir}", *WAYS]), checks="repeat")["repeat"]
    assert result.status == "passed", result.message
    assert contents(mine) == before


def test_none_does_with_landlock_alone(mine, tmp_path):
    before, ways = contents(mine), [name for name in WAYS if name not in NEED_AN_OVERLAY]
    outcome = Project(tmp_path, machine("landlock")).command("--checks=repeat", PROGRAM, "{dir}", *ways)
    assert outcome.code == 0, outcome.output
    assert contents(mine) == before


@pytest.mark.slow
def test_python_refuses_by_name_what_it_can_see_and_not_redirect(mine, tmp_path):
    before = contents(mine)
    outcome = Project(tmp_path, machine("none")).command("--checks=repeat", PROGRAM, "{dir}", "past_the_patches")
    assert f"tried to change {mine}/past_the_patches/file" in outcome.output
    assert contents(mine) == before


@pytest.mark.parametrize("entry", json.loads((CASES / "files.json").read_text()), ids=lambda entry: entry["command"])
def test_the_table(results, tmp_path, monkeypatch, entry):
    kept = shutil.copytree(CASES / entry["keeps"], tmp_path / entry["keeps"])
    shutil.copy(CASES / "files.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    before, found = contents(kept), results(dataorder.Script(entry["command"]))
    assert all(result.ok for result in found.values())
    assert found["sweep"].status == entry["expect"]["sweep"]
    assert contents(kept) == before


def test_a_large_dataset_is_not_copied_for_being_opened_to_write(after_training, tmp_path):
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database:
        database.execute("create table rows (text)")
    for name in ("tokens", "rows.db"):
        with open(tmp_path / name, "ab") as file:
            file.truncate(200_000_000)
    result = after_training("""
        import numpy, sqlite3
        tokens = numpy.memmap("tokens")
        tokens[0] = 1
        assert tokens[0] == 1 and sqlite3.connect("rows.db").execute("select * from rows").fetchall() == []
        copies = [file for file in Path(sys.argv[1]).parent.rglob("*") if file.name in ("tokens", "rows.db")]
        assert copies == []
    """)
    assert result.status == "passed", result.message
    with open(tmp_path / "tokens", "rb") as file:
        assert file.read(1) == b"\0"


def test_a_restart_finds_what_the_run_before_it_removed_and_wrote(results, tmp_path, monkeypatch):
    (tmp_path / "first-start").touch()
    monkeypatch.chdir(tmp_path)
    source = (CASES / "files.py").read_text().replace("globals()[way]()", "")
    Path("train.py").write_text(
        source.replace(
            "for step in range",
            "assert sorted(os.listdir()) == ['started' if first else 'first-start', 'train.py']\n"
            "first or os.rename('first-start', 'started')\nfor step in range",
        )
    )
    assert results(dataorder.Script("train.py {dir} none"), checks="sweep")["sweep"].status == "passed"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first-start", "train.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["open('eager.log', 'a').close()", "import os; os.system('touch eager.log')"], ids=["python", "shell"]
)
def test_an_installed_library_that_writes_as_it_is_imported(
    after_training, tmp_path_factory, monkeypatch, tmp_path, source
):
    (site := tmp_path_factory.mktemp("installed") / "site-packages").mkdir()
    (site / "eager.py").write_text(source)
    monkeypatch.syspath_prepend(site)
    reads_it = "assert Path('eager.log').exists()" if source.startswith("open") else ""
    assert after_training(f"import eager; {reads_it}").status == "passed"
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
