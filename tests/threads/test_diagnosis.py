"""The rules of the diagnosis, one shape of graph at a time."""

from hypothesis import given
from hypothesis import strategies as st

from tests.threads.dumps import (
    PARK,
    SLEEP,
    WORKER,
    answers,
    blocked,
    diagnose_texts,
    idle_worker,
    jstack,
    locked,
    on_semaphore,
)

CROWD = [blocked(f"client-{number}", 1) for number in range(5)]


def test_a_pool_with_a_free_worker_is_not_starved():
    flush = on_semaphore("timer-1", locked(1), WORKER)
    assert answers(diagnose_texts(jstack(flush, idle_worker("timer-2"), *CROWD))) == [
        ("blocked", "timer-1", 5)
    ]


def test_another_pools_free_worker_does_not_count():
    flush = on_semaphore("timer-1", locked(1), WORKER)
    dump = jstack(flush, idle_worker("io-2"), idle_worker("timer-1"), *CROWD)
    assert answers(diagnose_texts(dump)) == [("pool-starvation", "timer-1", 5)]


def test_a_thread_outside_any_pool_starves_none():
    assert answers(diagnose_texts(jstack(on_semaphore("timer-1", locked(1)), *CROWD))) == [
        ("blocked", "timer-1", 5)
    ]


def test_a_scheduler_behind_the_root_is_named_as_the_missing_link():
    scheduled = "at java.util.concurrent.ScheduledThreadPoolExecutor$ScheduledFutureTask.run(Unknown Source)"
    dump = jstack(on_semaphore("client", locked(1)), blocked("timer-1", 1, scheduled, WORKER))
    (stall,) = diagnose_texts(dump).stalls
    assert (stall.kind, stall.root, stall.chain[-1].held_by, stall.basis) == (
        "blocked",
        "client",
        "timer-1",
        "inferred",
    )
    assert "separate pool" in stall.advice


def test_a_lone_worker_that_shares_its_semaphore_with_others_is_starved():
    dump = jstack(on_semaphore("client-1"), on_semaphore("client-2"), on_semaphore("timer-1", WORKER))
    (stall,) = diagnose_texts(dump).stalls
    assert (stall.kind, stall.root, stall.blocked, stall.peers) == ("pool-starvation", "timer-1", 0, 2)


def test_a_moments_contention_is_no_stall():
    holder = "a", "RUNNABLE", "at Shop.count(Shop.java:3)", locked(1)
    assert answers(diagnose_texts(jstack(holder, CROWD[0]))) == []
    assert answers(diagnose_texts(jstack(CROWD[0]))) == []


def test_the_same_contention_in_two_dumps_is_a_stall():
    dump = jstack(("a", "RUNNABLE", "at Shop.count(Shop.java:3)", locked(1)), CROWD[0])
    assert answers(diagnose_texts(dump, dump)) == [("blocked", "a", 1)]
    assert answers(diagnose_texts(dump, dump.replace("Shop.java:3", "Shop.java:4"))) == []


def test_a_lock_that_a_collection_moved_is_still_the_same():
    dump = jstack(("a", "TIMED_WAITING", SLEEP, locked(1)), *CROWD)
    (stall,) = diagnose_texts(dump, dump.replace("<0x1>", "<0x2>")).stalls
    assert stall.confirmed


def with_clocks(dump, seconds, **cpu_ms):
    for name, used in cpu_ms.items():
        dump = dump.replace(f'"{name}" prio=5', f'"{name}" prio=5 cpu={used}ms elapsed={seconds}s')
    return dump


def test_a_root_that_woke_in_between_is_busy_though_its_stack_is_the_same():
    dump = jstack(on_semaphore("timer", locked(1), WORKER), *CROWD)
    first = with_clocks(dump, "10,00", timer="5,00")
    assert answers(diagnose_texts(first, with_clocks(dump, "12,00", timer="5,00"))) != []
    assert diagnose_texts(first, with_clocks(dump, "12,00", timer="9,50")).busy == ("timer",)


