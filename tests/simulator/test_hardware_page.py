from pathlib import Path

from kpuc.toolchain.chip import LIMITS


def test_the_page_states_the_limits_that_the_code_uses():
    page = (Path(__file__).parents[2] / "docs" / "hardware.md").read_text(encoding="utf-8")
    assert "\n".join(limit.docs_row() for limit in LIMITS) in page
