"""What was wrong with the spans, and what the analysis did about it."""

from collections import Counter
from enum import Enum


class Notice(Enum):
    """A kind of fault in the spans, with the text of its warning."""

    CLOCK_SKEW = (
        "clock skew: {} server span(s) did not fit inside their clients and were centred in them, "
        "so the split of that transit into request and reply is an estimate"
    )
    NO_END = "{} span(s) have no end; each counts as an instant at its start"
    NEGATIVE_DURATION = "{} span(s) have a negative duration; each counts as an instant at its start"
    WRONG_UNIT = (
        "{} span(s) begin in 1970, where a present time lands if it is written in too coarse a unit: "
        "their gaps may be a thousand or a million times longer than they look"
    )
    CYCLE = "{} parent cycle(s) were cut at their earliest span"
    TOO_DEEP = "{} gap(s) lie too deep in their traces to count toward an endpoint's hidden time"


def as_warnings(counts: Counter[Notice]) -> list[str]:
    return [notice.value.format(f"{counts[notice]:,}") for notice in Notice if counts[notice]]
