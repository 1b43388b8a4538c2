"""What the page holds. `test_browser.py` has how it behaves."""

import re
import subprocess
import sys
from dataclasses import replace
from html import unescape

import pytest

from otel_gap import InputError, conventions
from otel_gap.report import plain_words, series
from otel_gap.report.html import render_diagnosis, render_report
from otel_gap.report.html.chain import lay_out
from otel_gap.report.links import check_trace_url, trace_link
from otel_gap.threads.dumps import diagnose_files
from otel_gap.threads.result import ChainLink
from otel_gap.threads.wording import what_was_checked
from tests.analysis.builders import server, span, trace, waiting_request
from tests.report.samples import CHAIN, STOCK, analysis_of, cliff, shop, stall, words_of
from tests.support import INCIDENTS


def page_of(*traces, **options):
    analysis = analysis_of(*traces, **options)
    return render_report(analysis._result, analysis._traces)


def answer_of(page):
    return unescape(re.search("<h1>(.*)</h1>", page)[1])


def test_the_answer_says_when_it_is_only_inferred():
    lost = '"POST /orders" of shop lost 3.00 s,'
    assert answer_of(page_of(*shop())) == f"{lost} waiting for a Kafka producer."
    assert answer_of(page_of(waiting_request(3000))) == f"{lost} probably waiting for a Kafka producer."


def test_a_healthy_export_says_so():
    assert answer_of(page_of(trace(span("quick", 0, 5)))) == "No gaps of 100 ms or more."


def test_a_stall_comes_before_any_gap():
    assert answer_of(page_of(*shop(), stall())) == 'shop stalled: 124 threads behind "timer".'


def test_the_headline_of_a_dump_counts_every_deadlock(tmp_path):
    def thread(name, holds, wants):
        return (
            f'"{name}" #1 prio=5 tid=0x{holds} nid=0x{holds} waiting for monitor entry\n'
            "   java.lang.Thread.State: BLOCKED (on object monitor)\n\tat shop.Bank.pay(Bank.java:9)\n"
            f"\t- waiting to lock <0x{wants:016}> (a shop.Account)\n"
            f"\t- locked <0x{holds:016}> (a shop.Account)\n\n"
        )

    dump = tmp_path / "dump.txt"
    dump.write_text("".join(thread(f"a{n}", n, n + 1) + thread(f"b{n}", n + 1, n) for n in (1, 3, 5)))
    page = render_diagnosis(diagnose_files([str(dump)]))
    assert answer_of(page) == "There are 3 deadlocks, with 6 threads held up."


def test_a_dump_without_a_stall_says_what_was_checked_and_what_is_in_doubt():
    healthy = diagnose_files([str(INCIDENTS / "jdk17-bulk-writer-healthy.txt")])
    assert what_was_checked(healthy) in words_of(render_diagnosis(healthy))
    wait = ChainLink(
        thread="a", count=8, waits_for=None, held_by=None, at=None, basis="inferred", text="8 wait"
    )
    page = render_diagnosis(replace(healthy, warnings=(), undecided=(wait,)))
    assert answer_of(page) == "No stall seen, but some waits may be the start of one."
    assert "start of a stall 8 wait" in words_of(page)
    assert "mind the warning" in answer_of(render_diagnosis(replace(healthy, warnings=("cut off",))))


def test_a_very_long_name_leaves_room_for_the_cause_and_keeps_its_end():
    answer = answer_of(page_of(waiting_request(3000, name=f"POST /{'x' * 3000}/pay")))
    assert answer.endswith('x/pay" of shop lost 3.00 s, probably waiting for a Kafka producer.')


def test_every_cause_and_phase_has_plain_words():
    assert set(plain_words.CAUSES) == set(conventions.Cause)
    assert set(plain_words.PHASES) == set(conventions.Phase)


def test_findings_hold_their_latencies_phases_stacks_and_traces():
    words = words_of(page_of(*shop()))
    assert "its span reports 1.00 ms truly 3.00 s" in words
    assert "queue: in the producer 300 ms in-flight: waiting for the ack 2.70 s" in words
    assert 'File "/app/stock.py", line 41, in reserve time.sleep(0.2)' in words
    assert re.search(r"Worst trace \w+ [^,]* 605 ms,.*Typical trace \w+ [^,]* 405 ms,", words)