def test_an_endless_loop_is_stuck_though_its_line_changes():
    dump = jstack(("a", "RUNNABLE", "at Shop.count(Shop.java:3)", locked(1)), *CROWD)
    later = with_clocks(dump.replace("Shop.java:3", "Shop.java:4"), 12, a=2900)
    assert answers(diagnose_texts(with_clocks(dump, 10, a=1000), later)) == [("blocked", "a", 5)]


def test_dumps_are_put_in_the_order_of_their_times():
    stuck = jstack(("a", "TIMED_WAITING", SLEEP, locked(1)), *CROWD)
    recovered = jstack(("a", "TIMED_WAITING", SLEEP))
    dumps = (
        f"2026-01-01 10:00:09\n{recovered}",
        f"2026-01-01 10:00:01\n{stuck}",
        f"2026-01-01 10:00:05\n{stuck}",
    )
    assert answers(diagnose_texts(*dumps)) == []


def test_acceptors_that_take_turns_are_idle():
    accept = "at sun.nio.ch.ServerSocketChannelImpl.accept(ServerSocketChannelImpl.java:1)"
    waiting = [(f"acceptor-{n}", "BLOCKED", accept, "- waiting to lock <0x1> (a Object)") for n in range(4)]
    listening = "acceptor", "RUNNABLE", "at sun.nio.ch.Net.accept(Native Method)", accept, locked(1)
    assert answers(diagnose_texts(jstack(listening, *waiting))) == []


def test_a_waiting_thread_does_not_hold_the_monitor_it_waits_on():
    for line in ("- waiting on <0x1> (a Shop)", "- waiting on <no object reference available>"):
        sleeper = "z", "WAITING", "at java.lang.Object.wait(Native Method)", line, locked(1)
        dump = jstack(("holder", "TIMED_WAITING", SLEEP, locked(1)), sleeper, *CROWD)
        assert answers(diagnose_texts(dump)) == [("blocked", "holder", 5)]


def parked_on_lock(name):
    return (
        name,
        "WAITING",
        PARK,
        "- parking to wait for  <0x7> (a java.util.concurrent.locks.ReentrantLock$Sync)",
    )


def test_a_dump_without_owners_asks_for_them():
    diagnosis = diagnose_texts(jstack(*map(parked_on_lock, "abc")))
    assert [(stall.kind, stall.peers) for stall in diagnosis.stalls] == [("blocked", 2)]
    assert "jstack -l" in diagnosis.warnings[0]


def test_an_idle_worker_that_kept_a_lock_is_the_root():
    owns = "Locked ownable synchronizers:", "- <0x7> (a java.util.concurrent.locks.ReentrantLock$Sync)"
    (stall,) = diagnose_texts(jstack((*idle_worker("pool-1"), *owns), parked_on_lock("a"))).stalls
    assert (stall.kind, stall.root) == ("blocked", "pool-1")
    assert "finally" in stall.advice


def test_a_chain_of_thousands_is_counted_whole_and_shown_short():
    threads = [blocked(f"t{number}", number + 1, locked(number)) for number in range(3000)]
    (stall,) = diagnose_texts(jstack(*threads, ("end", "TIMED_WAITING", SLEEP, locked(3000)))).stalls
    assert (stall.root, stall.blocked) == ("end", 3000)
    assert len(stall.chain) < 20
    assert sum(link.count for link in stall.chain) == 3001


@given(st.lists(st.none() | st.integers(0, 11), min_size=12, max_size=12))
def test_any_graph_gets_the_answer_of_following_each_wait_by_hand(waits_for):
    waits_for = [None if owner == number else owner for number, owner in enumerate(waits_for)]
    names = "lkjihgfedcba"
    expected = {}
    for start in range(12):
        path = [start]
        while (owner := waits_for[path[-1]]) is not None and owner not in path:
            path.append(owner)
        cycle = [] if owner is None else path[path.index(owner) :]
        key = ("deadlock", min(names[n] for n in cycle)) if cycle else ("blocked", names[path[-1]])
        expected[key] = expected.get(key, -1) + 1
    threads = [
        (names[n], "TIMED_WAITING", SLEEP, locked(n))
        if owner is None
        else blocked(names[n], owner, locked(n))
        for n, owner in enumerate(waits_for)
    ]
    found = answers(diagnose_texts(jstack(*threads)))
    assert sorted(found) == sorted((*key, count) for key, count in expected.items() if count)
