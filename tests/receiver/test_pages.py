"""The parts of the served pages that need no browser. tests/report/test_served.py has the rest."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest
from starlette.applications import Starlette

from otel_gap.analysis.selection import Selection
from otel_gap.history.latest import LatestHistory
from otel_gap.history.queries import Unavailable
from otel_gap.receiver import pages
from otel_gap.receiver.pages import sign_in
from otel_gap.receiver.pages.addresses import with_dates


def client_of(history, token=None):
    settings = SimpleNamespace(token=token, trace_url=None, admits=lambda sent: sent == f"Bearer {token}")
    transport = httpx.ASGITransport(Starlette(routes=pages.routes(history, settings)))
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", follow_redirects=True)


def empty_history():
    return LatestHistory(Selection(), 2**20, lambda trace_id: False)


@pytest.mark.parametrize(
    ("since", "until", "dated"),
    [
        ("3:10", "", ["2026-03-02T03:10:00Z", ""]),
        ("23:50", "00:10:30", ["2026-03-01T23:50:00Z", "2026-03-02T00:10:30Z"]),
        ("03:00", "04:00", ["2026-03-02T03:00:00Z", "2026-03-02T04:00:00Z"]),
        ("2h", "25:00", ["2h", "25:00"]),
    ],
)
def test_a_time_of_day_is_the_latest_such_time(since, until, dated):
    now = datetime(2026, 3, 2, 3, 20, tzinfo=UTC)
    assert list(with_dates({"since": since, "until": until}, now).values()) == dated


def test_a_sign_in_ends(monkeypatch):
    client = client_of(empty_history(), "token")
    assert asyncio.run(client.post("/", data={"token": "token"})).status_code == 200
    later = sign_in.time.time() + sign_in.SESSION_SECONDS + 1
    monkeypatch.setattr(sign_in, "time", SimpleNamespace(time=lambda: later))
    assert asyncio.run(client.get("/")).status_code == 401


def test_without_its_store_the_page_says_so_and_shows_the_latest():
    def overview(query):
        raise Unavailable("connection refused")

    response = asyncio.run(client_of(SimpleNamespace(overview=overview, latest=empty_history())).get("/"))
    assert "latest spans alone: connection refused" in response.text
