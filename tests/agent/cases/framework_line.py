"""A view that is all library code, called alone or, with an argument, through a middleware."""

import sys
from concurrent.futures import ThreadPoolExecutor

import django
from django.conf import settings
from django.template import Context, Engine
from opentelemetry import trace

if not settings.configured:
    settings.configure()
django.setup()
view = Engine().from_string("{% for x in rows %}{{ x|floatformat:2 }}{{ x|add:1 }}{% endfor %}").render


def middleware(request):
    return view(request)


traced = trace.get_tracer("app").start_as_current_span("GET /admin", kind=trace.SpanKind.SERVER)
with ThreadPoolExecutor(1) as pool:
    list(pool.map(traced(middleware if sys.argv[1:] else view), [Context({"rows": range(12_000)})] * 4))
