"""Live gaps: decides from samples what a span with no running child spent its time on, and reports it.

The span processor counts each span's running children. The watchdog wakes five times per minimum gap (less
while idle), and samples the spans that have stayed quiet; a long gap, or one of many, less and less often.

- The stack, and the instruction that it is at, tell locks, queues, futures and libraries' pools.
- The thread's system call tells a sleep, I/O, a file lock or a wait for the GIL, also inside C code.
- CPU clocks tell `cpu` from `gil`; the run-queue time and the cgroup's counter tell `starved`.
- A watchdog that wakes late tells of a C call that held the GIL.
- `gc.callbacks` time collections. One on another thread counts only if this one wanted to run.
- A pool's queue tells `pool-queue` from `future`.
- A suspended task's coroutines, timer and socket tell what it awaits, and when that became ready.

A stack is used only while the span is current in that thread or task, or is the only span there.
"""
