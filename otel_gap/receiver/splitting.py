"""Cuts a large OTLP protobuf request into small ones, without parsing its spans."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

PIECE_BYTES = 256 << 10
_FIELDS_PER_SPAN = 6  # where each span has a resource and a scope of its own
_VARINT, _FIXED_64, _BYTES, _FIXED_32 = 0, 1, 2, 5
_RESOURCE_SPANS, _RESOURCE, _SCOPE_SPANS, _LEGACY_SCOPE_SPANS, _SCOPE, _SPANS = 1, 1, 2, 1000, 1, 2
_LISTS = (9, 11, 13)  # of a span: attributes, events and links

_Field = tuple[int, int, int, int]  # its number, and where it, its content and the next field start


class TooMany(Exception):
    """The error for a request that holds too much, whose message says of what."""


def split_request(body: bytes, max_spans: int) -> Iterator[bytes]:
    """Requests that together hold the same spans. Raises `DecodeError` and `TooMany`.

    A span, resource or scope that is larger than a piece loses the fields that do not fit.
    """
    if len(body) <= PIECE_BYTES:
        yield body
        return
    piece = bytearray()
    for part in _Walker(body, max_spans).parts():
        piece += part
        if len(piece) >= PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


class _Walker:
    """Steps through the fields of one request, within limits on its spans, fields and bytes."""

    def __init__(self, body: bytes, max_spans: int) -> None:
        self._body, self._max_spans = body, max_spans
        self._spans_left, self._fields_left = max_spans, max_spans * _FIELDS_PER_SPAN
        self._bytes_left = 2 * len(body)  # each part repeats its resource

    def parts(self) -> Iterator[bytes]:
        """Requests of one resource and one scope."""
        for number, _, start, end in self._fields(0, len(self._body)):
            if number != _RESOURCE_SPANS:
                continue
            resource = self._last(_RESOURCE, start, end)
            for inner, _, group_start, group_end in self._fields(start, end):
                if inner in (_SCOPE_SPANS, _LEGACY_SCOPE_SPANS):
                    for group in self._groups(group_start, group_end):
                        part = length_delimited(
                            _RESOURCE_SPANS, resource + length_delimited(_SCOPE_SPANS, group)
                        )
                        self._bytes_left -= len(group) + len(resource) // 16
                        if self._bytes_left < 0:
                            raise TooMany("too many scopes for resources of that size")
                        yield part

    def _groups(self, start: int, end: int) -> Iterator[bytes]:
        scope, spans = b"", bytearray()
        for number, at, content, stop in self._fields(start, end):
            if number == _SCOPE:  # every encoder writes it before the spans
                scope = length_delimited(_SCOPE, self._slimmed(content, stop))
            elif number == _SPANS:
                self._spans_left -= 1
                if self._spans_left < 0:
                    raise TooMany(f"more than {self._max_spans:,} spans")
                is_small = stop - at <= PIECE_BYTES
                spans += (
                    self._body[at:stop]
                    if is_small
                    else length_delimited(_SPANS, self._slimmed(content, stop))
                )
                if len(spans) >= PIECE_BYTES // 2:
                    yield scope + spans
                    spans.clear()
        if spans:
            yield scope + spans

    def _last(self, wanted: int, start: int, end: int) -> bytes:
        place = None
        for number, _, content, stop in self._fields(start, end):
            place = (content, stop) if number == wanted else place
        return length_delimited(wanted, self._slimmed(*place)) if place else b""

    def _slimmed(self, start: int, end: int) -> bytes:
        if end - start <= PIECE_BYTES:
            return self._body[start:end]
        kept = bytearray()
        for number, at, content, stop in self._fields(start, end):
            # Ids, times and the status still fit once the attributes no longer do.
            is_short = stop - content <= 16 and number not in _LISTS
            if len(kept) + stop - at <= (PIECE_BYTES if is_short else PIECE_BYTES // 2):
                kept += self._body[at:stop]
        return bytes(kept)

    def _fields(self, at: int, end: int) -> Iterator[_Field]:
        while at < end:
            self._fields_left -= 1
            if self._fields_left < 0:
                raise TooMany(f"more than {self._max_spans * _FIELDS_PER_SPAN:,} fields")
            tag, content = self._varint(at)
            if (wire_type := tag & 7) == _BYTES:
                size, content = self._varint(content)
            elif wire_type == _VARINT:
                size = self._varint(content)[1] - content
            elif wire_type in (_FIXED_64, _FIXED_32):
                size = 8 if wire_type == _FIXED_64 else 4
            else:
                raise DecodeError("a field has an unknown wire type")
            if content + size > end or tag < 8:
                raise DecodeError("a field is cut off, or has no number")
            yield tag >> 3, at, content, content + size
            at = content + size

    def _varint(self, at: int) -> tuple[int, int]:
        value = shift = 0
        for byte in self._body[at : at + 10]:
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value, at + shift // 7
        raise DecodeError("a number is cut off")


def length_delimited(number: int, content: bytes) -> bytes:
    head, size = bytearray([number << 3 | _BYTES]), len(content)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    head.append(size)
    return bytes(head) + content
