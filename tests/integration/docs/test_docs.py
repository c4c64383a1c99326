import re
import runpy

import pytest
from sessions import TESTS

import pytest_dataorder as dataorder
from pytest_dataorder.checks import CHECKS
from pytest_dataorder.records.options import Options
from pytest_dataorder.records.parsers import parsers_of
from pytest_dataorder.records.settings import Settings

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
        for title in re.findall(r"^#+ (.*)", page.read_text(), re.M)
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_no_message_needs_the_docs():
    assert [file.name for file in ROOT.glob("pytest_dataorder/**/*.py") if re.search(r"\.md#", file.read_text())] == []


def test_the_reference_names_all_that_is_public():
    reference = (ROOT / "docs/reference.md").read_text()
    names = [*dataorder.__all__, *CHECKS, *(name for kind in (Options, *CHECKS.values()) for name in parsers_of(kind))]
    names += ["--dataorder-" + name.replace("_", "-") for name in parsers_of(Settings)]
    assert [name for name in names if not re.search(f"[`.]{name}\\b", reference)] == []


def test_the_compatibility_page_shows_the_recorded_verdicts():
    generator = runpy.run_path(str(TESTS / "libraries/stacks/page.py"))
    assert generator["PAGE"].read_text() == generator["page"]()
