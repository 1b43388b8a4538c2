"""Follows the streamed replies of Django and Flask, which are read after the request's span has ended."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import context, trace

from otel_gap.agent.guard import guarded, tolerating
from otel_gap.agent.observe.tracker import Tracker
from otel_gap.agent.patches import Method, Patches, when_imported
from otel_gap.conventions import STREAM_SCOPE


class StreamHooks:
    """The wrappers on streamed replies.

    Each chunk counts as progress, so a pause before one is a gap, and a healthy stream is no stall.
    """

    def __init__(self, tracker: Tracker, provider: trace.TracerProvider) -> None:
        self._tracker = tracker
        self._tracer = provider.get_tracer(STREAM_SCOPE)
        self._patches = Patches()
        # Not on Django's responses themselves, which could then be neither pickled nor copied.
        self._requests: WeakKeyDictionary[Any, trace.Span] = WeakKeyDictionary()
        self._undos = [
            when_imported("django.http.response", "StreamingHttpResponse", self._hook_django),
            when_imported("werkzeug.wrappers.response", "Response", self._hook_werkzeug),
        ]

    def remove(self) -> None:
        for undo in self._undos:
            undo()

    def _hook_django(self, responses: ModuleType) -> Callable[[], None]:
        def around_init(initialize: Method) -> Method:
            def wrapper(response: Any, /, *args: Any, **kwargs: Any) -> None:
                initialize(response, *args, **kwargs)
                with tolerating(TypeError):  # a subclass need not be hashable
                    self._requests[response] = trace.get_current_span()

            return wrapper

        def around_iter(follow: Method, iterate: Method) -> Method:
            def wrapper(response: Any, /) -> Any:
                request, chunks = None, iterate(response)
                with tolerating(TypeError):
                    request = self._requests.get(response)
                is_traced = request is not None and request.get_span_context().trace_flags.sampled
                return (
                    follow(request, chunks)
                    if is_traced and not hasattr(response, "file_to_stream")
                    else chunks
                )

            return wrapper

        streaming = responses.StreamingHttpResponse
        self._patches.wrap(streaming, "__init__", around_init)
        self._patches.wrap(streaming, "__iter__", partial(around_iter, self._follow))
        if hasattr(streaming, "__aiter__"):  # from 4.2
            self._patches.wrap(streaming, "__aiter__", partial(around_iter, self._follow_async))
        return self._patches.undo

    def _hook_werkzeug(self, responses: ModuleType) -> Callable[[], None]:
        def around(iterate: Method) -> Method:
            def wrapper(response: Any, /) -> Any:
                if type(response.response) is list or not response.is_streamed:
                    return iterate(response)
                request = trace.get_current_span()
                return (
                    self._follow(request, iterate(response)) if request.is_recording() else iterate(response)
                )

            return wrapper

        self._patches.wrap(responses.Response, "iter_encoded", around)
        return self._patches.undo

    def _follow(self, request: Any, chunks: Iterator[Any]) -> Iterator[Any]:
        stream = _Stream(self._tracer, self._tracker, request)
        try:
            while True:
                with stream:
                    chunk = next(chunks, stream)
                if chunk is stream:
                    return
                yield chunk
        finally:
            stream.close()

    async def _follow_async(self, request: Any, chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
        stream = _Stream(self._tracer, self._tracker, request)
        try:
            while True:
                with stream:
                    chunk = await anext(chunks, stream)
                if chunk is stream:
                    return
                yield chunk
        finally:
            stream.close()
            if close := getattr(chunks, "aclose", None):
                await close()


class _Stream:
    """A block in which one chunk is made: in the request's span or, if that has ended, in one of its own."""

    def __init__(self, tracer: trace.Tracer, tracker: Tracker, request: Any) -> None:
        self._tracker = tracker
        self._own = None if request.is_recording() else _start_stream_span(tracer, request)
        self._span = self._own or request
        self._outside = context.get_current()
        self._inside = trace.set_span_in_context(self._span)
        self._base = context.Context()
        self._resumed = self._base  # or what the generator has attached, such as a span around its `yield`
        self._token: Any = None

    def __enter__(self) -> None:
        if self._own:
            self._tracker.note_progress(self._own, may_end_a_gap=False)  # the client took that long to read
            dict.update(self._base, self._inside)
            self._token = context.attach(self._resumed)

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not GeneratorExit:  # which comes from whatever thread or task lets go of the stream
            self._tracker.note_progress(self._span)
            if (current := trace.get_current_span()) is not self._span:
                self._tracker.note_progress(current)
            if self._own:
                self._resumed = context.get_current()
                context.detach(self._token)
        # If the server closes the generator now, the end of its span makes `_base` current again, for good.
        # With the stream's span in there, the thread's later requests would all join this trace.
        dict.clear(self._base)
        dict.update(self._base, self._outside)

    @guarded
    def close(self) -> None:
        if self._own:
            self._own.end()


@guarded
def _start_stream_span(tracer: trace.Tracer, request: Any) -> trace.Span:
    return tracer.start_span(
        f"{getattr(request, 'name', 'reply')} stream", trace.set_span_in_context(request)
    )
