from pathlib import Path

from kpuc.toolchain import latency

PAGE = Path(__file__).parents[3] / "docs" / "latency-model.md"


def rate_table():
    rows = (
        f"| {rate.work} | {rate.ns:g} | {rate.unit} | {'measured' if rate.measured else '**guess**'} |\n"
        for rate in latency.RATES
    )
    return "| Work | ns | per | Basis |\n|---|---|---|---|\n" + "".join(rows)


def test_the_page_holds_the_rates_of_the_code():
    assert rate_table() + "\n" in PAGE.read_text(encoding="utf-8"), f"the table should be:\n{rate_table()}"


def test_the_page_holds_the_clock_and_the_overheads():
    overhead = latency.LAYER_OVERHEAD_US
    line = f"cycles / {latency.CLOCK_MHZ} MHz + {overhead[3]:g} µs in v3, or {overhead[4]:g} µs in v4"
    assert line in PAGE.read_text(encoding="utf-8")
