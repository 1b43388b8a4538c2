"""Puts our span processor into a tracer provider, the SDK's own or a vendor's wrapper around it."""

from typing import Any

from opentelemetry import trace

_WITHOUT_A_QUEUE = ("sentry_sdk.", "otel_gap.agent.trace_file")


def resolve(provider: Any) -> Any:
    """The global provider, if this one only stands for it until it is set."""
    return trace.get_tracer_provider() if isinstance(provider, trace.ProxyTracerProvider) else provider


def is_unset(provider: Any) -> bool:
    return isinstance(provider, trace.ProxyTracerProvider)


def takes_processors(provider: Any) -> bool:
    return hasattr(provider, "add_span_processor")


def unwrap(provider: Any) -> Any:
    """Logfire's provider holds the SDK's, and swaps it for a new one at each `configure()`."""
    return getattr(provider, "provider", provider)


def processor_list(provider: Any) -> Any:
    """The SDK's processor that calls all the others, or None."""
    return getattr(unwrap(provider), "_active_span_processor", None)


def add_processor_first(provider: Any, processor: object) -> None:
    """First, so that at a flush or shutdown our last spans reach exporters that are still running."""
    provider.add_span_processor(processor)
    if processor in (processors := _processors(provider)):
        others = (each for each in processors if each is not processor)
        processor_list(provider)._span_processors = (processor, *others)


def remove_processor(provider: Any, processor: object) -> None:
    """The SDK has no way to do so."""
    if processor in (processors := _processors(provider)):
        processor_list(provider)._span_processors = tuple(
            each for each in processors if each is not processor
        )


def drops_late_spans(provider: Any) -> bool:
    """Whether a gap must be reported before its span has ended, and so on the request's thread.

    Sentry's processor sends a trace when its root ends, and makes a later child a trace of its own. The file
    of `otel-gap run` must be whole whenever the program is killed.
    """
    return any(type(each).__module__.startswith(_WITHOUT_A_QUEUE) for each in _processors(provider))


def _processors(provider: Any) -> tuple[Any, ...]:
    return getattr(processor_list(provider), "_span_processors", ())
