"""What `serve` shows a browser: the findings, a trace, and the sign-in."""

from otel_gap.receiver.pages.routing import routes
from otel_gap.receiver.pages.sign_in import signed_in

__all__ = ["routes", "signed_in"]
