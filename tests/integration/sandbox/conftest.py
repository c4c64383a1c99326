import os
import shutil
import tempfile
from pathlib import Path

import pytest
from folders import contents
from machines import ORDINARY, machine
from sessions import TESTS, Project

from pytest_dataorder.disk.files import remove_tree


class User:
    """Someone with a home and a project, which holds the scripts of `cases/`. A check must change neither."""

    def __init__(self, top):
        self.top, self.home, self.folder = top, top / "home", top / "project"
        self.home.mkdir()
        shutil.copytree(TESTS / "corpus/cases/scripts", self.folder, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(TESTS / "support/programs/light.py", self.folder)

    def write(self, name, source):
        return Project(self.folder).write(name, source, prelude="")

    def script(self, source):
        """Writes `job.py`, which does this and then trains."""
        self.write("job.py", source).open("a").write("\nimport runpy\nrunpy.run_path('light.py')\n")

    def check(self, *words, kernel="overlay", user="same", team_folder=None, **variables):
        """Runs `dataorder`. The outcome also has `changed`: the paths of the user's that differ afterwards."""
        if user == "ordinary" and os.geteuid() == 0:
            for path in (self.top, *self.top.rglob("*")):
                is_the_teams = team_folder and path.is_relative_to(team_folder)
                os.lchown(path, ORDINARY, ORDINARY + 1 if is_the_teams else ORDINARY)
        before = contents(self.top)
        project = Project(self.folder, machine(kernel, user))
        unset = dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME"), "")
        variables = {
            **unset,
            "HOME": str(self.home),
            "TORCHINDUCTOR_CACHE_DIR": str(self.top / "inductor"),
            **variables,
        }
        outcome = project.command("--diagnose=0", *words, **variables)
        after = contents(self.top)
        ours = ("project/report.json", "inductor")
        changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        outcome.changed = sorted(path for path in changed if path != "project" and not path.startswith(ours))
        return outcome


@pytest.fixture
def user():
    top = Path(tempfile.mkdtemp(prefix="user-")).resolve()  # only its owner can reach `tmp_path`
    yield User(top)
    remove_tree(top)
