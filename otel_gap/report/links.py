"""Links from trace ids to the user's own backend."""

import re
from urllib.parse import quote

from otel_gap.errors import InputError

_PLACEHOLDER = "{trace_id}"
# The host ends before the placeholder, so that no export can choose where a link leads.
_WEB_ADDRESS = re.compile(r"https?://[^\s/?#\\{}]+[/?#][^\x00-\x1f]*", re.IGNORECASE)


def check_trace_url(template: str) -> None:
    if not (_WEB_ADDRESS.fullmatch(template) and _PLACEHOLDER in template):
        raise InputError(
            f"--trace-url takes an http or https address with {_PLACEHOLDER} after the host, "
            f"as in 'http://localhost:16686/trace/{_PLACEHOLDER}'"
        )


def trace_link(template: str, trace_id: str) -> str:
    return template.replace(_PLACEHOLDER, quote(trace_id, safe="", errors="replace"))
