import pytest

from otel_gap import InputError
from otel_gap.report.charts import layout
from tests.analysis.builders import evidence, server, span, trace, waiting_request
from tests.report.samples import analysis_of, hostile, shop, values

PLOTS = ["plot_findings", "plot_trace", "plot_latency", "plot_gc", "plot_kafka_phases", "plot_baseline"]
PLOTS += ["plot_breakdown", "plot_suspects"]


def test_findings_are_ranked_bars():
    assert values(analysis_of(*shop()).plot_findings(), "row", "ms") == {(0, 3000), (1, 2000), (2, 150)}


def test_the_waterfall_has_the_gap():
    assert (2, 10, 3010) in values(analysis_of(*shop()).plot_trace(), "row", "start", "end")


def test_latency_is_that_of_the_first_finding_that_has_both():
    analysis = analysis_of(trace(server("slow", 0, 9000)), waiting_request(500))
    assert values(analysis.plot_latency(), "latency", "ms") == {("reported", 1), ("true", 501)}
    with pytest.raises(InputError, match="no finding 2"):
        analysis.plot_latency(2)


def test_gc_is_ruled_in_or_out_only_on_evidence():
    analysis = analysis_of(
        trace(server("collected", 0, 900, evidence("gc", 0, 900))),
        *(trace(server("paused", 0, 280), at=10_000) for _ in range(3)),
        trace(server("alone", 0, 700), at=20_000),
        trace(server("beside other work", 0, 600), at=30_000),
        trace(span("other work", 0, 1), at=30_300),
    )
    assert values(analysis.plot_gc(), "row", "verdict", "gaps") == {
        (0, "GC, timed", 1),
        (1, "process paused", 3),
        (2, "no evidence", 1),
        (3, "not GC", 1),
    }


def test_the_kafka_wait_is_split_or_the_chart_says_what_it_needs():
    assert {("2.70 s (90%)",), ("300 ms (10%)",)} < values(analysis_of(*shop()).plot_kafka_phases(), "text")
    assert "agent" in analysis_of(waiting_request(500)).plot_kafka_phases().title.subtitle


def test_the_baseline_is_scaled_to_the_traffic():
    analysis = analysis_of(waiting_request(900), waiting_request(900), baseline=[waiting_request(200)])
    assert values(analysis.plot_baseline(), "text") == {("400 ms in the baseline",), ("1.80 s now: worse",)}


@pytest.mark.parametrize("plot", PLOTS)
def test_an_export_without_gaps_still_displays(plot):
    bundle, _ = getattr(analysis_of(trace(span("instant", 0, 0))), plot)()._repr_mimebundle_()
    assert bundle["image/png"].startswith("iVBOR")


@pytest.mark.parametrize("plot", PLOTS)
def test_without_vl_convert_a_chart_is_html_that_no_name_breaks_out_of(plot, monkeypatch):
    monkeypatch.setattr(layout, "find_spec", lambda name: None)
    html = getattr(analysis_of(*hostile(), baseline=shop()), plot)()._repr_mimebundle_()["text/html"]
    assert "vegaEmbed" in html
    assert "<img" not in html
    assert html.count("</script") == html.count("<script")


def test_an_analysis_displays_its_answer_and_keeps_names_text():
    assert "lost 3.00 s, waiting for a Kafka producer" in analysis_of(*shop())._repr_html_()
    html = analysis_of(*hostile())._repr_html_()
    assert "&lt;img" in html
    assert "<img" not in html
