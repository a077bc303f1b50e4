from pathlib import Path

from kpuc.toolchain.importer.tables import with_current_tables

PAGE = Path(__file__).parents[3] / "docs" / "operators.md"


def test_the_operator_page_is_current():
    page = PAGE.read_text(encoding="utf-8")
    assert with_current_tables(page) == page
    assert with_current_tables(page.replace(" Conv,", "")) == page != page.replace(" Conv,", "")
