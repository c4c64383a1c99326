"""Checks each real program unedited, and holds docs/gallery.md to what the command prints."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version

import pytest
from programs import PROGRAMS
from sessions import TESTS, Project
from stacks.confirm_by_killing import after_a_kill

from pytest_dataorder.model import launch_line

PAGE = TESTS.parent / "docs/gallery.md"
CHECKS = "--checks=default,state"


@pytest.fixture(params=PROGRAMS)
def program(request, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, TESTS / "gallery/inputs.py", request.param], check=True)
    return PROGRAMS[request.param]


def test_the_page_shows_what_the_command_prints(program, tmp_path):
    outcome = Project(tmp_path).command(CHECKS, *shlex.split(program.flags), *shlex.split(program.line))
    print(outcome.output)
    line = " \\\n".join(f"  {part.strip()}" for part in program.line.splitlines())
    title = " with ".join(f"{package} {version(package)}" for package in program.packages)
    command = f"dataorder {CHECKS} {program.flags}".strip()
    closing = "\n".join(outcome.output.splitlines()[-4:])
    section = f"## {title}\n\n```sh\n{command} \\\n{line}\n```\n\n```text\n{closing}\n```\n"
    assert section in PAGE.read_text(), f"the page should hold:\n{section}"


def test_a_real_kill_agrees(program, monkeypatch):
    """On one rank. Of the plugin, at most its stand-in for a GPU runs."""
    first, *arguments = launch_line.read(shlex.split(program.line)).program
    if program.starts:
        first, *arguments = *program.starts.split(), *arguments[1:]
    file = shutil.which(first, path=sysconfig.get_path("scripts")) or first
    for name, value in (
        {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}.items() if "torchrun" in program.line else ()
    ):
        monkeypatch.setenv(name, value)
    if program.needs_a_gpu:
        monkeypatch.setenv("WITH_THE_STAND_IN", "1")
    compared = "weights" if "mmengine" in program.packages else "tokens"
    outcome = after_a_kill(shlex.join([file, *arguments]), program.resume, program.kill, compared)
    (data,) = re.findall(rf"## {program.packages[0]} .*?^data +([^\n]*)", PAGE.read_text(), re.S | re.M)
    assert outcome == ("refuses" if "resuming fails" in data else "differs" if "WRONG" in data else "same")
