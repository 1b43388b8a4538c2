"""What the sampler saw of a quiet span, as plain data. Times are nanoseconds."""

from dataclasses import dataclass

from otel_gap.agent.observe.kernel import ThreadState
from otel_gap.conventions import Cause
from otel_gap.waits.model import Stack


@dataclass(slots=True, kw_only=True)
class CpuUse:
    """The CPU time of one thread and of its process, from `start` to `end`."""

    start: int
    end: int
    thread: int = 0  # its id
    own: int | None  # None where threads' clocks cannot be read
    others: int = 0
    wakes: int | None = None  # about how often the thread woke
    run_delay: int | None = None  # that it waited for a core
    was_throttled: bool = False  # by the container's CPU quota
    was_held: bool = False  # the watchdog could not run
    was_locked_out: bool = False  # and that was for want of the interpreter
    switch_interval: int = 5_000_000

    @property
    def length(self) -> int:
        return self.end - self.start


@dataclass(slots=True, kw_only=True)
class BlindSample:
    """A sample of a span whose work could not be found, up to `end`."""

    end: int


@dataclass(slots=True, kw_only=True)
class ThreadSample:
    """A sample of a span whose work is on a thread. All but `cpu` is as it was at the end of the stretch."""

    cpu: CpuUse
    stack: Stack = ()
    c_call: str | None = None  # that the innermost frame is making
    state: ThreadState | None = None
    is_queued: bool = False  # all the futures that it waits for have yet to get a worker
    runs_other_tasks: bool = False


@dataclass(slots=True, kw_only=True)
class TaskSample:
    """A sample of a span whose work is a suspended asyncio task or greenlet."""

    end: int
    stack: Stack
    cause: Cause  # of what it awaits
    ready_for: float | None = None  # seconds since it could have gone on; infinite if not known
    waited_for: float | None = None  # seconds since this wait began, if a timer tells
    is_scheduled: bool = False  # it awaits nothing but its turn
    is_same_wait: bool | None = None  # as in the sample before; None if that saw none
    lateness: int = 0  # the watchdog's
    loop_thread: int = 0
    # The rest is read only where it can matter.
    loop_stack: Stack = ()  # if the task is ready
    loop_cpu: int | None = None  # since the sample before, if it is scheduled
    loop_queue: int | None = None  # the callbacks that are ready, if the loop shows them
    held: CpuUse | None = None  # of the loop's thread, if the watchdog could not run


Sample = BlindSample | ThreadSample | TaskSample


@dataclass(slots=True, kw_only=True)
class GapEnd:
    """What the thread that ended a gap noted."""

    end: int
    thread: int = 0  # where the span began
    is_here: bool = True  # it ended on that thread, and in that task
    is_task: bool = False
    cpu: int | None = None  # of that thread, since its last sample
    held: CpuUse | None = None  # if the watchdog has not had its turn
    is_loops_cpu: bool = False  # `held` is of a loop's thread, and so may be any task's
    stack: Stack = ()  # with `held`