def test_the_distribution_and_the_course_leave_no_gap_out():
    result = analysis_of(*shop())._result
    sleeps = series.gaps_of(result, 1)
    assert series.distribution(sleeps).values.sum() == 5
    assert [course.values.sum() for course in series.courses(result, 2)] == [3000, 2000, 150]


def test_a_cliff_shows_a_falling_rate_beside_a_flat_latency():
    analysis = analysis_of(*cliff())
    rate, latency = series.around_cliff(analysis._result, analysis._result.cliffs[0])
    assert rate.values[:15].mean() == pytest.approx(1200, rel=0.02)
    assert rate.values[25:].max() < 50
    assert set(latency.values[rate.values > 0]) == {8}
    assert "Finished calls a minute" in render_report(analysis._result, analysis._traces)


def test_a_baseline_shows_before_and_after_even_for_what_is_gone():
    earlier = [waiting_request(200), waiting_request(900, name="POST /old")]
    page = page_of(waiting_request(3000), trace(server("POST /old", 0, 5)), baseline=earlier)
    assert answer_of(page).startswith("Worse since the baseline")
    assert re.search("worse .* baseline 200 ms now 3.00 s gone .* baseline 900 ms now none", words_of(page))


def test_a_chain_points_back_to_its_root_and_dashes_what_is_inferred():
    steps = lay_out(CHAIN, "timer").steps
    assert [(step.is_root, step.proven) for step in steps] == [(False, True), (True, False), (False, False)]
    assert [step.target for step in steps] == [1, 2, 1]


def test_all_who_wait_for_a_pool_point_to_it():
    waiting = [{"thread": name, "count": 4, "waits_for": "a connection"} for name in "ab"]
    steps = lay_out([*waiting, {"thread": "the connection pool", "count": 0}], "b").steps
    assert [step.target for step in steps] == [2, 2, None]


def test_a_chain_of_the_wrong_types_is_drawn_as_far_as_it_can_be():
    page = page_of(
        stall([{}, {"thread": 7, "count": "x", "held_by": []}, {"thread": "timer", "count": 10**17}])
    )
    assert page.count('<div class="thread') == 3


def test_the_page_stays_under_5_mb_and_says_what_it_left_out():
    def name(number):
        return "".join(chr(0x1F600 + int(digit)) for digit in str(number)) + "\U0001f600" * 900

    traces = [
        trace(server(name(n), 0, 500, *(span(name(at), at, at + 1) for at in range(20)), service=name(n)))
        for n in range(80)
    ]
    page = page_of(*traces, *(stall(root=name(n), chain=[{"text": name(n)}] * 30) for n in range(20)))
    left_out = int(re.search(r"And (\d+) more findings", page)[1])
    assert len(page.encode()) < 5_000_000
    assert page.count('<details class="finding"') + left_out == 80


@pytest.mark.parametrize(
    "template",
    [
        "javascript:alert(1)//{trace_id}",
        "http://127.0.0.1/trace",
        "http://{trace_id}/",
        "http://127.0.0.1{trace_id}",
    ],
)
def test_a_trace_url_is_a_web_address_with_the_id_after_the_host(template):
    with pytest.raises(InputError, match="--trace-url"):
        check_trace_url(template)


def test_an_id_cannot_leave_its_place_in_a_link():
    template = 'http://127.0.0.1/explore?q={"id":"{trace_id}"}'
    check_trace_url(template)
    assert trace_link(template, 'a/"&#') == 'http://127.0.0.1/explore?q={"id":"a%2F%22%26%23"}'


@pytest.mark.parametrize(
    ("output_format", "unwanted"), [("json", {"jinja2", "altair"}), ("html", {"altair"})]
)
def test_a_format_loads_only_the_libraries_that_it_needs(output_format, unwanted):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "otel_gap",
        "analyze",
        STOCK,
        "--format",
        output_format,
    ]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "pyarrow" in imports
    assert not unwanted & set(imports.split())
