"""Compares the output that a page shows with what a command printed."""

import re

_DURATION = re.compile(r"\d[\d.,]* m?s\b")
_BAR = re.compile("[━─░]")


def _plain(text):
    return " ".join(_BAR.sub("", _DURATION.sub("TIME", text)).split())


def lines_not_printed(shown, printed):
    """Durations and the waterfall's bars may differ. A line of `...` stands for any number of lines."""
    return [line for line in shown.splitlines() if _plain(line).removesuffix("...") not in _plain(printed)]
