from markdown_it import MarkdownIt

from pytest_dataorder.records.report import CellReport
from pytest_dataorder.records.results import failed, passed
from pytest_dataorder.records.warnings import StateLost
from pytest_dataorder.report.documents import as_markdown

MARKUP = "a|b <img src=x> [c](d) *e* ``` `f`"


def page(*cells):
    return as_markdown([cell.to_dict() for cell in cells], {"torch": "2.13.0"}, str)


def test_users_text_stays_text():
    results = {"repeat": passed(), "sweep": failed("crash", f"{MARKUP}\n```\n# {MARKUP}")}
    cell = CellReport(f"test_x.py::{MARKUP}", 1, 0, 1.0, results, "script", warnings=[StateLost(f"\n````\n{MARKUP}")])
    html = MarkdownIt("gfm-like", {"linkify": False}).render(page(cell))
    assert [tag for tag in ("<img", "<a ", "<em>", "<h1>") if tag in html] == []
    assert (html.count("<td>"), html.count(MARKUP.replace("<", "&lt;").replace(">", "&gt;")) >= 4) == (4, True)


def test_a_long_report_fits_a_summary_page():
    results = {"sweep": failed("crash", "why\n" * 20_000)}
    text = page(*(CellReport(f"test_x.py::test_{n}", 1, 0, 1.0, results, "script") for n in range(20)))
    assert (len(text.encode()) < 1 << 20, "test\\_19" in text, "left out" in text) == (True, True, True)
