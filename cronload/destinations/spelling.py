"""Rows as text, built a column at a time: JSON objects to deliver, and identities to know a row by."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import kinds
from cronload.columns.arrow import kind_of, slices
from cronload.columns.convert import as_json, as_text, holds, quote
from cronload.columns.kinds import Kind
from cronload.core import exact_json


def small_as_text(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Batches that stay small as text, where even a null has a name and a separator."""
    for batch in batches:
        yield from slices([batch], 2**24 // (1 + sum(len(name) + 8 for name in batch.schema.names)) + 1)


def json_objects(batch: pa.RecordBatch, end: str = "") -> pa.Array:
    """Each row as a JSON object on one line, with `end` after it."""
    pieces: list[object] = []
    for field, array in zip(batch.schema, batch.columns, strict=True):
        pieces += [("," if pieces else "{") + _name(field.name), _json_values(array, kind_of(field))]
    if not pieces:
        return pa.repeat("{}" + end, len(batch))
    return pc.binary_join_element_wise(*pieces, "}" + end, "", null_handling="replace", null_replacement="null")


def _name(name: str) -> str:
    return exact_json.encode(name).decode() + ":"


def _json_values(array: pa.Array, kind: Kind) -> pa.Array:
    text = as_json(array, kind)
    if kind == kinds.JSON and holds(text, r"[\r\n]"):  # a raw line break in JSON can only be layout
        text = pc.replace_substring_regex(text, r"[\r\n]", " ")
    return text


def plain_text(array: pa.Array, kind: Kind) -> pa.Array:
    """Text that stays the same when the column widens, as from 2 to 2.00."""
    text = as_text(array, kind)
    if kind.scale:
        return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return pc.replace_substring_regex(text, r"\.0*$|(\.\d*[1-9])0+$", r"\1") if kind == kinds.NUMBER else text


def key_text(batch: pa.RecordBatch, key: Sequence[str]) -> pa.Array:
    """The value of a key of one column, or else a JSON array of strings. It is null if any part is."""
    parts = [plain_text(batch[name], kind_of(batch.schema.field(name))) for name in key]
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise("[", pc.binary_join_element_wise(*map(quote, parts), ","), "]", "")


def identities(batch: pa.RecordBatch) -> pa.Array:
    """Text that is equal for equal rows, whatever the order of the columns and whichever are null or absent."""
    pieces = [pa.repeat("", len(batch))]
    for field in sorted(batch.schema, key=lambda field: field.name):
        array, kind = batch[field.name], kind_of(field)
        if kind == kinds.DATE:  # it may widen to a timestamp
            array, kind = array.cast(pa.timestamp("us")), kinds.TIMESTAMP
        text = plain_text(array, kind)
        length = pc.binary_length(text).cast(pa.string())
        pieces.append(pc.binary_join_element_wise(field.name, length, text, ":"))
    return pc.binary_join_element_wise(*pieces, "", null_handling="replace")
