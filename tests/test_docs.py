import re
import runpy
from dataclasses import fields

import pytest
from sessions import TESTS

import pytest_dataorder as dataorder
from pytest_dataorder.options import CHECKS, Options
from pytest_dataorder.report import SYMPTOMS
from pytest_dataorder.settings import Settings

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


def test_every_symptom_and_every_link_in_a_message_has_its_section():
    linked = re.findall(r"\{_DOCS\}#([\w-]+)", (ROOT / "pytest_dataorder/diagnose.py").read_text())
    assert linked
    assert {*SYMPTOMS, *linked} <= anchors(ROOT / "docs/symptoms.md")


def test_the_reference_names_all_that_is_public():
    reference = (ROOT / "docs/reference.md").read_text()
    names = [*dataorder.__all__, *CHECKS, *(field.name for field in fields(Options) if field.name != "given")]
    names += ["--dataorder-" + name.replace("_", "-") for name in Settings._fields]
    assert [name for name in names if not re.search(f"[`.]{name}\\b", reference)] == []


def test_the_compatibility_page_shows_the_recorded_verdicts():
    generator = runpy.run_path(str(TESTS / "stacks/page.py"))
    assert generator["PAGE"].read_text() == generator["page"]()
