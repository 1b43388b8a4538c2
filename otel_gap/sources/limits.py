"""What the readers refuse. Each limit lies well above what real exports need."""

MIB = 1 << 20

# One JSON document or line, protobuf message or backend reply, which must be in memory whole.
RECORD_BYTES = 1024 * MIB
# Traces compress 5 to 50 times. Past the allowance, more than this ratio is a bomb.
EXPANSION_RATIO = 250
EXPANSION_ALLOWANCE = 256 * MIB
ARCHIVE_MEMBERS = 1_000_000
CSV_ROW_BYTES = 16 * MIB
LATEST_NS = 2**63 - 1  # the year 2262

TOO_DEEP = "it is nested deeper than the limit of about 900 levels"


class Unreadable(Exception):
    """Why a source cannot be read. Whoever knows the source's name makes it an `InputError`."""


class NotTraces(Unreadable):
    """The source holds something else, which is no error for one file of a folder."""


def record_too_large() -> Unreadable:
    return Unreadable(
        f"one record is larger than the limit of {RECORD_BYTES // MIB:,} MiB: "
        "export it in parts, or with one request a line"
    )
