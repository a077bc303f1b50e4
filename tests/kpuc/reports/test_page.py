import re

import pytest

from kpuc.emitters.kmodel.file import write_kmodel
from kpuc.reports.inspection import inspect_kmodel
from kpuc.reports.page import html_page, notebook_html
from tests.support.browser import chromium
from tests.support.sound_files import HOSTILE, chain_v3, sidecar_for_v3, sound_v3

DATA = write_kmodel(sound_v3())


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page offline, and fails the test if it logs an error or asks for another file."""
    context = browser.new_context(offline=True, viewport={"width": 1300, "height": 950})
    page, complaints = context.new_page(), []
    path = tmp_path / "page.html"
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))

    def open_page(html):
        path.write_text(html, encoding="ascii")
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert complaints == []


def shown(page):
    """The layers that the table lights, the writers of the marks that stand out, and the detail's title."""
    return (
        [row.get_attribute("data-layer") for row in page.locator("#layers tr.lit").all()],
        {
            kind: [mark.get_attribute("data-writer") for mark in page.locator(f".block.{kind}").all()]
            for kind in ("read", "written")
        },
        page.locator("#details > :visible").inner_text().split(":")[0],
    )


LAYER_1 = (["1"], {"read": ["0"], "written": ["1", "1"]}, "Layer 1")


def test_the_page_names_no_other_file():
    page = html_page(inspect_kmodel(DATA))
    assert not re.search(r"https?:|src=|href=|url\(|@import", page)
    assert page.count("<svg") == 3


def test_hovering_links_the_table_and_the_charts(opened):
    page = opened(html_page(inspect_kmodel(DATA)))
    for target in (
        '#layers tr[data-layer="1"]',
        '#kpu-memory .block[data-writer="1"]',
        '#time .mark.transfer[data-writer="1"]',
    ):
        page.hover(target)
        assert shown(page) == LAYER_1
        page.hover("h1")
        assert shown(page)[0] == []


def test_a_click_keeps_a_layer_and_keys_move_on(opened):
    page = opened(html_page(inspect_kmodel(DATA)))
    page.click('#main-memory .block[data-writer="1"]')
    page.hover("h1")
    assert shown(page) == LAYER_1
    page.keyboard.press("ArrowRight")
    assert shown(page)[0] == ["2"]
    page.keyboard.press("Escape")
    assert shown(page)[0] == []


def test_columns_can_be_as_wide_as_their_time(opened):
    inspection = inspect_kmodel(DATA)
    page = opened(html_page(inspection))
    page.check("#by-time")
    bar, chart = (page.locator(each).bounding_box()["width"] for each in ("#time .mark.cpu", "#time svg"))
    assert bar / chart == pytest.approx(inspection.estimate.cpu_ms / inspection.estimate.total_ms, abs=0.01)
    assert page.inner_text("#steps").startswith("0 ms")


def test_hovering_in_a_long_model_scrolls_its_row_into_view(opened):
    page = opened(html_page(inspect_kmodel(write_kmodel(chain_v3(200)))))
    page.hover('#time .mark[data-writer="180"]')
    assert shown(page)[0] == ["180"]
    row, pane = (page.locator(each).bounding_box() for each in ("#layers tr.lit", "#layers"))
    assert pane["y"] < row["y"] < pane["y"] + pane["height"] - row["height"]


def test_zooming_closes_in_on_the_clicked_layer(opened):
    page = opened(html_page(inspect_kmodel(write_kmodel(chain_v3(200)))))
    page.click('#layers tr[data-layer="100"]')
    page.fill("#zoom", "1")
    assert page.locator("#steps span").all_inner_texts()[1:-1] == [str(n) for n in range(97, 104)]
    page.hover('#time .mark[data-writer="102"]')
    assert shown(page)[0] == ["102"]


def test_names_stay_text(opened):
    inspection = inspect_kmodel(DATA, sidecar=sidecar_for_v3(DATA, HOSTILE), name=HOSTILE)
    page = opened(html_page(inspection))
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    for place in ("h1", "#layers td.origin >> nth=0"):
        assert "</script><img src=x" in page.inner_text(place)
        assert "小狗" in page.inner_text(place)


def test_two_pages_work_side_by_side_in_a_notebook(opened):
    cell = notebook_html(inspect_kmodel(DATA, name=HOSTILE))
    page = opened(f"<!DOCTYPE html><body>{cell}{cell}")
    first, second = page.main_frame.child_frames
    first.hover('#layers tr[data-layer="1"]')
    first.wait_for_selector("tr.lit")
    assert (shown(first), shown(second)[0]) == (LAYER_1, [])
    assert page.locator("svg, img").count() == 0
