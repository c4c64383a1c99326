"""Checks each real program unedited, and holds docs/gallery.md to what the command prints."""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import PackageNotFoundError, version

import pytest
from libraries.stacks.confirm_by_killing import after_a_kill, run
from programs import PROGRAMS
from sessions import TESTS, Project

from pytest_dataorder.rank import launchers

PAGE = TESTS.parent / "docs/gallery.md"
CHECKS = "--checks=default,state"


def title(program):
    """The heading of its section on the page, which names the installed releases."""
    return " with ".join(f"{package} {version(package)}" for package in program.packages)


@pytest.fixture(params=PROGRAMS)
def program(request, tmp_path, monkeypatch):
    """Writes the program's inputs into the working folder. Skips a program that another tox environment installs."""
    program = PROGRAMS[request.param]
    try:
        release = version(program.packages[0])
    except PackageNotFoundError:
        pytest.skip(f"{program.packages[0]} is not installed")
    if request.param == "trl" and release.startswith("0."):
        pytest.skip("this older trl is only a dependency of ms-swift and LLaMA-Factory")
    monkeypatch.setenv("MODELSCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, TESTS / "libraries/gallery/inputs.py", request.param], check=True)
    return program


def test_the_page_shows_what_the_command_prints(program, tmp_path):
    outcome = Project(tmp_path).command(CHECKS, *shlex.split(program.flags), *shlex.split(program.line))
    print(outcome.output)
    line = " \\\n".join(f"  {part.strip()}" for part in program.line.splitlines())
    command = f"dataorder {CHECKS} {program.flags}".strip()
    closing = "\n".join(re.findall("^(?:data|rng|state) .*", outcome.output, re.M))
    section = f"## {title(program)}\n\n```sh\n{command} \\\n{line}\n```\n\n```text\n{closing}\n```\n"
    assert section in PAGE.read_text(), f"the page should hold:\n{section}"
    if title(program).startswith("ms-swift 4.4.0"):
        (results,) = outcome.cells.values()
        assert "SkipBatchSampler hides it" in results["sweep"]["causes"][0]


def without_the_plugin(program, monkeypatch):
    """The command of one rank. Of the plugin, at most the simulated GPU runs."""
    command = launchers.resolve(shlex.split(program.line))
    first, *arguments = command.program
    start = program.starts.split() or [shutil.which(first, path=sysconfig.get_path("scripts")) or first]
    variables = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"} if "torchrun" in program.line else {}
    variables |= {"WITH_A_SIMULATED_GPU": "1"} if program.needs_a_gpu else {}
    for name, value in {**command.variables, **variables}.items():
        monkeypatch.setenv(name, value)
    return shlex.join([*start, *arguments[bool(program.starts) :]])


def test_a_real_kill_agrees(program, monkeypatch):
    command = without_the_plugin(program, monkeypatch)
    outcome = after_a_kill(command, program.resume, program.kill, program.compared, program.ranks, program.output)
    print(f"{title(program)} after a real kill: {outcome}")
    (lines,) = re.findall(rf"^## {re.escape(title(program))}$.*?^(data .*?)^```", PAGE.read_text(), re.S | re.M)
    assert (outcome == "same") == bool(re.search("^rng +ok", lines, re.M))  # which needs restarts with the right data


@pytest.mark.parametrize("program", ["torchtitan"], indirect=True)
def test_a_loader_that_is_not_loaded_is_counted_and_only_its_variables_are_named(program, tmp_path):
    line = [*shlex.split(program.line), "--checkpoint.exclude_from_loading", "dataloader"]
    outcome = Project(tmp_path).command("--checks=sweep", "--diagnose=40", *line)
    print(outcome.output)
    ((sweep,),) = (results.values() for results in outcome.cells.values())
    assert sweep["status"] == "failed"
    assert re.search(r"\d (tokens|samples) were trained on", sweep["message"])
    assert all(cause.startswith("dataset.") for cause in sweep["causes"])


@pytest.mark.parametrize("program", ["torchtune"], indirect=True)
def test_another_seed_really_gives_the_same_order(program, tmp_path, monkeypatch):
    command = without_the_plugin(program, monkeypatch)
    first, second = (run(command.replace("{seed}", seed), tmp_path / seed, "never", "tokens") for seed in "12")
    assert (first, len(first[1])) == (second, 24)
