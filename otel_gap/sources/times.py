"""Times as text, to the nanosecond."""

import re
from datetime import UTC, datetime, timedelta

_ISO = re.compile(
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:[.,](\d+))? ?(?:UTC|(Z|[+-]\d\d(?::?\d\d)?)(?: \w+)?)?", re.I
)


def parse_timestamp(text: str) -> int:
    """Nanoseconds since 1970. A time with no zone is in UTC."""
    if not (match := _ISO.fullmatch(text.strip())):
        raise ValueError(f"{text[:40]!r} is not a time such as 2025-01-31T09:30:00.123456Z")
    moment = datetime.fromisoformat((match[1] + (match[3] or "Z")).upper())
    seconds = (moment - datetime.fromtimestamp(0, UTC)) // timedelta(seconds=1)
    return seconds * 10**9 + int((match[2] or "").ljust(9, "0")[:9])
