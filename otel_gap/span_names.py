"""Reads span names. Ids are taken out, so that `GET /users/1` and `GET /users/2` are one site."""

import re

PLACEHOLDER = "{id}"
# A consumer's span with such a name or operation waits for messages, and does no work on them.
FETCHES = re.compile(r"(^|[\s/.:])(receive|poll)(_?messages?)?($|[\s/:(])", re.IGNORECASE)

# Python and RE2 read these four alike.
BARE_METHOD = r"^(HTTP )?(GET|HEAD|POST|PUT|DELETE|CONNECT|OPTIONS|TRACE|PATCH|QUERY|HTTP)$"
MAY_HOLD_ID = r"[?@]|[/#=][0-9]|[0-9](\.|[0-9]|[A-Za-z]+)[0-9]|[0-9a-fA-F]{7}"
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
DATE = r"\b\d{4}-\d\d-\d\d(?:T[\d:.]+Z?)?"

_MAY_HOLD_ID = re.compile(MAY_HOLD_ID)
_QUERY = re.compile(r"\?(?=[\w.%\[\]-]{1,200}=)\S*")
_UUID_OR_DATE = re.compile(f"{UUID}|{DATE}")
_WHOLE_ID = re.compile(
    r"\b\d{1,3}(?:\.\d{1,3}){3}\b"  # an IP address
    r"|(?<=/)[^/\s@]{1,64}@[^/\s]+"  # a mail address in a path
    r"|(?<=[/#=])\d+(?![\w.-])"  # a number of any length, where only an id can stand
)
_WORD = re.compile(r"[0-9A-Za-z]{3,}")
_DIGITS = re.compile(r"\d+")
_HEX = re.compile(r"[0-9a-f]+|[0-9A-F]+")


def normalize(name: str) -> str:
    if not _MAY_HOLD_ID.search(name):
        return name
    name = _UUID_OR_DATE.sub(PLACEHOLDER, _QUERY.sub("", name))
    return _WORD.sub(_without_id, _WHOLE_ID.sub(PLACEHOLDER, name))


def _without_id(match: re.Match[str]) -> str:
    """Keeps words such as `sha256`, `oauth2`, `i18n` and `ListObjectsV2`."""
    word = match.group()
    digit_runs = _DIGITS.findall(word)
    is_id = (
        word.isdigit()
        or sum(map(len, digit_runs)) >= 4
        or (len(word) >= 10 and len(digit_runs) >= 2)
        or (len(word) >= (7 if digit_runs else 16) and _HEX.fullmatch(word))
    )
    return PLACEHOLDER if is_id else word
