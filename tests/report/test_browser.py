"""The page in headless Chromium, with no network."""

import pytest
from playwright.sync_api import expect

from otel_gap.report.html import render_diagnosis, traces
from otel_gap.report.terminal import printable
from otel_gap.threads.dumps import diagnose_files
from tests.analysis.builders import server, span, trace, waiting_request
from tests.report.looking import causes, clipped, open_all, sort_by
from tests.report.samples import HOSTILE, STOCK, STOCK_TRACE, analysis_of, cliff, hostile, shop, stall
from tests.support import INCIDENTS, otel_gap_cli

pytestmark = pytest.mark.slow

TRACE_URL = "http://127.0.0.1/trace/{trace_id}"  # read, and never followed


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a page from a file. Any console message, dialog or further request fails the test."""
    context, path, surprises = browser.new_context(offline=True), tmp_path / "report.html", []
    page = context.new_page()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, surprises.append)
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or surprises.append(request))

    def open_page(html):
        path.write_text(html)
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not surprises


def report(*traces, **options):
    return analysis_of(*traces, **options).report("html", trace_url=TRACE_URL)


def look_up(page, trace_id):
    page.get_by_label("Trace id").fill(trace_id)
    page.get_by_label("Trace id").press("Enter")
    return page.locator("#trace h1")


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
    expect(page.locator("#findings").get_by_text("The broker was slow to ack")).to_be_visible()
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
    sort_by(page, "findings", "Gaps")
    expect(causes(page)).to_have_text(["sleep", "kafka-wait", "unknown"])
    page.get_by_role("button", name="Longest").click(click_count=2)
    expect(causes(page)).to_have_text(["unknown", "sleep", "kafka-wait"])
    page.get_by_label("Cause", exact=True).select_option("sleep")
    expect(page.locator("#shown")).to_have_text("1 of 3 shown")


def test_the_keyboard_alone_opens_and_zooms(opened):
    page = opened(report(*shop()))
    page.get_by_role("button", name="Total").focus()
    for key in ["Tab", "Enter"]:
        page.keyboard.press(key)
    waterfall = page.locator(".waterfall:visible")
    expect(waterfall.locator(".row")).to_have_count(3)
    for key in ["Tab"] * 11 + ["ArrowUp", "Enter"]:  # past five links and five buttons, to the gap's row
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
    expect(page.locator(".backend").first).to_have_attribute("href", TRACE_URL.format(trace_id=STOCK_TRACE))


def test_the_first_screen_of_a_phone_has_the_endpoint_cause_time_and_next_step(opened):
    page = opened(report(*shop()))
    page.set_viewport_size({"width": 390, "height": 844})
    for text in ("POST /orders", "kafka-wait", "3.00 s", "The broker was slow to ack"):
        expect(page.locator("#lead").get_by_text(text).first).to_be_in_viewport(ratio=1)


def test_endpoints_have_a_bar_and_sort_by_p99(opened):
    page = opened(report(*shop(), trace(server("GET /busy", 0, 5000, span("render", 0, 4000)))))
    sort_by(page, "endpoints", "p99")
    names = ["GET /busy", "POST /orders", "GET /stock", "查询订单"]
    expect(page.locator(".endpoint .site strong")).to_have_text(names)
    work, gap = (each.bounding_box()["width"] for each in page.locator(".endpoint .stacked rect").all()[:2])
    assert work / gap == pytest.approx(4, rel=0.05)


def test_a_service_and_an_environment_are_chosen_exactly(opened):
    places = [("shop", "prod"), ("shop", "prod-eu"), ("shop-admin", "prod")]
    page = opened(report(*(trace(server("GET /", 0, 500, service=s, environment=e)) for s, e in places)))
    page.get_by_label("Service").select_option("shop")
    expect(page.locator(".finding:visible")).to_have_count(2)
    page.get_by_label("Environment").select_option("prod")
    expect(page.locator(".site:visible")).to_contain_text(["in shop [prod]"] * 2)
    expect(page.locator(".site:visible")).to_have_count(2)  # the finding and the endpoint
    expect(page.locator("#endpoints-shown")).to_have_text("1 of 3 shown.")


def test_a_link_restores_the_view_and_back_undoes_each_step(opened):
    page = opened(report(*shop()))
    page.get_by_label("Filter findings").press_sequentially("shop")
    sort_by(page, "findings", "Gaps")
    page.locator("#finding-2 summary").click()
    page.wait_for_url("**open=finding-2")
    link = page.url
    page.go_back()
    expect(page.locator(".finding[open]")).to_have_count(0)
    page.go_back()
    expect(causes(page)).to_have_text(["kafka-wait", "sleep"])
    page.go_back()
    expect(causes(page)).to_have_text(["kafka-wait", "sleep", "unknown"])

    page.goto("about:blank")
    page.goto(link)
    expect(causes(page)).to_have_text(["sleep", "kafka-wait"])
    expect(page.get_by_label("Filter findings")).to_have_value("shop")
    expect(page.locator("#finding-2 .advice")).to_be_in_viewport()


def test_a_gaps_row_opens_its_trace_at_that_gap_and_back_returns_to_the_row(opened):
    steps = [span("first", 0, 5), span("long", 900, 9000), span("last", 9200, 9201)]
    page = opened(report(trace(server("GET /", 0, 9201, *steps))))
    page.locator("#finding-2 summary").click()
    row = page.locator("#finding-2 .gaps a").first
    row.click()
    expect(page.locator("#trace h1")).to_contain_text("This trace has 2 gaps")
    expect(page.locator("#trace .row.own")).to_contain_text("200 ms")
    expect(page.locator("#trace .row.own")).to_be_focused()
    expect(page.locator("#trace").get_by_role("status")).to_contain_text("Showing 8.6")
    page.go_back()
    expect(row).to_be_in_viewport()


def test_any_trace_is_looked_up_truthfully(opened):
    slow = [trace(server("GET /", 0, 200 + n), trace_id=f"{0xABC00 + n:032x}") for n in range(20)]
    page = opened(report(*slow, trace(server("GET /", 0, 5), trace_id="b" * 32)))
    page.get_by_label("Filter findings").fill(f"{0xABC01:032x}")  # no example of its finding
    expect(page.locator("#shown")).to_have_text("1 of 1 shown")
    expect(look_up(page, " ABC01 ")).to_have_text("This trace has a gap of 201 ms.")
    expect(look_up(page, "b" * 32)).to_have_text("This trace has no gap of 100 ms or more.")
    expect(look_up(page, "c" * 32)).to_have_text("This trace is not in the export.")


def test_a_file_that_cannot_list_every_gap_denies_none(opened, monkeypatch):
    monkeypatch.setattr(traces, "_INDEX_BYTES", 300)
    page = opened(report(*(trace(server("GET /", 0, 200 + n), trace_id=f"a{n:031}") for n in range(20))))
    expect(look_up(page, f"a{1:031}")).to_have_text("This file cannot say whether that trace has gaps.")


def test_against_a_baseline_it_counts_the_changes_and_shows_each_kind(opened):
    before = {"POST /worse": 200, "POST /better": 3000, "POST /gone": 900}
    now = {"POST /worse": 2000, "POST /better": 300, "POST /new": 400, "POST /newer": 500}
    now, before = ([waiting_request(ms, name=name) for name, ms in each.items()] for each in (now, before))
    page = opened(report(*now, baseline=before))
    expect(page.locator("#counts .tag")).to_have_text(["2 new", "1 worse", "0 same", "1 better", "1 gone"])
    page.get_by_role("link", name="1 gone").click()
    expect(page.locator(".finding:visible .site strong")).to_have_text(["POST /gone"])


def test_hostile_text_stays_text(opened):
    page = opened(report(*hostile(), baseline=hostile()[1:2]))
    open_all(page)
    places = ("h1", ".thread", ".advice", "#lead", ".parts", "pre", ".row .name", ".id", "option", ".change")
    for place in places:
        expect(page.locator(place, has_text=printable(HOSTILE)[:40]).first).to_be_attached()
    for link in page.locator("a.backend").all():
        assert not set("/<>\"' ") & set(link.get_attribute("href").removeprefix("http://127.0.0.1/trace/"))
    page.get_by_label("Service").select_option(index=1)
    expect(causes(page)).not_to_have_count(0)
    page.get_by_role("link", name="Open the trace").click()
    expect(page.locator("#trace .row.own")).to_contain_text("sleep")
    page.evaluate(
        "text => location.hash = new URLSearchParams({cause: text, findings: text, open: text})", HOSTILE
    )
    expect(page.get_by_label("Cause", exact=True)).to_have_value(HOSTILE)
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("width", [390, 1000])
def test_very_long_names_clip_nothing(opened, width):
    page = opened(report(*hostile("W" * 700), *shop(), *cliff("W" * 700), baseline=shop()[1:]))
    open_all(page)
    assert not clipped(page, width)
    look_up(page, "W" * 200)
    assert not clipped(page, width)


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
    down, back = (page.locator(f".chain .{way}").first.bounding_box() for way in ("down", "back"))
    root = page.locator(".thread.root").bounding_box()
    assert down["y"] + down["height"] == pytest.approx(root["y"], abs=1)
    assert root["y"] < back["y"] < root["y"] + root["height"]
    assert not clipped(page)
