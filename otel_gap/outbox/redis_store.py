"""The messages that wait in Redis, the first store. Every step is one script, timed by Redis's own clock.

A shard has five keys, all in one cluster slot:

    due        sorted set  id, scored with the millisecond at which it falls due
    entries    hash        id -> the millisecond it was stored (13 digits), then the entry
    lease      string      the token of the one mover that works on this shard; it expires
    moving     set         ids that a mover has read, and may have written to SQL
    confirmed  set         ids confirmed while they were moving, whose rows must still go
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from otel_gap.outbox.message import SHARDS, shard_of
from otel_gap.outbox.redis_connection import RedisConnection

DEFAULT_PREFIX = "otel-gap:outbox"

_KEYS = ("due", "entries", "lease", "moving", "confirmed")
_LAYOUT = "v1"
_BATCH_ENTRIES = 500
_BATCH_BYTES = 4 * 2**20
_UNKNOWN, _SETTLED, _MOVING = range(3)

_PRELUDE = """
local due, entries, lease, moving, confirmed = unpack(KEYS)
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function age(stored) return now - (tonumber(string.sub(stored, 1, 13)) or now) end
"""
_ADD = """
redis.call('HSET', entries, ARGV[1], string.format('%013d', now) .. ARGV[2])
redis.call('ZADD', due, now + ARGV[3], ARGV[1])
"""
_CONFIRM = f"""
local outcomes = {{}}
for i, id in ipairs(ARGV) do
  redis.call('HDEL', entries, id)
  outcomes[i] = redis.call('ZREM', due, id) == 1 and {_SETTLED} or {_UNKNOWN}
  if redis.call('SMOVE', moving, confirmed, id) == 1 then outcomes[i] = {_MOVING} end
end
return outcomes
"""
_CLAIM = """
if redis.call('EXISTS', lease) == 1 then return false end
local ids = redis.call('ZRANGEBYSCORE', due, '-inf', now, 'LIMIT', 0, ARGV[3])
if #ids == 0 and redis.call('EXISTS', confirmed) == 0 then return false end
-- A full Redis refuses to grow unless the script has already written, and it must still drain.
redis.call('DEL', lease)
redis.call('SET', lease, ARGV[1], 'PX', ARGV[2])
local found, room = {}, tonumber(ARGV[4])
for i, id in ipairs(ids) do
  local stored = redis.call('HGET', entries, id) or ''
  redis.call('SADD', moving, id)
  found[i] = {id, string.sub(stored, 14), age(stored)}
  room = room - #stored
  if room <= 0 then break end
end
return found
"""
_REMOVE_MOVED = """
for _, id in ipairs(ARGV) do
  redis.call('ZREM', due, id)
  redis.call('HDEL', entries, id)
  redis.call('SREM', moving, id)
end
return redis.call('SMEMBERS', confirmed)
"""
_POSTPONE = """
for i = 2, #ARGV do
  if redis.call('ZREM', due, ARGV[i]) == 1 then redis.call('ZADD', due, now + ARGV[1], ARGV[i]) end
end
"""
_RELEASE = """
for i = 2, #ARGV do redis.call('SREM', confirmed, ARGV[i]) end
if redis.call('GET', lease) == ARGV[1] then redis.call('DEL', lease) end
"""
_MEASURE = """
local first = redis.call('ZRANGE', due, 0, 0)[1]
return {redis.call('ZCARD', due), first and age(redis.call('HGET', entries, first) or '') or 0}
"""


@dataclass(frozen=True)
class OverdueEntry:
    """A message that was not confirmed by its due time."""

    id: str
    entry: bytes  # empty if Redis evicted it
    age: float


@dataclass(frozen=True)
class ShardClaim:
    """One mover's lease on a shard, and the batch that it is to move."""

    shard: int
    token: str
    overdue: list[OverdueEntry]


class RedisStore:
    """Unconfirmed messages in Redis, by due time."""

    def __init__(
        self,
        url: str,
        *,
        prefix: str = DEFAULT_PREFIX,
        timeout: float = 5.0,
        replicas: int | None = None,
        logs_risks: bool = False,
    ) -> None:
        self.connection = RedisConnection(url, timeout=timeout, replicas=replicas, logs_risks=logs_risks)
        self._keys = [[f"{prefix}:{_LAYOUT}:{{{shard}}}:{key}" for key in _KEYS] for shard in range(SHARDS)]

    def add(self, message_id: str, entry: bytes, due_after: float) -> None:
        keys = self._keys[shard_of(message_id)]
        self.connection.run_replicated(_PRELUDE + _ADD, keys, message_id, entry, round(due_after * 1000))

    def confirm(self, ids: Iterable[str]) -> tuple[list[str], list[str]]:
        """Delete these. Returns the ids that were on their way to SQL, and those that were not here."""
        by_shard, by_outcome = defaultdict(list), defaultdict(list)
        for message_id in ids:
            by_shard[shard_of(message_id)].append(message_id)
        for shard, shard_ids in by_shard.items():
            for message_id, outcome in zip(shard_ids, self._run(_CONFIRM, shard, *shard_ids), strict=True):
                by_outcome[outcome].append(message_id)
        return by_outcome[_MOVING], by_outcome[_UNKNOWN]

    def claim(self, shard: int, lease: float) -> ShardClaim | None:
        """A batch of overdue entries, which stay in Redis. None if there is no work, or it is another's."""
        token = secrets.token_hex(16)
        found = self._run(_CLAIM, shard, token, round(lease * 1000), _BATCH_ENTRIES, _BATCH_BYTES)
        if not isinstance(found, list):
            return None
        overdue = [OverdueEntry(member.decode(), entry, max(age, 0) / 1000) for member, entry, age in found]
        return ShardClaim(shard, token, overdue)

    def finish(self, claim: ShardClaim, moved: list[str], delete_rows: Callable[[list[str]], object]) -> None:
        """Remove entries that SQL now holds, and have the rows of those confirmed meanwhile deleted."""
        members = self._run(_REMOVE_MOVED, claim.shard, *moved)
        confirmed = [member.decode() for member in members]
        delete_rows(confirmed)
        self._run(_RELEASE, claim.shard, claim.token, *confirmed)

    def postpone(self, claim: ShardClaim, ids: list[str], seconds: float) -> None:
        if ids:
            self._run(_POSTPONE, claim.shard, round(seconds * 1000), *ids)

    def release(self, claim: ShardClaim) -> None:
        self._run(_RELEASE, claim.shard, claim.token)

    def measure(self) -> tuple[int, float]:
        """How many entries wait, and the age of the one that has waited longest."""
        counts, ages = zip(*(self._run(_MEASURE, shard) for shard in range(SHARDS)), strict=True)
        return sum(counts), max(0, *ages) / 1000

    def close(self) -> None:
        self.connection.close()

    def _run(self, script: str, shard: int, *arguments: str | bytes | int) -> Any:
        return self.connection.run(_PRELUDE + script, self._keys[shard], *arguments)
