from pathlib import Path

from kpuc.toolchain.latency import PUBLISHED_RATES

PAGE = Path(__file__).parents[3] / "docs" / "latency-model.md"


def rate_table():
    rows = (f"| {r.work} | {r.ns:g} | {r.unit} | {r.basis} |\n" for r in PUBLISHED_RATES.by_name().values())
    return "| Work | ns | per | Basis |\n|---|---|---|---|\n" + "".join(rows)


def test_the_page_holds_the_rates_of_the_code():
    assert rate_table() + "\n" in PAGE.read_text(encoding="utf-8"), f"the table should be:\n{rate_table()}"
