"""One look at the whole process: its threads, the tasks of some loops, and what each waits for."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace
from types import FrameType

from otel_gap.agent import THREAD_PREFIX
from otel_gap.agent.observe import kernel
from otel_gap.agent.observe.idle_threads import known_thread
from otel_gap.agent.observe.objects import attribute
from otel_gap.agent.observe.open_spans import TaskHandle, thread_key
from otel_gap.agent.observe.stacks import main_package, outwards, thread_frames
from otel_gap.agent.observe.survey.connections import mark_connection_holders
from otel_gap.agent.observe.survey.live_thread import LiveThread, read_thread
from otel_gap.agent.observe.survey.locks import TAKING, is_entering_context, is_in_a_block, link_locks
from otel_gap.agent.observe.survey.task_waits import link_task, read_task
from otel_gap.agent.observe.survey.thread_pools import ThreadPools
from otel_gap.conventions import Cause
from otel_gap.threads.model import Snapshot
from otel_gap.waits.model import NOT_FOR_WORK, On, Wait
from otel_gap.waits.python import in_kafka_callback, in_loop_callback, library_wait, thread_wait, worker_depth


def take_snapshot(
    running: Collection[int] = (),
    turning: Collection[TaskHandle] = (),
    blocked: Mapping[TaskHandle, int] | None = None,
    *,
    only_idle: Collection[int] | None = None,
) -> Snapshot:
    """`running` are thread ids. All tasks are read of the loops that the tasks in `turning` are on.

    `blocked` gives the thread id of each task whose loop has stopped turning. With `only_idle`, the
    application's variables are read only in those of these threads whose frames show a held lock.
    """
    loops = (task.loop() for task in {task.loop_id: task for task in turning}.values())
    tasks = [task for loop in loops if loop is not None for task in asyncio.all_tasks(loop)]
    with thread_frames() as frames:
        threads = _read_threads(frames)
        readable = None if only_idle is None else _in_lock_conflict(threads, only_idle)
        for ident, live in threads.items():
            live.thread.running = ident in running and not live.thread.wait
            live.is_readable = readable is None or ident in readable
        waiting = [read_task(task) for task in tasks]
        everyone = [*threads.values(), *waiting]
        snapshot = Snapshot({live.thread.id: live.thread for live in everyone}, package=main_package())
        pools = ThreadPools(list(threads.values()), snapshot)
        for live in threads.values():
            pools.link(live)
        for live in waiting:
            link_task(live, pools)
        link_locks(everyone)
        mark_connection_holders(everyone)
        for live in threads.values():
            _ask_the_kernel(live)
        for handle, ident in (blocked or {}).items():
            if not handle.is_running and (task := handle.task()) is not None:
                stopped = snapshot.threads[handle.key] = read_task(task).thread
                stopped.wait = Wait(On.LOOP, "the event loop", thread_key(ident))
        _unlink_the_moving(threads, waiting)
        # One by one, since freeing thousands of stacks in one step would hold the interpreter.
        for live in everyone:
            live.frames.clear()
    return snapshot


def may_be_stuck(idents: Collection[int]) -> set[int]:
    """Those of these idle threads whose frames alone suggest more than idleness. Reads no variable."""
    with thread_frames() as frames:
        read = (_read_threads({ident: frames[ident]}) for ident in idents if ident in frames)
        return {ident for one in read for ident, live in one.items() if _may_be_stuck(live)}


def _may_be_stuck(live: LiveThread) -> bool:
    stack, wait = live.thread.stack, live.thread.wait
    if in_kafka_callback(stack) or in_loop_callback(stack):
        return True
    if wait:
        return wait.on is On.FUTURE and worker_depth(stack) is not None
    return _is_taking_a_lock(live)


def _is_taking_a_lock(live: LiveThread) -> bool:
    site = None if live.thread.wait else live.site()
    return is_entering_context(live) or (site is not None and site.method in TAKING)


def _in_lock_conflict(threads: Mapping[int, LiveThread], idle: Collection[int]) -> set[int]:
    """Idle threads that take a lock, and those that may hold it while they wait, if there are both."""
    candidates = {ident: threads[ident] for ident in idle if ident in threads}
    takers = {ident for ident, live in candidates.items() if _is_taking_a_lock(live)}
    holders = {
        ident
        for ident, live in (candidates.items() if takers else ())
        if (ident in takers or (live.thread.wait and live.thread.wait.on in NOT_FOR_WORK))
        and is_in_a_block(live)
    }
    return takers | holders if holders else set()


def _read_threads(frames: Mapping[int, FrameType]) -> dict[int, LiveThread]:
    threads = {}
    for ident, frame in frames.items():
        known = known_thread(ident)
        name = attribute(known, "_name")
        name = name if type(name) is str else thread_key(ident)
        if name.startswith(THREAD_PREFIX):
            continue
        live = threads[ident] = read_thread(thread_key(ident), name, outwards(frame), known)
        site = live.site()
        if found := thread_wait(live.thread.stack, site and site.method):
            live.thread.wait, live.parked_in = found.wait, live.frames[found.depth]
    return threads


def _ask_the_kernel(live: LiveThread) -> None:
    """A thread whose stack shows no wait may be in one inside C code, as a database driver's is."""
    thread, native_id = live.thread, attribute(live.subject, "_native_id")
    if thread.wait or thread.running or thread.idle or type(native_id) is not int:
        return
    state = kernel.state_of(native_id)
    thread.blocked_in_c = state is not None and state.is_blocked
    if state is kernel.ThreadState.IO:
        found = library_wait(thread.stack, Cause.IO)
        thread.wait = found.wait if found else Wait(On.IO, "a socket or file, inside C code")


def _unlink_the_moving(threads: Mapping[int, LiveThread], tasks: list[LiveThread]) -> None:
    """The application ran during the look, and waits from two different moments prove nothing."""
    with thread_frames() as frames:
        moved = [live for ident, live in threads.items() if frames.get(ident) is not live.frames[0]]
    for live in (*threads.values(), *tasks):
        if live.frames and live.frames[0].f_lasti != live.offsets[0]:
            moved.append(live)
    for live in moved:
        if live.thread.wait and live.thread.wait.owner:
            live.thread.wait = replace(live.thread.wait, owner=None)
