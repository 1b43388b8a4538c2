"""What the hooks on a Kafka client's private parts share: an error in one costs only the phases.

Where they turn out to differ, phases are given up with one warning, and the waits are still timed.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from otel_gap.agent.kafka.recorder import Recorder
from otel_gap.agent.patches import Method, Patches

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound="ClientInternals")


class _Partition(NamedTuple):
    """A topic's partition."""

    topic: str
    partition: int


class ClientInternals:
    """The base of the hooks on one client's private parts."""

    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder = recorder
        self._patches = patches


def tolerant(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[S, P], R | None]:
    @wraps(method)
    def tolerantly(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R | None:
        try:
            return method(self, *args, **kwargs)
        except RecursionError:  # the application is at its limit, which says nothing of the client
            return None
        except Exception:
            self._recorder.give_up_phases()
            return None

    return tolerantly


def after_noting(note: Callable[..., None], method: Method) -> Method:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        note(*args, **kwargs)
        return method(*args, **kwargs)

    return wrapper


def leader_in(metadata: Callable[[], Any], topic: str, partition: int) -> int | None:
    """By a weak reference to the cluster metadata of kafka-python, or of aiokafka, which took it over."""
    cluster = metadata()
    leader: int | None = (
        None if cluster is None else cluster.leader_for_partition(_Partition(topic, partition))
    )
    return None if leader == -1 else leader
