"""The pages of a real `otel-gap serve`, in headless Chromium."""

import re
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import requests
from playwright.sync_api import expect

from otel_gap.report.terminal import printable
from tests.analysis.builders import ns, server, span, trace, waiting_request
from tests.receiver.running import receiver, request_of
from tests.report.looking import causes, clipped, open_all, sort_by
from tests.report.samples import HOSTILE, hostile
from tests.support import eventually

pytestmark = pytest.mark.slow

TOKEN = "s3cret +&=token"
OPTIONS = ("--quiet-after", "100ms", "--trace-url", "http://127.0.0.1/trace/{trace_id}")
SLOW, HEALTHY = "a" * 32, "b" * 32
NOW_MS = (time.time_ns() - ns(0)) // 10**6  # on the builders' clock


def ago(minutes):
    return NOW_MS - minutes * 60_000


def clock(minutes):
    return f"{datetime.fromtimestamp(ns(ago(minutes)) // 10**9, UTC):%Y-%m-%d %H:%M}"


def request(name, ms, minutes, trace_id=None, **columns):
    steps = [span("check", 0, 5, **columns), span("render", ms + 5, ms + 6, **columns)]
    return trace(server(name, 0, ms + 6, *steps, **columns), at=ago(minutes), trace_id=trace_id)


def send(served, *traces):
    before = served.total("serve_spans_total", outcome="analyzed")
    served.post(request_of(*traces)).raise_for_status()
    served.wait_for("serve_spans_total", before + sum(map(len, traces)), outcome="analyzed")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with receiver(tmp_path_factory.mktemp("shop"), *OPTIONS) as served:
        send(
            served,
            request("POST /orders", 3000, 5, SLOW, environment="prod"),
            request("POST /orders", 1000, 6, environment="prod"),
            request("GET /stock", 900, 7, environment="prod-eu"),
            request("GET /admin", 800, 8, service="shop-admin", environment="prod"),
            request("GET /", 5, 9, HEALTHY, environment="prod"),
            request("GET /night", 20_000, 180, environment="prod"),
            *(request(f"GET /{'abcdefghijkl'[n]}", 200 + n, 10, service="wide") for n in range(12)),
        )
        yield served


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """With a token, and with a store where `shop` has only its memory."""
    folder = tmp_path_factory.mktemp("guarded")
    with receiver(folder, *OPTIONS, "--store", str(folder / "history.db"), token=TOKEN) as served:
        served.session.headers["Authorization"] = f"Bearer {TOKEN}"
        yield served


@pytest.fixture
def page(browser):
    """Any dialog, script error, breach of the policy or request to another host fails the test."""
    with browser.new_context() as context:
        page, surprises = context.new_page(), []
        for event in ("pageerror", "dialog"):
            page.on(event, surprises.append)
        page.on("console", lambda said: "Failed to load resource" in said.text or surprises.append(said))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or surprises.append(sent))
        page.clock.install()
        yield page
    assert not surprises


def sites(page):
    return page.locator(".finding:visible .site strong")


