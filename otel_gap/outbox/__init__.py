"""Send to Kafka without waiting for it, and without losing a message. See docs/outbox.md."""

from otel_gap.errors import require_extra

require_extra("outbox", "cramjam", "kafka", "redis", "sqlalchemy")

from otel_gap.outbox.callback import asgi_app, wsgi_app  # noqa: E402
from otel_gap.outbox.failures import OutboxError  # noqa: E402
from otel_gap.outbox.inbox import Inbox  # noqa: E402
from otel_gap.outbox.outbox import Outbox  # noqa: E402

__all__ = ["Inbox", "Outbox", "OutboxError", "asgi_app", "wsgi_app"]
