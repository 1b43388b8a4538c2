"""Makes a 64-bit trace id meet its zero-padded 128-bit form: both take the spelling seen first."""

import re

import numpy as np
import pyarrow as pa

from otel_gap.sources import arrays

_PADDING = "0" * 16
_EITHER_FORM = re.compile(f"(?:{_PADDING})?([0-9a-f]{{16}})")


def _may_hold_either_form(ids: pa.Array) -> bool:
    if not len(ids):
        return False
    _, offset_buffer, data = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(ids) + 1, 4 * ids.offset)
    lengths = np.diff(offsets)
    starts = offsets[:-1][lengths == 32]
    for position in range(len(_PADDING)):
        starts = starts[np.frombuffer(data, np.uint8)[starts + position] == ord("0")]
    return bool(len(starts) or (lengths == 16).any())


class TraceIdSpellings:
    """The first spelling of each 64-bit trace id."""

    def __init__(self) -> None:
        self._is_padded: dict[str, bool] = {}

    def _respelled(self, text: str) -> str:
        if not (match := _EITHER_FORM.fullmatch(text)):
            return text
        return _PADDING + match[1] if self._is_padded.setdefault(match[1], len(text) == 32) else match[1]

    def unified(self, ids: pa.Array) -> pa.Array:
        if not _may_hold_either_form(ids):
            return ids
        encoded = ids.dictionary_encode()
        distinct = encoded.dictionary.to_pylist()
        respelled = [self._respelled(text) for text in distinct]
        return ids if respelled == distinct else arrays.texts(respelled).take(encoded.indices)

    def in_columns(self, table: pa.Table, *names: str) -> pa.Table:
        for name in names:
            place = table.schema.get_field_index(name)
            table = table.set_column(place, table.field(place), self.unified(table[name].combine_chunks()))
        return table

    def unify(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        columns["trace_id"] = self.unified(columns["trace_id"])
        links = columns["links"]
        traces, spans = links.values.field(0), links.values.field(1)
        if (unified := self.unified(traces)) is not traces:
            pairs = pa.StructArray.from_arrays([unified, spans], fields=list(links.type.value_type))
            columns["links"] = pa.Array.from_buffers(
                links.type, len(links), links.buffers()[:2], offset=links.offset, children=[pairs]
            )
        return pa.RecordBatch.from_arrays(list(columns.values()), schema=batch.schema)
