"""Tempo, as its documents describe it. No real one is run."""

import pytest

from otel_gap.errors import InputError
from tests.backends.support import WINDOW, Reply, in_turn, queries, trace_ids
from tests.sources import exports as x
from tests.sources.exports import TRACE, spans_of

HOUR = 3600
END = x.EPOCH_MS // 1000
SERVICES_V1 = {"/api/search/tag/service.name/values": {"tagValues": ["shop"]}}
SERVICES_V2 = {
    "/api/v2/search/tag/resource.service.name/values": {"tagValues": [{"type": "string", "value": "shop"}]}
}


def by_v2(trace_id, **more):
    return {"trace": x.otlp(spell=x.as_base64, trace=trace_id), **more}


def tempo(ages, max_hours=168, max_limit=262_144):
    """The routes of a Tempo that holds a trace of each age in seconds, and those traces' ids."""
    starts = {f"{number + 1:032x}": END - age for number, age in enumerate(ages)}

    def search(query):
        start, end, limit = int(query.get("start", 0)), int(query.get("end", END)), int(query["limit"])
        if limit > max_limit:
            return Reply(400, f"limit {limit} exceeds max limit {max_limit}")
        if start and end - start > max_hours * HOUR:
            return Reply(400, f"range specified by start and end exceeds {max_hours}h0m0s. received ...")
        hits = [{"traceID": each} for each, moment in starts.items() if start <= moment <= end]
        return {"traces": hits[:limit]}

    traces = {f"/api/v2/traces/{each}": by_v2(each) for each in starts}
    return {**SERVICES_V2, "/api/search": search, **traces}, list(starts)


def last(hours):
    return {"since_ns": (END - hours * HOUR) * 10**9, "until_ns": END * 10**9}


def test_an_older_tempo_is_searched_and_each_hit_is_fetched_by_v1(backend):
    reply = {"traces": [{"traceID": TRACE}], "metrics": {"completedJobs": 1, "totalJobs": 3}}
    url, requests = backend({**SERVICES_V1, "/api/search": reply, f"/api/traces/{TRACE}": x.tempo()})
    spans, (warning,) = spans_of(url, services=["shop"], headers={"X-Scope-OrgID": "team"}, **WINDOW)
    (query,) = queries(requests, "/api/search")
    assert (len(spans), {request.headers["X-Scope-OrgID"] for request in requests}) == (4, {"team"})
    assert (query["q"], query["start"]) == ('{resource.service.name="shop"}', "1749999999")
    assert "stopped its search early" in warning


def test_v2_tells_of_a_cut_trace_and_of_an_unknown_one(backend):
    url, requests = backend(
        {
            f"/api/v2/traces/{TRACE}": by_v2(TRACE, status="PARTIAL", message="Trace exceeds maximum size"),
            f"/api/v2/traces/{'cd' * 16}": {"trace": {}, "metrics": {}},
        }
    )
    spans, warnings = spans_of(url, input_format="tempo", trace_ids=[TRACE, "cd" * 16])
    assert (len(spans), len(requests)) == (4, 2)
    assert ("size limit cut a trace" in warnings[0], "no trace cdcd" in warnings[1]) == (True, True)


def test_a_glob_is_matched_against_the_services_of_the_wanted_times(backend):
    routes, ids = tempo([5])
    url, requests = backend(routes)
    assert trace_ids(spans_of(url, services=["s*"], **last(48))[0]) == set(ids)
    assert queries(requests, *SERVICES_V2)[-1]["start"] == str(END - 48 * HOUR)


@pytest.mark.parametrize(("max_hours", "searches"), [(168, 3), (24, 1 + 17)])
def test_times_longer_than_one_search_may_be_are_searched_in_parts(backend, max_hours, searches):
    routes, ids = tempo([0, 24 * HOUR - 1, 168 * HOUR - 1, 200 * HOUR, 400 * HOUR], max_hours=max_hours)
    url, requests = backend(routes)
    spans, warnings = spans_of(url, **last(400))
    assert (trace_ids(spans), len(spans), warnings) == (set(ids), 20, [])
    assert len(queries(requests, "/api/search")) == searches


def test_more_traces_than_one_search_may_give_are_searched_in_parts(backend):
    routes, ids = tempo(range(0, 300, 10), max_limit=4)
    url, _ = backend(routes)
    spans, warnings = spans_of(url, **last(1))
    assert (trace_ids(spans), len(spans), warnings) == (set(ids), 120, [])
    spans, (warning,) = spans_of(url, limit=10, **last(1))
    assert (len(trace_ids(spans)), "limit of 10 traces cut" in warning) == (10, True)


@pytest.mark.parametrize(("times", "advice"), [(last(1), "max_result_limit"), ({}, "give --since")])
def test_a_search_that_cannot_be_split_further_is_said_to_be_cut(backend, times, advice):
    url, _ = backend(tempo([7] * 9, max_limit=4)[0])
    spans, (warning,) = spans_of(url, **times)
    assert (len(trace_ids(spans)), advice in warning) == (4, True)


def test_a_search_that_is_too_large_is_halved(backend):
    routes, ids = tempo([10, 3000])
    search = routes["/api/search"]
    routes["/api/search"] = lambda q: Reply(422) if int(q["end"]) - int(q["start"]) > 1000 else search(q)
    assert trace_ids(spans_of(backend(routes)[0], **last(1))[0]) == set(ids)


def test_the_number_of_searches_is_bounded(backend, monkeypatch):
    monkeypatch.setattr("otel_gap.sources.backends.tempo._MAX_SEARCHES", 5)
    url, requests = backend(tempo([10])[0])
    (warning,) = spans_of(url, since_ns=0, until_ns=END * 10**9)[1]
    assert ("did not cover the oldest times" in warning, len(queries(requests, "/api/search"))) == (True, 5)


def test_a_few_failed_traces_are_a_warning(backend):
    routes, ids = tempo(range(12))
    first, second, third, fourth = (f"/api/v2/traces/{each}" for each in ids[:4])
    routes |= {
        first: Reply(422, "trace exceeds max size"),
        second: Reply(503),
        third: Reply(200, "<html>Bad gateway</html>"),
        fourth: in_turn(Reply(429), routes[fourth]),
    }
    spans, (warning,) = spans_of(backend(routes)[0])
    assert trace_ids(spans) == set(ids[3:])
    assert "3 of 12 traces could not be fetched" in warning
    assert "trace exceeds max size" in warning


@pytest.mark.parametrize(("status", "message"), [(500, "23 of the first 24"), (401, "give credentials")])
def test_a_backend_that_fails_for_most_traces_ends_the_run_early(backend, status, message):
    routes, ids = tempo(range(200))
    routes |= {f"/api/v2/traces/{each}": Reply(status) for each in ids[1:]}
    url, requests = backend(routes)
    with pytest.raises(InputError, match=message):
        spans_of(url)
    assert len(requests) < 40


@pytest.mark.parametrize(
    "reply", [{"traces": [{"traceID": 5}]}, {"data": [{}]}, {"traces": [{}], "metrics": {"totalJobs": "3"}}]
)
def test_a_strange_reply_to_a_search_is_an_input_error(reply, backend):
    url, _ = backend({"/api/search": reply})
    with pytest.raises(InputError, match=url):
        spans_of(url, input_format="tempo")
