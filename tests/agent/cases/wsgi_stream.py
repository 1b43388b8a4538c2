"""Django or Flask streams a reply: with a pause, or at an even pace for longer than a stall takes."""

import pickle
import sys
import time
from wsgiref.util import setup_testing_defaults

framework, pace = sys.argv[1:]


def chunks():
    yield b"first"
    if pace == "pause":
        time.sleep(0.7)  # <-
    for _ in range(100 if pace == "even" else 1):
        yield b"."
        time.sleep(0.02)


if framework == "django":
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import StreamingHttpResponse
    from django.urls import path
    from opentelemetry import trace

    settings.ROOT_URLCONF, settings.ALLOWED_HOSTS = __name__, ["*"]
    urlpatterns = [path("", lambda _: StreamingHttpResponse(chunks()))]
    app = get_wsgi_application()
    with trace.get_tracer("app").start_as_current_span("cache"):
        pickle.dumps(StreamingHttpResponse([b"as it can be without the agent"]))
else:
    from flask import Flask

    app = Flask(__name__)
    app.add_url_rule("/", view_func=chunks)

environ = {"HTTP_X_REQUEST_START": f"t={time.time() - 0.8:.3f}"} if pace == "queued" else {}
setup_testing_defaults(environ)
print(len(b"".join(app(environ, lambda *_: None))))
