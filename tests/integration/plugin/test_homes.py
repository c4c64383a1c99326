"""Projects as people really lay them out, and the company that the plugin keeps."""

import json
import shutil

import pytest
from marks import slow
from sessions import TESTS, Project

PAIR = """
@pytest.mark.parametrize("kind", [Loader, Restarting])
@dataorder.resume_matrix(ranks=2, checks="mid-epoch-0")
def test(job, kind):
    return kind(job)
"""


def statuses(outcome):
    return sorted(result["status"] for cell in outcome.report["cells"] for result in cell["results"].values())


@pytest.mark.parametrize("method", ["fork", slow("spawn"), slow("forkserver")])
def test_importlib_mode_src_layout_odd_paths_and_each_way_to_start_workers(tmp_path, method):
    project = Project(tmp_path / "a földer 数")
    project.write("pytest.ini", "[pytest]\npythonpath = src\n", prelude="")
    project.write("src/package/__init__.py", "SIZE = 16", prelude="")
    project.write(
        "tests/conftest.py", "class Config:\n    batch = 4\n@pytest.fixture\ndef config():\n    return Config()"
    )
    source = """
        from torch.utils.data import DataLoader
        from package import SIZE

        class Rows:
            def __init__(self, job):
                self.job = job
            def __len__(self):
                return SIZE
            def __getitem__(self, index):
                return index + self.job.seed

        @pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
        @dataorder.resume_matrix(ranks=1, workers=1, epochs=1, checks="repeat")
        class TestData:
            def test(self, job, config, method):
                return DataLoader(Rows(job), config.batch, num_workers=job.workers, multiprocessing_context=method)
    """
    project.write("tests/sub-folder/test_données.py", source)
    outcome = project.run("--import-mode=importlib", "-W", "error", "-k", f"{method}]")
    assert (outcome.code, statuses(outcome)) == (0, ["passed"]), outcome.output


def test_helpers_come_from_the_conftest_beside_each_test(project):
    for folder, kind in (("a", "Loader"), ("b", "Restarting")):
        project.write(f"{folder}/conftest.py", f"make = {kind}")
        source = """
            from conftest import make

            @dataorder.resume_matrix(ranks=1, checks="mid-epoch-0")
            def test(job):
                return make(job)
        """
        project.write(f"{folder}/test_{folder}.py", source)
    cells = project.run("--dataorder-diagnose=0").report["cells"]
    assert [cell["results"]["mid-epoch-0"]["status"] for cell in cells] == ["passed", "failed"]


@pytest.mark.parametrize("xdist", ["-n0", slow("-n2")])
def test_one_report_and_code_in_ranks_counts_as_covered(project, xdist):
    project.write("test_it.py", PAIR)
    outcome = project.run(xdist, "-p", "randomly", "--cov=.", "--cov-report=json", "--dataorder-report=page.html")
    assert statuses(outcome) == ["failed", "passed"]
    assert "restarted" in (project.folder / "page.html").read_text()
    assert json.loads((project.folder / "coverage.json").read_text())["files"]["test_it.py"]["missing_lines"] == []


def test_a_sandboxed_script_counts_as_covered_too(project):
    shutil.copy(TESTS / "support/programs/light.py", project.folder)
    check = "check_resume(dataorder.Script('light.py {dir}'), ranks=1, checks='repeat')"
    project.write("test_it.py", f"def test_it(check_resume):\n    {check}")
    outcome = project.run("--cov=.", "--cov-report=json")
    assert outcome.code == 0, outcome.output
    assert json.loads((project.folder / "coverage.json").read_text())["files"]["light.py"]["executed_lines"]


@pytest.mark.slow
def test_two_runs_at_once(tmp_path):
    projects = [Project(tmp_path), Project(tmp_path)]
    projects[0].write("test_it.py", PAIR)
    for project, process in [(project, project.start("--dataorder-diagnose=0")) for project in projects]:
        assert "1 failed, 1 passed" in process.communicate()[0]
        project.assert_nothing_left()


def test_forking_hides_nothing_that_a_library_does_on_import(project):
    site = "env/site-packages"
    project.write(f"{site}/reads_rank.py", "import os\nRANK = int(os.environ.get('RANK', 0))", prelude="")
    project.write(f"{site}/draws.py", "import random\nrandom.random()", prelude="")
    project.write(f"{site}/unseeded.py", "import random\nrng = random.Random()", prelude="")
    project.write(f"{site}/reads_setting.py", "import os\nSETTING = os.environ.get('SETTING')", prelude="")
    source = f"""
        import random, sys
        sys.path.append({str(project.folder / site)!r})

        @pytest.mark.parametrize("setting", "ab")
        def test(check_resume, monkeypatch, tmp_path, setting):
            def build(job):
                random.seed(0)
                import draws, reads_rank, reads_setting, unseeded
                assert (reads_rank.RANK, reads_setting.SETTING) == (job.rank, setting)
                (tmp_path / str(unseeded.rng.random())).mkdir()
                return Loader(job, size=32 + 8 * int(100 * random.random()))

            monkeypatch.setenv("SETTING", setting)
            check_resume(build, ranks=2, checks=["repeat", "epoch-end"])
    """
    project.write("test_it.py", source)
    outcome = project.run()
    assert outcome.code == 0, outcome.output


@pytest.mark.slow
def test_a_checkout_on_the_path_wins_over_the_installed_library(project):
    project.write("checkout/torchdata/__init__.py", "EDITED = True", prelude="")
    source = """
        import sys

        def edited(job):
            import torchdata
            return Loader(job, size=32 if hasattr(torchdata, "EDITED") else 16)

        def test(check_resume, monkeypatch):
            cut = lambda: check_resume(edited, ranks=1, checks="last-batch").cells[0].results["last-batch"].cut
            assert cut() == (1, 4)
            monkeypatch.syspath_prepend("checkout")
            assert cut() == (1, 8)
    """
    project.write("test_it.py", source)
    outcome = project.run()
    assert outcome.code == 0, outcome.output


def test_debugging_inside_a_rank(project):
    source = """
        @dataorder.resume_matrix(ranks=2, checks="repeat")
        def test(job):
            secret = 6 * 7 + job.rank
            breakpoint()
            return Loader(job)
    """
    project.write("test_it.py", source)
    outcome = project.run("-s", "--dataorder-debug=1", typed="p secret\nc\n")
    assert "(Pdb) 43" in outcome.output
    assert "(Pdb) 42" not in outcome.output
