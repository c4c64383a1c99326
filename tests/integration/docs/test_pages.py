"""Follows each page of the manual as a reader would, from top to bottom, in a folder of its own.

- A block of Python or ini that begins with a file's name is saved under that name. Any other Python is run as a test.
- A diff is applied to the file that it fits.
- A command is run. If a block of text follows, its lines have to be in the output, in order. `...` leaves some out.
"""

import configparser
import re
import shlex
import shutil

import pytest
from manual import ROOT, blocks_of, patched
from marks import slow
from sessions import TESTS, Project

PRELUDE = """
import torch
from hypothesis import settings, strategies as st
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

import pytest_dataorder as dataorder

settings.register_profile("seeded", derandomize=True)
settings.load_profile("seeded")


def make_loader(job, size=32):
    data = range(size)
    return StatefulDataLoader(data, batch_size=2, sampler=DistributedSampler(data, seed=job.seed))

"""
MODULES = {"dataorder": "pytest_dataorder", "pytest": "pytest", "tox": "tox"}
FOLLOWED = ["README.md", "docs/tutorial.md", "docs/tokens.md", "docs/workers.md"]
FOLLOWED_SLOWLY = [f"docs/{name}.md" for name in ("scripts", "loaders", "gpus", "accepting", "more-checks", "ci")]
# The tests that run the blocks of the remaining pages.
ELSEWHERE = {
    "docs/failures.md": "integration/docs/test_failures.py",
    "docs/trainers.md": "libraries/stacks/test_drivers.py",
    "docs/gallery.md": "libraries/gallery/test_gallery.py",
    "docs/contributing.md": "test_extending.py",
}


def without_times(text):
    return re.sub(r" in [\d,.]+ ?s\b| \([\d.]+=setup.*", "", text)


def assert_shows(output, expected):
    parts = [re.escape(part.strip("\n")) for part in re.split(r"^ *\.\.\.$", without_times(expected), flags=re.M)]
    assert re.search(".*".join(parts), without_times(output), re.DOTALL), f"the command printed:\n{output}"


def start_of(page, folder):
    """Gives the reader the files that the page takes for granted."""
    if page in FOLLOWED:
        shutil.copy(ROOT / "docs/examples/tutorial/train.py", folder)
        return
    correct_script = (TESTS / "support/programs/loops.py").read_text()
    (folder / "train.py").write_text(correct_script.replace('"--load"', '"--load", "--resume"'))
    (of_the_readme,) = [text for kind, text in blocks_of("README.md") if kind == "python"]
    if page == "docs/loaders.md":
        (folder / "test_data.py").write_text(of_the_readme)


def save(project, text, number):
    first_line = text.splitlines()[0]
    if first_line.startswith("# from "):
        assert text.partition("\n")[2] in (project.folder / first_line.removeprefix("# from ")).read_text()
        return
    name = first_line.removeprefix("# ") if first_line.startswith("# ") else f"snippets/test_{number}.py"
    text = text.replace("git+file:///path/to/pytest-dataorder", f"git+{ROOT.as_uri()}")
    text = text.replace("search=100", "search=5")
    project.write(name, text, prelude=PRELUDE if name.endswith(".py") and "import " not in text else "")


def run(project, command, expected=""):
    program, *words = shlex.split(command)
    process = project.start(*words, command=("-m", MODULES[program]), COLUMNS="110", PYTEST_ADDOPTS="-p no:randomly")
    output = process.communicate(timeout=1200)[0]
    assert bool(process.returncode) == ("FAIL" in expected), output
    assert_shows(output.replace(str(project.folder), "/path/to"), expected)
    if program != "tox":  # pip leaves files of its own
        project.assert_nothing_left()


@pytest.mark.parametrize("page", [*FOLLOWED, *map(slow, FOLLOWED_SLOWLY)])
def test_a_reader_gets_what_the_page_shows(page, tmp_path):
    project = Project(tmp_path)
    start_of(page, tmp_path)
    blocks = blocks_of(page)
    for number, (kind, text) in enumerate(blocks):
        expected = "".join(text for kind, text in blocks[number + 1 : number + 2] if kind == "text")
        if kind in ("python", "ini"):
            save(project, text, number)
        elif kind == "diff":
            ((file, source),) = [(it, new) for it in tmp_path.glob("*.py") if (new := patched(it.read_text(), text))]
            file.write_text(source)
        elif kind == "sh" and not text.startswith("python3 -m venv"):  # test_install.py and .ci/run have those
            run(project, text, expected)
        elif kind == "yaml":
            (command,) = re.findall("run: (pytest .*)", text)
            project.write("step/test_it.py", "@dataorder.resume_matrix(ranks=1)\ndef test(job): return Loader(job)")
            run(project, f"{command} step")
            assert "No failure" in (tmp_path / "summary.md").read_text()
            shutil.rmtree(tmp_path / "step")
    if (tmp_path / "snippets").exists():
        run(project, "pytest snippets", "No failure")


def test_no_page_has_a_block_that_no_test_runs():
    pages = [str(path.relative_to(ROOT)) for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))]
    assert {page for page in pages if blocks_of(page)} == {*FOLLOWED, *FOLLOWED_SLOWLY, *ELSEWHERE}
    assert all(page in (TESTS / test).read_text() for page, test in ELSEWHERE.items())


def test_the_readmes_second_command_is_that_of_ci():
    _, for_the_tests = blocks_of("README.md")[0][1].splitlines()
    assert for_the_tests in (ROOT / ".ci/run").read_text().splitlines()


def test_the_tox_environments_that_the_manual_names_exist():
    config = configparser.ConfigParser(interpolation=None)
    config.read(ROOT / "tox.ini")
    environments = {name for section in config for name in re.findall(r"[\w-]+", section)}
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    named = {name for names in re.findall(r"tox -e ([\w,-]+)", manual) for name in names.split(",")}
    assert len(named) > 10
    assert named <= environments
