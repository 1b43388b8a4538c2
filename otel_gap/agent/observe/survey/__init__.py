"""One look at every thread and task for the stall watch: what each waits for, and who owns that.

The owner of a wait for
- an `RLock` is the thread that the lock names; of a `Lock` or `asyncio.Lock`, the one inside a `with` block
  on it, also behind a property, getter, `@contextmanager` or `ExitStack`. After `acquire()` it is inferred;
- a pool's future is the worker that runs the job, or the pool that has it queued. A pool is a
  `ThreadPoolExecutor`, a `multiprocessing.pool.ThreadPool`, anyio's workers, or threads on one `queue.Queue`;
- `join`, `gather`, `wait`, `wait_for` or a `TaskGroup` is that thread, or a task that has not finished;
- kafka-python's `get()`, `flush()` or `close()` is the sender thread, while that is in a callback;
- a task's turn is the loop's thread, when the loop does not answer.
"""
