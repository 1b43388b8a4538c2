"""The page in headless Chromium, with no network."""

import pytest
from playwright.sync_api import expect, sync_playwright

from otel_gap.report.html import render_diagnosis, render_report
from otel_gap.report.terminal import printable
from otel_gap.threads.dumps import diagnose_files
from tests.report.samples import HOSTILE, STOCK, STOCK_TRACE, analysis_of, cliff, hostile, shop, stall
from tests.servers import program
from tests.support import INCIDENTS, otel_gap_cli

pytestmark = pytest.mark.slow

TRACE_URL = "http://127.0.0.1/trace/{trace_id}"  # read, and never followed
QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page from a file. Any console message, dialog or further request fails the test."""
    context, path, surprises = browser.new_context(offline=True), tmp_path / "report.html", []
    page = context.new_page()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, surprises.append)
    page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request))

    def open_page(html):
        path.write_text(html)
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not surprises


def report(*traces):
    analysis = analysis_of(*traces)
    return render_report(analysis._result, analysis._traces, TRACE_URL)


def causes(page):
    return page.locator(".finding:visible .cause strong")


def bar_width(waterfall, name):
    return waterfall.locator(".row", has_text=name).locator(".bar").first.bounding_box()["width"]


def test_a_reader_filters_opens_a_finding_and_zooms(opened):
    page = opened(report(*shop()))
    expect(causes(page)).to_have_text(["kafka-wait", "sleep", "unknown"])
    page.get_by_label("Filter findings").fill("查询")
    expect(causes(page)).to_have_text(["unknown"])
    page.get_by_label("Filter findings").fill("SHOP orders")
    expect(causes(page)).to_have_text(["kafka-wait"])

    page.locator(".finding:visible summary").click()
    expect(page.get_by_text("The broker was slow to ack")).to_be_visible()
    waterfall = page.locator(".waterfall:visible")
    assert bar_width(waterfall, "orders send") < 5
    waterfall.locator(".row", has_text="orders send").click()
    assert bar_width(waterfall, "orders send") > 300
    waterfall.get_by_role("button", name="Whole trace").click()
    assert bar_width(waterfall, "orders send") < 5

    track = waterfall.locator(".row.gap .track").bounding_box()
    page.mouse.move(track["x"] + track["width"] / 2, track["y"] + 5)
    page.mouse.down()
    page.mouse.move(track["x"] + track["width"], track["y"] + 5)
    page.mouse.up()
    expect(waterfall.get_by_role("status")).to_contain_text("Showing 1.5")


def test_findings_sort_either_way_and_filter_by_cause(opened):
    page = opened(report(*shop()))
    page.get_by_role("button", name="Gaps").click()
    expect(causes(page)).to_have_text(["sleep", "kafka-wait", "unknown"])
    page.get_by_role("button", name="Longest").click(click_count=2)
    expect(causes(page)).to_have_text(["unknown", "sleep", "kafka-wait"])
    page.get_by_label("Cause", exact=True).select_option("sleep")
    expect(page.locator("#shown")).to_have_text("1 of 3 shown")


def test_the_keyboard_alone_opens_and_zooms(opened):
    page = opened(report(*shop()))
    for key in ["Tab"] * 10 + ["Enter"]:  # past two filters and seven columns
        page.keyboard.press(key)
    waterfall = page.locator(".waterfall:visible")
    expect(waterfall.locator(".row")).to_have_count(3)
    for key in ["Tab"] * 7 + ["ArrowUp", "Enter"]:  # past the link and five buttons, to the gap's row
        page.keyboard.press(key)
    expect(waterfall.get_by_role("status")).to_have_text("Showing 8.95 ms to 10.05 ms")
    for key in ("0", "+"):
        page.keyboard.press(key)
    expect(waterfall.get_by_role("status")).to_have_text("Showing 753 ms to 2.26 s")


def test_the_command_writes_the_incident_with_links(opened, tmp_path):
    path = tmp_path / "incident.html"
    otel_gap_cli("analyze", STOCK, "--format", "html", "-o", path, "--trace-url", TRACE_URL, check=True)
    page = opened(path.read_text())
    expect(page.locator(".row.gap")).to_contain_text("kafka-wait(inferred)4.00 s")
    expect(page.get_by_role("link")).to_have_attribute("href", TRACE_URL.format(trace_id=STOCK_TRACE))


def test_hostile_text_stays_text(opened):
    page = opened(report(*hostile()))
    page.locator("#finding-1 summary").click()
    for place in ("h1", ".thread", ".advice", "#finding-1 pre", "#finding-1 .row .name", "#finding-1 .id"):
        expect(page.locator(place).first).to_contain_text(printable(HOSTILE)[:40])
    assert page.locator("img").count() == 0
    for link in page.locator("a.id").all():
        assert not set("/<>\"' ") & set(link.get_attribute("href").removeprefix("http://127.0.0.1/trace/"))


def test_the_policy_stops_a_script_that_got_in(browser, tmp_path):
    path = tmp_path / "tampered.html"
    path.write_text(report(*shop()).replace("<main>", "<main><script>window.ran = true</script>"))
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        assert page.evaluate("window.ran") is None


def test_the_page_follows_the_colour_scheme_and_fits_a_phone(opened):
    page = opened(report(*shop(), stall(), *cliff()))
    page.locator("#finding-2 summary").click()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for scheme, background in (("light", "rgb(246, 247, 249)"), ("dark", "rgb(18, 22, 28)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", background)


def test_a_thread_dump_shows_its_chain_with_arrows_that_meet_the_boxes(opened):
    page = opened(render_diagnosis(diagnose_files([str(INCIDENTS / "jdk17-bulk-writer-stall.txt")])))
    expect(page.locator(".thread")).to_contain_text(["124 threads", "bulk-scheduler-1", "the queue"])
    arrowhead = page.locator(".chain path:not(.line)").first.bounding_box()
    root = page.locator(".thread.root").bounding_box()
    assert arrowhead["y"] + arrowhead["height"] == pytest.approx(root["y"], abs=1)
