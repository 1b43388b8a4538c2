"""A live thread or task together with its frames. None of this outlasts one look."""

from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

from otel_gap.agent.stalls.bytecode import Site, may_have_sites, sites_of
from otel_gap.threads.model import Frame, Stack, Thread

AGENT_THREADS = "otel-gap-"  # how the names of the agent's own begin


@dataclass(slots=True)
class Actor:
    thread: Thread
    frames: list[FrameType]  # as `thread.stack`, innermost first
    offsets: list[int]  # of each frame's instruction, as it was when the stack was read
    subject: object = None  # the `threading.Thread` or the task
    parked_in: FrameType | None = None  # the frame of the library call that waits

    def site(self) -> Site | None:
        """The lock, sleep or other call into C that the innermost frame is at."""
        if not self.frames or not may_have_sites(code := self.frames[0].f_code):
            return None
        return sites_of(code).at(self.offsets[0])


def make_actor(identity: str, name: str, frames: Iterable[FrameType], subject: object) -> Actor:
    frames = list(frames)
    offsets = [frame.f_lasti for frame in frames]
    stack: Stack = tuple(
        Frame(frame.f_code.co_qualname, frame.f_code.co_filename, frame.f_lineno) for frame in frames
    )
    return Actor(Thread(identity, name, stack), frames, offsets, subject)


def outwards(frame: FrameType | None) -> Iterable[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def thread_key(ident: int) -> str:
    return f"thread {ident}"


def task_key(task: object) -> str:
    return f"task {id(task)}"