def wait_for_update(page, condition):
    eventually(lambda: page.clock.fast_forward(70_000) or condition(), "the page to update itself")


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def test_the_first_screen_answers_for_the_last_hour(shop, page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.goto(shop.url)
    expect(page.locator("h1")).to_contain_text('"POST /orders" of shop [prod] lost 4.00 s')
    expect(page.locator("#lead .advice")).to_be_in_viewport(ratio=1)


def test_a_reader_chooses_a_time_a_service_and_an_environment_and_goes_back(shop, page):
    page.goto(shop.url)
    page.get_by_label("Service").select_option(label="shop")
    expect(sites(page)).to_have_text(["POST /orders", "GET /stock"])
    page.get_by_label("Environment").select_option(label="prod")
    expect(sites(page)).to_have_text(["POST /orders"])
    page.get_by_role("link", name="6h", exact=True).click()
    expect(sites(page)).to_have_text(["GET /night", "POST /orders"])
    page.locator("#timeline a").first.click()
    expect(sites(page)).to_have_text(["GET /night"])
    page.get_by_label("From", exact=True).fill(clock(30))
    page.get_by_label("To", exact=True).fill(clock(1))
    page.get_by_role("button", name="Show").click()
    expect(sites(page)).to_have_text(["POST /orders"])
    for _ in range(4):
        page.go_back()
    expect(sites(page)).to_have_text(["POST /orders", "GET /stock"])
    expect(page.get_by_label("Environment").locator(":checked")).to_have_text("All environments")


@pytest.mark.parametrize(
    ("query", "status", "answer"),
    [
        ("service=sho", 200, "No span matches this choice."),
        ("since=2001-01-01&until=2001-01-02", 200, "No span matches this choice."),
        ("since=yesterday", 400, "&#39;yesterday&#39; is not a time"),
        ("since=1h&until=2h", 400, "must be earlier"),
        ("span=GET+/night&cause=unknown", 200, "GET /night"),  # an alert that is read hours later
        ("finding=0123", 200, "The finding that this link names has no gap"),
    ],
)
def test_an_address_gets_a_true_answer(shop, query, status, answer):
    response = shop.get(f"/?{query}")
    assert response.status_code == status
    assert answer in re.search("<header>.*</header>", response.text, re.S)[0]


def test_a_findings_link_has_fixed_times_and_leads_with_it(shop, page):
    page.goto(shop.url)
    finding = page.locator(".finding", has_text="GET /admin")
    finding.locator("summary").click()
    finding.get_by_role("link", name="Link to this finding").click()
    page.wait_for_url(re.compile(r"since=2\S+Z&until=2\S+Z&finding="))
    expect(page.locator("h1")).to_contain_text("GET /admin")
    expect(finding.locator(".row.own")).to_contain_text("800 ms")


def test_a_gaps_row_opens_its_trace_and_back_restores_the_view(shop, page):
    page.goto(shop.url)
    sort_by(page, "findings", "p99")
    sort_by(page, "findings", "p99")
    page.locator(".finding", has_text="POST /orders").locator("summary").click()
    row = page.locator(".finding[open] .gaps a", has_text="3.00 s")
    row.click()
    expect(page.locator("h1")).to_contain_text("This trace lost 3.00 s")
    expect(page.locator(".row.own")).to_be_focused()
    page.go_back()
    expect(sites(page).last).to_have_text("POST /orders")
    expect(row).to_be_in_viewport()


def test_a_trace_is_looked_up_truthfully(shop, page):
    orphan = [{**row, "trace_id": "d" * 32} for row in request("GET /", 5, 2) if row["name"] == "check"]
    shop.post(request_of(orphan))
    page.goto(shop.url)
    for trace_id, answer in (
        (f" {SLOW.upper()} ", "This trace lost 3.00 s, on something that the traces do not show."),
        (HEALTHY, "This trace has no gap of 100 ms or more."),
        ("c" * 32, "This trace was not kept, or never came."),
        ("d" * 32, "This trace has arrived, and is not analysed yet."),
        (HOSTILE, "This trace was not kept, or never came."),
    ):
        page.get_by_label("Trace id").fill(trace_id)
        page.get_by_role("button", name="Look up").click()
        expect(page.locator("h1")).to_have_text(answer)
    assert page.locator("img").count() == 0


def test_a_trace_with_a_span_that_never_ended_gets_no_all_clear(shop):
    rows = request("GET /", 5, 2, "e" * 32)
    send(shop, [{**row, "end_ns": 0} if row["name"] == "GET /" else row for row in rows])
    assert "No gap was found, but this trace is incomplete." in shop.get(f"/trace?id={'e' * 32}").text


def test_it_updates_by_itself_and_keeps_the_readers_place(shop, page):
    page.goto(f"{shop.url}/?service=wide")
    page.get_by_label("Filter findings").fill("GET")
    finding = page.locator(".finding", has_text="GET /c")
    finding.locator("summary").click()
    row = finding.locator(".row", has_text="check")
    row.click()
    zoom, top = finding.get_by_role("status").inner_text(), row.bounding_box()["y"]

    send(shop, *(request(name, 700, 1, service="wide") for name in ("GET /new", "GET /newer", "PUT /a")))
    wait_for_update(page, lambda: page.locator("#shown").inner_text() == "14 of 15 shown")
    assert (finding.get_by_role("status").inner_text(), "Showing" in zoom) == (zoom, True)
    assert row.bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(row).to_be_focused()

    send(shop, request("GET /c", 2500, 1, service="wide"))  # the open finding rises to the top
    wait_for_update(page, lambda: "2.50 s" in finding.locator(".gaps").inner_text())
    expect(row).to_be_focused()

    page.evaluate(
        "history.replaceState(null, '', `?service=shop-admin${location.hash}`)"
    )  # as if it had aged out
    wait_for_update(page, lambda: "the open finding has left" in page.locator("#updates").inner_text())
    expect(row).to_be_visible()
    page.get_by_role("button", name="Resume").click()
    expect(sites(page)).to_have_text(["GET /admin"])

    page.context.set_offline(True)
    wait_for_update(page, lambda: "Not updated since" in page.locator("#updates").inner_text())


def test_from_the_sign_in_and_no_data_to_hostile_names(guarded, page):
    addresses = []
    page.on("request", lambda sent: addresses.append(sent.url))
    page.goto(f"{guarded.url}/?since=all#findings=-p99")
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    sign_in(page)
    expect(page.locator("#start")).to_contain_text(f"{guarded.url}/v1/traces")
    assert page.url.endswith("/?since=all#findings=-p99")
    assert "s3cret" not in f"{addresses} {page.content()} {page.context.cookies()}"
    assert page.evaluate("document.cookie") == ""
    assert not clipped(page)

    text = HOSTILE + "W" * 300
    rows = [[row | {"trace_id": f"{n + 1:032x}"} for row in each] for n, each in enumerate(hostile(text))]
    send(guarded, *rows, waiting_request(100))
    wait_for_update(page, lambda: causes(page).count())
    open_all(page)
    expect(page.locator(".finding .waterfall .rows")).to_have_count(causes(page).count())
    for place in ("h1", ".thread", "#lead", ".parts", ".row .name", "nav option", "#suspects"):
        expect(page.locator(place, has_text=printable(HOSTILE)[:40]).first).to_be_attached()
    assert not clipped(page)
    page.get_by_label("Service").select_option(
        page.locator("option[value*=namespace]").get_attribute("value")
    )
    page.wait_for_url(re.compile(re.escape(urlencode({"service": text}))))
    page.get_by_role("link", name="Open the trace").click()
    expect(page.locator(".row.own")).to_be_focused()
    assert not clipped(page)
    assert page.locator("img").count() == 0

    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")


def test_the_cookie_reads_but_cannot_send_and_cannot_be_prolonged(guarded):
    def post(**headers):
        return session.post(guarded.url, {"token": TOKEN}, headers=headers, allow_redirects=False)

    with requests.Session() as session:
        session.trust_env = False
        for path in ("/", f"/trace?id={SLOW}", f"/examples?worst={SLOW}", f"/?token={TOKEN}"):
            assert session.get(guarded.url + path).status_code == 401
        assert post(**{"Sec-Fetch-Site": "cross-site"}).status_code == 401
        assert re.search(
            "HttpOnly.*SameSite=lax; Secure", post(**{"X-Forwarded-Proto": "https"}).headers["Set-Cookie"]
        )
        (cookie,) = post().cookies
        assert session.get(f"{guarded.url}/api/findings").status_code == 200
        assert session.post(f"{guarded.url}/v1/traces", json={}).status_code == 401
        session.cookies.clear()
        for forged in (f"9{cookie.value}", "é.é", ""):
            assert session.get(guarded.url, headers={"Cookie": f"{cookie.name}={forged}"}).status_code == 401
