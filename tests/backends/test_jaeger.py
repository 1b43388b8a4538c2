"""Jaeger: real servers of versions 2 and 1, and canned replies for the releases that lack one API."""

import time
from datetime import datetime
from urllib.parse import urlencode

import pytest

from otel_gap.errors import InputError
from tests.backends.support import TIMES, WINDOW, Reply, gaps_of, queries, trace_ids
from tests.servers.jaeger import jaeger_1, jaeger_2
from tests.sources import exports as x
from tests.sources.exports import TRACE, dumps, spans_of
from tests.support import eventually

OTHER = "ab" * 16
V1 = {"/api/services": {"data": ["shop"]}, "/api/traces": x.jaeger(), f"/api/traces/{TRACE}": x.jaeger()}
V3 = {
    "/api/v3/services": {"services": ["shop"]},
    "/api/v3/traces": {"result": x.otlp()},
    f"/api/v3/traces/{TRACE}": {"result": x.otlp()},
}


def count(url, **options):
    try:
        return len(spans_of(url, **options)[0])
    except InputError:
        return 0


def as_zipkin(trace=TRACE):
    """Jaeger 1.31 keeps the kind of a producer's span only as a tag."""
    steps = [step._replace(tags=step.tags | {"span.kind": x.KINDS[step.kind].lower()}) for step in x.STEPS]
    return x.zipkin(steps, trace)


@pytest.fixture(scope="module", params=["2", "1.31"])
def real(request, tmp_path_factory):
    """The URL of a Jaeger that holds two traces."""
    start, encode = (jaeger_2, x.otlp) if request.param == "2" else (jaeger_1, as_zipkin)
    with start(tmp_path_factory.mktemp("jaeger")) as (url, send):
        send(encode())
        send(encode(trace=OTHER))
        eventually(lambda: count(url, services=["shop"], **WINDOW) == 8, "Jaeger to store both traces")
        yield url


@pytest.mark.slow
def test_a_real_jaeger_gives_the_gaps_of_the_file(real):
    assert gaps_of(real, trace=TRACE) == gaps_of(f"{real}/trace/{TRACE}") == x.GAPS
    assert gaps_of(f"{real}/api/traces/{TRACE}") == x.GAPS
    assert sorted(gaps_of(real, **TIMES)) == sorted(x.GAPS * 2)


@pytest.mark.slow
def test_a_real_jaeger_is_asked_through_v3_alone(real, backend):
    def passed_on(path):
        return lambda query: Reply(307, "", {"Location": f"{real}{path}?{urlencode(query)}"})

    url, _ = backend({path: passed_on(path) for path in V3})
    spans, warnings = spans_of(url, services=["sh*"], **WINDOW)
    assert (trace_ids(spans), len(spans), warnings) == ({TRACE, OTHER}, 8, [])
    assert count(url, trace_ids=[TRACE]) == 4


@pytest.mark.slow
def test_a_real_jaeger_obeys_the_limit_and_the_times(real):
    spans, (warning,) = spans_of(real, services=["shop"], limit=1, **WINDOW)
    assert (len(spans), "limit of 1 traces cut the result" in warning) == (4, True)
    with pytest.raises(InputError, match="a search found no trace"):
        spans_of(real, until_ns=WINDOW["since_ns"])
    with pytest.raises(InputError, match="no trace cdcd"):
        spans_of(real, trace_ids=["cd" * 16])


@pytest.mark.slow
def test_a_child_that_only_follows_its_parent_is_the_same_through_both_apis(tmp_path):
    link = {
        "traceId": TRACE,
        "spanId": x.STEPS[0].id,
        "attributes": x.pairs({"opentracing.ref_type": "follows_from"}),
    }
    with jaeger_2(tmp_path) as (url, send):
        send(x.otlp(x.STEPS[:1]))
        send(x.otlp(x.STEPS[2:3], links=[link]))
        eventually(lambda: count(url, trace_ids=[TRACE]) == 2, "Jaeger to store the trace")
        for api in ("api", "api/v3"):
            spans, _ = spans_of(f"{url}/{api}/traces/{TRACE}")
            assert {span["name"]: span["follows_from"] for span in spans} == {
                "POST /café": False,
                "GET": True,
            }, api


@pytest.mark.parametrize(
    "routes",
    [
        V3,
        V1,
        V1 | {"/api/v3/services": Reply(200, "<html>the UI</html>")},
        V1 | V3 | {"/api/v3/traces": Reply(400)},
    ],
    ids=["v3 alone", "v1 alone", "the UI answers for v3", "v3 refuses the query"],
)
def test_whichever_api_it_has_is_used(backend, routes):
    url, _ = backend(routes)
    assert gaps_of(url) == gaps_of(url, trace=TRACE) == gaps_of(url, input_format="jaeger") == x.GAPS


def test_v3_is_given_the_times_and_depth_that_it_requires(backend):
    url, requests = backend(V3)
    spans_of(url, **WINDOW)
    spans_of(url)
    timed, untimed = queries(requests, "/api/v3/traces")
    assert timed["query.startTimeMin"] == timed["query.start_time_min"] == "2025-06-15T15:06:39.000000Z"
    assert timed["query.searchDepth"] == timed["query.search_depth"] == timed["query.num_traces"] == "1000"
    since, until = (datetime.fromisoformat(untimed[f"query.startTime{end}"]) for end in ("Min", "Max"))
    assert ((until - since).days, until.timestamp()) == (2, pytest.approx(time.time(), abs=300))


def test_an_error_within_a_streamed_reply_is_a_warning(backend):
    stream = b"\n".join([dumps({"result": x.otlp()}), dumps({"error": {"message": "storage failed"}})])
    spans, warnings = spans_of(backend(V3 | {"/api/v3/traces": Reply(200, stream.decode())})[0])
    assert (len(spans), "reported an error" in warnings[0]) == (4, True)


def test_a_search_url_is_sent_as_it_stands(backend):
    url, requests = backend(V3)
    (warning,) = spans_of(f"{url}/api/v3/traces?query.serviceName=shop&query.searchDepth=1")[1]
    assert "limit of 1 traces" in warning
    assert [request.query for request in requests] == [
        {"query.serviceName": "shop", "query.searchDepth": "1"}
    ]


def test_one_services_failed_search_is_a_warning_and_every_ones_is_an_error(backend):
    def search(query):
        return {"shop": V3["/api/v3/traces"], "idle": Reply(404)}.get(query["query.serviceName"], Reply(500))

    services = {"services": ["cart", "idle", "shop"]}
    url, _ = backend({"/api/v3/services": services, "/api/v3/traces": search})
    spans, (warning,) = spans_of(url)
    assert (len(spans), "the search failed for cart, so traces are missing" in warning) == (4, True)
    assert spans_of(url, services=["idle", "shop"])[1] == []
    with pytest.raises(InputError, match="answered 500"):
        spans_of(url, services=["cart"])
