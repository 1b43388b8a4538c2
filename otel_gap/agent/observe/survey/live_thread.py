"""A live thread or task together with its frames. None of this outlasts one look."""

from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType

from otel_gap.agent.observe.bytecode import CallSite, may_have_sites, sites_of
from otel_gap.agent.observe.stacks import read_frame
from otel_gap.threads.model import Thread


@dataclass(slots=True)
class LiveThread:
    """A thread or task of this process, with its frames as they are now."""

    thread: Thread
    frames: list[FrameType]  # as `thread.stack`, innermost first
    offsets: list[int]  # of each frame's instruction, as it was when the stack was read
    subject: object = None  # the `threading.Thread` or the task
    parked_in: FrameType | None = None  # the frame of the library call that waits
    is_readable: bool = True  # whether the variables of the application's frames may be read

    def site(self) -> CallSite | None:
        """The lock, sleep or other call into C that the innermost frame is at."""
        if not self.frames or not may_have_sites(code := self.frames[0].f_code):
            return None
        return sites_of(code).at(self.offsets[0])


def read_thread(identity: str, name: str, frames: Iterable[FrameType], subject: object) -> LiveThread:
    frames = list(frames)
    offsets = [frame.f_lasti for frame in frames]
    return LiveThread(Thread(identity, name, tuple(map(read_frame, frames))), frames, offsets, subject)
