"""Ways to damage an input: by its bytes, lines and tokens, and by the values in its JSON or protobuf."""

import json
import re

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

TEXTS = (
    *("", " ", "0", "-1", "1e999", "NaN", "1_0", "²", "٣", "9" * 19, "9" * 5000, "0x", "f" * 16, "F" * 32),
    *(
        "\0",
        "\ud800",
        "\x1b[31m",
        "é" * 300,
        "a.b@c",
        "[",
        "[]",
        "[1]",
        "{}",
        '[{"key":1}]',
        "http://[",
        "//",
    ),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:60Z", "2026-02-30 00:00:00", "1970-01-01T00:00:00Z"),
    *("12/25/2026, 4:36 PM", "25.12.2026", "4,016.5", "1.5 s", "SERVER", "true", "otel_gap.cause"),
)
NUMBERS = (0, 1, -1, 255, 2**31, 2**63 - 1, 2**63, -(2**63), 2**64, 10**40, 10**400, 0.5, -0.0, 1e18, 1e308)
VALUES = (*TEXTS, *NUMBERS, *(None, True, False, [], {}, [None], [[]], [{}], [1, "a"], {"": {}}) * 3)
_BYTES = (
    b"\0",
    b"\xff",
    b"\xff" * 9 + b"\x01",
    b"\xc3",
    b"\r",
    b"\xef\xbb\xbf",
    *b"{ } [ ] \" ' \\ , : ;".split(),
)
_TOKEN = re.compile(rb"[\w.+-]+")
_MAX_REPEATED_BYTES = 200_000  # enough for quadratic time to show


def _stretch(random, data):
    start = random.randrange(len(data) + 1)
    return start, min(len(data), start + random.choice((0, 1, 1, 2, 4, 8, 40, 400)))


def change_bytes(random, data):
    start, end = _stretch(random, data)
    other = data[slice(*_stretch(random, data))]
    new = random.choice((b"", random.randbytes(end - start), random.choice(_BYTES), b"\n", other))
    return data[:start] + new + data[end:]


def overwrite_bytes(random, data):
    """Leaves every offset in a binary file as it was."""
    start = random.randrange(len(data) + 1)
    new = random.choice((random.randbytes(1), b"\0", b"\x7f", b"\0" * 4, b"\xff" * 4, b"7" * 11))
    return (data[:start] + new + data[start + len(new) :])[: len(data)]


def cut(random, data):
    place = random.randrange(len(data) + 1)
    return random.choice((data[:place], data[place:]))


def repeat(random, data):
    start, end = _stretch(random, data)
    piece = data[start:end] or random.choice((*_BYTES, b" ", b"\n"))
    size = _MAX_REPEATED_BYTES if random.random() < 0.05 else 2000
    return data[:start] + piece * (size // len(piece)) + data[end:]


def change_lines(random, data):
    lines = data.splitlines(keepends=True) or [b""]
    line = random.choice(lines) if random.random() < 0.5 else b""
    place = random.randrange(len(lines))
    lines[place : place + random.randrange(3)] = [line]
    return b"".join(lines)


def change_token(random, data):
    if not (token := _TOKEN.search(data, random.randrange(len(data) + 1))):
        return data
    other = _TOKEN.search(data, random.randrange(len(data))) or token
    new = str(random.choice((*TEXTS, *NUMBERS))).encode(errors="surrogatepass")
    return data[: token.start()] + random.choice((new, new, other[0])) + data[token.end() :]


def _slots(value):
    """Every container in a JSON value, with each of its keys."""
    pending = [value]
    while pending:
        if isinstance(container := pending.pop(), dict | list):
            for key in container if isinstance(container, dict) else range(len(container)):
                yield container, key
                pending.append(container[key])


def change_json(random, data):
    """Changes values in the document, or in that of one line. The JSON stays valid."""
    line = random.choice(data.splitlines() or [b""])
    for text in (data, line[line.find(b"{") :]):
        try:
            root = [json.loads(text)]
            slots = list(_slots(root))
            for container, key in random.sample(slots, min(len(slots), random.choice((1, 2, 4, 8)))):
                source, source_key = random.choice(slots)
                container[key] = json.loads(json.dumps(random.choice((*VALUES, *[source[source_key]] * 20))))
            container, key = random.choice(slots)
            if isinstance(container, dict) and random.random() < 0.4:
                moved = container.pop(key)
                if random.random() < 0.5:
                    container[str(random.choice(slots)[1])] = moved
            return data.replace(text, json.dumps(root[0]).encode(), 1)
        except (ValueError, RecursionError):
            continue
    return change_token(random, data)


def change_protobuf(random, data):
    """Changes one field. The message stays valid."""
    try:
        pending, fields = [request := TracesData.FromString(data)], []
    except Exception:  # each implementation of protobuf has its own
        return change_bytes(random, data)
    while pending:
        message = pending.pop()
        fields += [(message, field) for field in message.DESCRIPTOR.fields]
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if hasattr(value, "ListFields") else value
    message, field = random.choice(fields)
    message.ClearField(field.name)
    for value in random.sample((*TEXTS, *NUMBERS, b"", b"\0" * 8, b"\x01", b"\xff" * 40), 8):
        try:
            setattr(message, field.name, value)
            break
        except (AttributeError, TypeError, ValueError, OverflowError):
            continue
    return request.SerializeToString()


BINARY = (change_bytes, *[overwrite_bytes] * 4, cut, repeat)
TEXT = (change_bytes, change_bytes, cut, repeat, change_lines, change_lines, *[change_token] * 5)
JSON = (*TEXT, *[change_json] * 22)
PROTOBUF = (*BINARY, *[change_protobuf] * 7)
