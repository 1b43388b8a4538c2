"""The names by which spans are grouped: without ids, and with the route behind a bare HTTP method."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap import span_names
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
    may_hold_id = to_numpy(pc.match_substring_regex(name.texts, span_names.MAY_HOLD_ID))
    if not may_hold_id.any():
        return name
    texts = name.texts.filter(may_hold_id)
    if len(texts) >= _MIN_NAMES_FOR_ARROW:
        texts = _without_most_ids(texts)
    distinct = texts.dictionary_encode()
    finished = pa.array(list(map(span_names.normalize, to_numpy(distinct.dictionary))), pa.string())
    recode = np.append(np.cumsum(~may_hold_id) - 1 + len(finished), -1)
    recode[:-1][may_hold_id] = to_numpy(distinct.indices)
    return Labels.tidied(recode[name.codes], pa.concat_arrays([finished, name.texts.filter(~may_hold_id)]))


def _without_most_ids(texts: pa.Array) -> pa.Array:
    # Python's \w and \s take in more than RE2's, and a mail address is matched by its length.
    is_plain = pc.and_not(pc.ascii_is_printable(texts), pc.match_substring(texts, "@"))
    for needed, pattern, replacement in _FIRST_PASSES:
        chosen = pc.and_(is_plain, pc.match_substring(texts, needed))
        changed = pc.replace_substring_regex(texts.filter(chosen), pattern, replacement)
        texts = pc.replace_with_mask(texts, chosen, changed)
    return texts
