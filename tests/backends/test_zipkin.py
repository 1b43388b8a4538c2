"""A real Zipkin, and the query that it is sent."""

import pytest

from otel_gap.errors import InputError
from tests.backends.support import TIMES, WINDOW, gaps_of, queries
from tests.servers.zipkin import zipkin
from tests.sources import exports as x
from tests.sources.exports import TRACE, spans_of

GAPS = [(name.lower(), cause, duration) for name, cause, duration in x.GAPS]  # as Zipkin stores names


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """The URL of a Zipkin that holds two traces of the services Shop and Stock."""
    steps = [step._replace(service=step.service.title()) for step in x.STEPS]
    with zipkin(tmp_path_factory.mktemp("zipkin")) as (url, send):
        send(x.zipkin(steps) + x.zipkin(steps, trace="ab" * 16))
        yield url


@pytest.mark.slow
def test_a_real_zipkin_gives_the_gaps_of_the_file(real):
    assert gaps_of(real, trace=TRACE) == gaps_of(f"{real}/zipkin/traces/{TRACE}") == GAPS
    assert sorted(gaps_of(f"{real}/zipkin/", **TIMES)) == sorted(GAPS * 2)


@pytest.mark.slow
@pytest.mark.parametrize("service", ["Shop", "Sh*", "shop"])
def test_a_service_is_found_under_the_name_that_it_gave_itself(real, service):
    assert gaps_of(real, service=service, span="POST /café", **TIMES) == GAPS[:1] * 2


@pytest.mark.slow
def test_a_real_zipkin_obeys_the_limit_and_the_times(real):
    spans, (warning,) = spans_of(real, limit=1, **WINDOW)
    assert (len(spans), "limit of 1 traces cut" in warning) == (4, True)
    with pytest.raises(InputError, match="a search found no trace"):
        spans_of(real, until_ns=WINDOW["since_ns"])
    with pytest.raises(InputError, match="no trace cdcd"):
        spans_of(real, trace_ids=["cd" * 16])


def test_a_search_names_the_service_the_times_and_the_limit(backend):
    url, requests = backend(
        {"/api/v2/services": ["shop"], "/api/v2/traces": [x.zipkin()], f"/api/v2/trace/{TRACE}": x.zipkin()}
    )
    spans, _ = spans_of(url, services=["Sh*"], limit=1, **WINDOW)
    assert (len(spans), (spans, [])) == (4, spans_of(url, trace_ids=[TRACE]))
    query = {"serviceName": "shop", "endTs": str(x.EPOCH_MS + 9001), "lookback": "10001", "limit": "1"}
    assert queries(requests, "/api/v2/traces") == [query]
