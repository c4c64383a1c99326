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
from sessions import TESTS, Project

import pytest_dataorder as dataorder

PROGRAM = Path(__file__).parent / "programs/ways.py"
WAYS = list(runpy.run_path(str(PROGRAM))["WAYS"])
CASES = TESTS / "cases/scripts"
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
    before, ways = contents(mine), [name for name in WAYS if name != "past_the_diversion"]
    result = results(dataorder.Script([PROGRAM, "{dir}", *ways]), checks="repeat")["repeat"]
    assert result.status == "passed", result.message
    assert contents(mine) == before


def test_a_write_that_cannot_be_diverted_is_refused_by_name(results, mine):
    before = contents(mine)
    result = results(dataorder.Script([PROGRAM, "{dir}", "past_the_diversion"]), checks="repeat")["repeat"]
    assert result.status == "inconclusive"
    assert f"tried to change {mine}/past_the_diversion/file" in result.headline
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


def test_data_code_keeps_what_it_makes_and_changes_nothing_that_was_there(after_training, tmp_path):
    (tmp_path / "labels").write_text("the user's")
    (tmp_path / "stale").write_text("the user's")
    result = after_training("""
        class Downloads(Dataset):
            def __init__(self):
                if not Path("data/rows").exists():
                    Path("data/rows.part").write_text("rows")
                    Path("data/rows.part").rename("data/rows")
                Path("labels.part").write_text("new")
                Path("labels.part").replace("labels")
                Path("stale").unlink()

        def train_dataloader():
            Path("named like data code").touch()

        Path("data").mkdir(exist_ok=True)
        Downloads(), train_dataloader()
        assert (Path("labels").read_text(), Path("stale").exists()) == ("new", False)
        Path("data/rows").write_text("only data code may change that")
    """)
    assert result.status == "passed", result.message
    files = {str(file.relative_to(tmp_path)): file.read_text() for file in tmp_path.rglob("*") if file.is_file()}
    del files["train.py"]
    assert files == {"data/rows": "rows", "labels": "the user's", "stale": "the user's"}


def test_a_download_stays_in_the_cache_and_a_checkpoint_there_is_safe(after_training, tmp_path_factory, monkeypatch):
    (cache := tmp_path_factory.mktemp("cache")).joinpath("model.pt").write_text("the user's")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(cache))  # no template reads this one, so they stay
    result = after_training(f"""
        if not Path("{cache}/download").exists():
            Path("{cache}/part").write_text("new")
            Path("{cache}/part").rename("{cache}/download")
        torch.save(model.state_dict(), "{cache}/model.pt")
    """)
    assert result.status == "passed", result.message
    assert {file.name: file.read_text() for file in cache.iterdir()} == {"model.pt": "the user's", "download": "new"}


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
        assert not list(Path(sys.argv[1]).parent.glob("diverted"))
    """)
    assert result.status == "passed", result.message
    with open(tmp_path / "tokens", "rb") as file:
        assert file.read(1) == b"\0"


@pytest.mark.slow
def test_a_program_that_fails_for_being_confined_is_explained(after_training):
    result = after_training("import subprocess; subprocess.run(['touch', 'log'], check=True)")
    assert "may write only under {dir}" in result.message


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
def test_an_installed_library_that_writes_as_it_is_imported(after_training, tmp_path_factory, monkeypatch, tmp_path):
    (site := tmp_path_factory.mktemp("installed") / "site-packages").mkdir()
    (site / "eager.py").write_text("open('eager.log', 'a').close()")
    monkeypatch.syspath_prepend(site)
    assert after_training("import eager; assert Path('eager.log').exists()").status == "passed"
    assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
