"""A message, its id, and the bytes that Redis and the SQL table hold of it."""

import re
import secrets
import time
import zlib
from collections.abc import Iterable

import cramjam
import msgspec

ID_HEADER = "otel-gap-outbox-id"
# Part of the stored format: an id names its shard, so a confirmation needs nothing else.
SHARDS = 16

_FORMAT_VERSION = 1
_ID = re.compile("[0-9a-f]{32}")
_HEADER_FRAMING = 10  # two lengths
_RECORD_FRAMING = 100  # Kafka's batch header and the record's own

Headers = list[tuple[str, bytes]]


class Message(msgspec.Struct, frozen=True):
    """A Kafka record to be sent. The names of its fields are part of the stored format."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def size(self) -> int:
        """No fewer bytes than Kafka counts for it."""
        return _RECORD_FRAMING + len(self.key or b"") + len(self.value or b"") + header_size(self.headers)


class UnreadableEntryError(Exception):
    """Stored bytes that this release cannot turn into a message."""


def header_size(headers: Iterable[tuple[str, bytes]]) -> int:
    return sum(_HEADER_FRAMING + len(name.encode()) + len(value) for name, value in headers)


def new_id(key: bytes | None) -> str:
    """32 hex digits: the time, which only keeps an index compact, 76 random bits, and the shard."""
    shard = secrets.randbelow(SHARDS) if key is None else zlib.crc32(key) % SHARDS
    return f"{time.time_ns() // 1_000_000:012x}{secrets.randbits(76):019x}{shard:x}"


def is_id(text: object) -> bool:
    return isinstance(text, str) and _ID.fullmatch(text) is not None


def shard_of(message_id: str) -> int:
    return int(message_id[-1], 16)


def encode(message: Message) -> bytes:
    """A version byte, then MessagePack in Snappy's framed format, whose checksums show damage."""
    return bytes([_FORMAT_VERSION]) + bytes(cramjam.snappy.compress(msgspec.msgpack.encode(message)))


def decode(entry: bytes) -> Message:
    if not entry:
        raise UnreadableEntryError("the entry is empty")
    if entry[0] != _FORMAT_VERSION:
        raise UnreadableEntryError(f"the entry has format {entry[0]}: replay it with a newer otel-gap")
    try:
        return msgspec.msgpack.decode(bytes(cramjam.snappy.decompress(entry[1:])), type=Message)
    except (cramjam.DecompressionError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UnreadableEntryError(f"the entry is damaged: {error}") from None
