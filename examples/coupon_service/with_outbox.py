"""The cured form. It reads the same variables as `otel-gap outbox relay`, which runs beside it.

gunicorn --threads 32 with_outbox:app
"""

import os

from coupons import create_app
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from otel_gap.outbox import Outbox, wsgi_app

outbox = Outbox(
    kafka=os.environ["OTEL_GAP_OUTBOX_KAFKA"],
    redis=os.environ.get("OTEL_GAP_OUTBOX_REDIS"),
    sql=os.environ.get("OTEL_GAP_OUTBOX_SQL", "sqlite:///otel-gap-outbox.db"),
    due_after=float(os.environ.get("COUPON_DUE_SECONDS", 180)),
)
app = create_app(outbox.send)
callback = wsgi_app(outbox, secret=os.environ["COUPON_SECRET"])
app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {"/outbox": callback})
