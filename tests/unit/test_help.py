"""What the command and the package say about themselves."""

import re
from importlib.metadata import metadata

import pytest

from pytest_dataorder.frontend.cli.arguments import parse


def printed_for(flag, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([flag])
    return capsys.readouterr().out


def test_the_version_is_that_of_the_installed_package(capsys):
    assert printed_for("--version", capsys) == f"pytest-dataorder {metadata('pytest-dataorder')['Version']}\n"


def test_the_readme_of_the_package_has_no_link_that_an_index_cannot_follow():
    description = metadata("pytest-dataorder").json["description"]
    assert "`docs/scripts.md`" in description
    assert re.findall(r"\]\((?!https://)[^)]*\)", description) == []


def test_the_help_begins_with_examples_and_groups_its_flags(capsys):
    _, examples, *sections = printed_for("--help", capsys).split("\n\n")
    assert examples.startswith("examples:\n  dataorder ")
    flags_by_section = [re.findall(r"^  -\S+", section, re.MULTILINE) for section in sections]
    assert flags_by_section[2] == ["  --resume", "  --restart", "  --cwd"]
    assert max(map(len, flags_by_section)) < 10


def test_the_spellings_that_the_help_leaves_out_work():
    invocation = parse(["--nproc_per_node", "2", "--ranks=3", "--dataorder-timeout", "5", "--dataorder-keep", __file__])
    assert (invocation.options.ranks, invocation.settings.timeout, invocation.settings.keep) == ((2, 3), 5, True)
