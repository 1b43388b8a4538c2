"""One look at the whole process: its threads, the tasks of some loops, and what each waits for."""

import asyncio
from collections.abc import Collection, Mapping
from dataclasses import replace
from types import FrameType
from typing import Any

from otel_gap.agent.live.snapshot import held_frames
from otel_gap.agent.stalls.actors import AGENT_THREADS, Actor, make_actor, outwards, thread_key
from otel_gap.agent.stalls.bytecode import SOCKET_CALLS
from otel_gap.agent.stalls.locks import TAKING, is_stacking, link_locks
from otel_gap.agent.stalls.objects import attribute
from otel_gap.agent.stalls.stillness import known_threads
from otel_gap.agent.stalls.tasks import is_running, link_task, task_actor
from otel_gap.agent.stalls.work import Work
from otel_gap.threads.model import On, Snapshot, Wait
from otel_gap.threads.python_stacks import in_kafka_callback, in_loop_callback, library_wait, worker_depth


def survey(running: Collection[int], loops: Collection[Any], blocked: Mapping[Any, int]) -> Snapshot:
    """`running` are thread ids. `blocked` gives the thread id of each task whose loop has stopped turning."""
    tasks = [task for loop in loops for task in asyncio.all_tasks(loop)]
    with held_frames() as frames:
        threads = _thread_actors(frames)
        for ident, actor in threads.items():
            actor.thread.running = ident in running and not actor.thread.wait
        waiting = [task_actor(task) for task in tasks]
        stopped = [(task_actor(task), ident) for task, ident in blocked.items() if not is_running(task)]
        actors = [*threads.values(), *waiting]
        snapshot = Snapshot({actor.thread.id: actor.thread for actor in actors})
        work = Work(list(threads.values()), snapshot)
        for actor in threads.values():
            work.link(actor)
        for actor in waiting:
            link_task(actor, work)
        link_locks(actors)
        for actor, ident in stopped:
            actor.thread.wait = Wait(On.LOOP, "the event loop", thread_key(ident))
            snapshot.threads[actor.thread.id] = actor.thread
        _unlink_the_moving(threads, waiting)
    return snapshot


def worth_a_look(idents: Collection[int]) -> set[int]:
    """Those of these still threads whose frames alone suggest more than idleness. Reads no variable."""
    with held_frames() as frames:
        actors = _thread_actors({ident: frames[ident] for ident in idents if ident in frames})
        return {ident for ident, actor in actors.items() if _may_be_stuck(actor)}


def _may_be_stuck(actor: Actor) -> bool:
    stack, wait = actor.thread.stack, actor.thread.wait
    if in_kafka_callback(stack) or in_loop_callback(stack):
        return True
    if wait:
        return wait.on is On.FUTURE and worker_depth(stack) is not None
    site = actor.site()
    return is_stacking(actor) or (site is not None and site.method in TAKING)


def _thread_actors(frames: Mapping[int, FrameType]) -> dict[int, Actor]:
    known = known_threads()
    actors = {}
    for ident, frame in frames.items():
        name = attribute(known.get(ident), "_name")
        name = name if type(name) is str else thread_key(ident)
        if name.startswith(AGENT_THREADS):
            continue
        actor = actors[ident] = make_actor(thread_key(ident), name, outwards(frame), known.get(ident))
        if parked := library_wait(actor.thread.stack):
            actor.thread.wait, actor.parked_in = parked.wait, actor.frames[parked.depth]
        elif (site := actor.site()) and site.method == "sleep":
            actor.thread.wait = Wait(On.SLEEP, "a sleep to end")
        elif site and site.method in SOCKET_CALLS:
            actor.thread.wait = Wait(On.IO, "a socket")
    return actors


def _unlink_the_moving(threads: Mapping[int, Actor], tasks: list[Actor]) -> None:
    """The application ran during the look, and waits from two different moments prove nothing."""
    with held_frames() as frames:
        moved = [actor for ident, actor in threads.items() if frames.get(ident) is not actor.frames[0]]
    for actor in (*threads.values(), *tasks):
        if actor.frames and actor.frames[0].f_lasti != actor.offsets[0]:
            moved.append(actor)
    for actor in moved:
        if actor.thread.wait and actor.thread.wait.owner:
            actor.thread.wait = replace(actor.thread.wait, owner=None)
