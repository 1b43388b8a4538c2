"""The names by which spans are grouped: without ids, and with the route behind a bare HTTP method."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from otel_gap import span_names
from otel_gap.analysis.arrays import pick
from otel_gap.analysis.columns import Labels, joint_key, to_numpy

# Most ids are taken out by Arrow. What is left is few different names, which Python finishes.
_FIRST_PASSES = (
    ("?", r"\?[\w.%\[\]-]{1,200}=\S*", ""),
    ("-", rf"{span_names.UUID}|{span_names.DATE}", span_names.PLACEHOLDER),
    ("", r"(?:[A-Za-z]*[0-9]){4}[0-9A-Za-z]*", span_names.PLACEHOLDER),
)
_MIN_NAMES_FOR_ARROW = 1000


def operation_names(name: Labels, route: Labels) -> Labels:
    """Each span's `span_names.normalize`d name; `GET /users/:id` for a span `GET` with that route."""
    is_bare = name.matching(span_names.BARE_METHOD, route.codes >= 0)
    if is_bare.any():
        method = name.only(is_bare).pruned().mapped(lambda text: text.removeprefix("HTTP "))
        name = joint_key(method, route.only(is_bare), separator=" ").only(is_bare).otherwise(name)
    return without_ids(name)


def without_ids(name: Labels) -> Labels:
    """The same as `name.mapped(normalize)`, but quick where every name differs."""
    if len(name.texts) >= _MIN_NAMES_FOR_ARROW:
        name = _changed(name, _without_most_ids)
    return _changed(
        name, lambda texts: pa.array(list(map(span_names.normalize, to_numpy(texts))), pa.string())
    )


def _changed(name: Labels, change: Callable[[pa.Array], pa.Array]) -> Labels:
    """With the texts that may hold an id changed."""
    may_hold_id = pc.match_substring_regex(name.texts, span_names.MAY_HOLD_ID)
    if not may_hold_id.true_count:
        return name
    texts = pc.replace_with_mask(name.texts, may_hold_id, change(name.texts.filter(may_hold_id)))
    distinct = Labels.of(texts)
    return Labels(pick(distinct.codes, name.codes, -1), distinct.texts)


def _without_most_ids(texts: pa.Array) -> pa.Array:
    # Python's \w and \s take in more than RE2's, and a mail address is matched by its length.
    is_plain = pc.and_not(pc.ascii_is_printable(texts), pc.match_substring(texts, "@"))
    for needed, pattern, replacement in _FIRST_PASSES:
        chosen = pc.and_(is_plain, pc.match_substring(texts, needed))
        changed = pc.replace_substring_regex(texts.filter(chosen), pattern, replacement)
        texts = pc.replace_with_mask(texts, chosen, changed)
    return texts
