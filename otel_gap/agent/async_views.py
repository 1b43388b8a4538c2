"""Follows a span from its thread into the task of asgiref's `async_to_sync`.

Django's stock middleware is synchronous, so that is how every async view runs, under ASGI too.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_gap.agent.observe.tracker import TrackedSpan, Tracker
from otel_gap.agent.patches import Method, Patches, when_imported


def follow_async_views(tracker: Tracker) -> Callable[[], None]:
    """Returns the undo."""

    def around(run: Method) -> Method:
        async def in_the_task(tracked: TrackedSpan, /, *args: Any, **kwargs: Any) -> Any:
            tracker.note_bridged(tracked)
            return await run(*args, **kwargs)

        def on_the_thread(*args: Any, **kwargs: Any) -> Any:
            tracked = tracker.current()
            return run(*args, **kwargs) if tracked is None else in_the_task(tracked, *args, **kwargs)

        return on_the_thread

    def install(sync: ModuleType) -> Callable[[], None]:
        patches = Patches()
        patches.wrap(sync.AsyncToSync, "main_wrap", around)
        return patches.undo

    return when_imported("asgiref.sync", "AsyncToSync", install)
