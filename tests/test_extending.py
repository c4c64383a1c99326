"""The check and the driver of docs/contributing.md work, each with one new file and one changed line."""

import re
import shutil
from pathlib import Path

from sessions import TESTS, Project

import pytest_dataorder

SOURCE = """
from tapes import Tape

@dataorder.resume_matrix(ranks=1, checks=["mid-epoch-0", "overnight"], hours=48)
def test(job):
    return Tape(8)

@pytest.mark.parametrize("by_date", [False, True])
@dataorder.resume_matrix(ranks=1, checks="overnight")
def test_a_loader(job, by_date):
    return Loader(job, order=lambda: shuffled(range(32), by_date and time.time() // 86_400))

@pytest.mark.parametrize("seed", ["0", "time.time() // 86_400"])
@dataorder.resume_matrix(ranks=1, checks="overnight")
def test_a_script(job, seed):
    return dataorder.Script(["train.py", "{dir}", seed])
"""
SCRIPT = """
import sys, torch
file, model, first = f"{sys.argv[1]}/last.pt", torch.nn.Linear(1, 1), 0
if os.path.exists(file):
    first, model = torch.load(file, weights_only=False)
for step, sample in list(enumerate(shuffled(range(12), eval(sys.argv[2]))))[first:]:
    model(torch.tensor([sample + 1.0])).backward()
    model.weight.data -= model.weight.grad
    model.zero_grad()
    if step % 6 == 5:
        torch.save((step + 1, model), file)
"""
TAPES = """
class Tape:
    def __init__(self, size):
        self.size, self.at = size, 0

    def tell(self):
        return self.at

    def seek(self, at):
        self.at = at

    def __iter__(self):
        while self.at < self.size:
            self.at += 1
            yield self.at
        self.at = 0
"""


def test_a_new_check_and_a_new_driver(tmp_path):
    package = tmp_path / "pytest_dataorder"
    shutil.copytree(Path(pytest_dataorder.__file__).parent, package)
    page = (TESTS.parent / "docs/contributing.md").read_text()
    files = re.findall(r"```python\n# pytest_dataorder/(\S+)\n(.*?)```", page, re.S)
    lines = re.findall(r"Then add `(.+?)` to `_LISTED` in `(\S+)`", page)
    assert len(files) == len(lines) == 2
    for (name, source), (line, listing) in zip(files, lines, strict=True):
        (package / name).write_text(source)
        listed = package / listing
        listed.write_text(re.sub(r"(_LISTED = .\n)", rf"\1    {line}\n", listed.read_text()))

    project = Project(tmp_path)
    project.write("tapes.py", TAPES, prelude="")
    project.write("test_it.py", SOURCE)
    project.write("train.py", SCRIPT)
    cells = project.run("--dataorder-diagnose=0").report["cells"]
    assert cells[0]["driver"] == "tapes"
    assert [{name: result["status"] for name, result in cell["results"].items()} for cell in cells] == [
        {"mid-epoch-0": "passed", "overnight": "passed"},
        *[{"overnight": "passed"}, {"overnight": "failed"}] * 2,
    ]
