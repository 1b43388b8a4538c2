import time

import pytest

from otel_gap.durations import format_ms, parse_duration, parse_time
from otel_gap.errors import InputError


@pytest.mark.parametrize(("text", "seconds"), [("100ms", 0.1), (" 1.5 S", 1.5), ("1h30m", 5400), ("0", 0)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "100", "-1s", "fast", "1s later", "1e9s", "99999999d"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(InputError):
        parse_duration(text)


def test_times_are_utc_unless_they_say_otherwise():
    assert parse_time("1970-01-02") == parse_time("1970-01-02T01:00:00+01:00") == 86_400 * 10**9


def test_a_duration_as_a_time_is_that_long_ago():
    before, parsed, after = time.time_ns(), parse_time("2h"), time.time_ns()
    assert before <= parsed + 7200 * 10**9 <= after


@pytest.mark.parametrize(
    ("ms", "text"), [(0.383, "0.38 ms"), (15.52, "15.5 ms"), (999.7, "1.00 s"), (750_000, "12.5 min")]
)
def test_durations_are_shown_to_three_figures(ms, text):
    assert format_ms(ms) == text
