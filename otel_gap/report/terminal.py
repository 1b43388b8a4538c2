"""Makes untrusted text, such as a span's name, safe to print in a terminal."""

import re

# Control codes, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text on one line, with whatever a terminal would obey spelled out as an escape."""
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], text)
