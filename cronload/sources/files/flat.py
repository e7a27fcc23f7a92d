"""The native reader for flat JSON Lines. It gives what exact_json would give, or nothing.

pyarrow is told each field's type, so it guesses nothing and refuses a new field or a value of another kind. It would
round fractions, so it only vouches that they are numbers, and their digits are cut from the text itself.
"""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from cronload.columns.arrow import DIGITS, STRING, tagged
from cronload.columns.convert import as_one_value, each, holds
from cronload.columns.names import NESTED
from cronload.columns.records import MAX_COLUMNS
from cronload.core import exact_json

Fields = Mapping[str, pa.DataType]
_NUMBER = pa.float64()
_TYPES = {type(None): pa.null(), bool: pa.bool_(), int: pa.int64(), Decimal: _NUMBER, str: pa.string()}
_MOST_FRACTIONS = 12  # each such field takes a pass over the text
_LONGEST_NUMBER = 48
_RESPELLED = r"[eE]|^-0$|^-?0\.0{6}"  # numbers that Python writes another way


def fields_of(rows: Sequence[dict[str, Any]], known: Fields) -> Fields:
    """The fields to expect after these rows, or none if the native reader cannot be trusted with them."""
    fields = dict(known)
    names = dict.fromkeys(chain.from_iterable(rows))
    if len(names.keys() | known.keys()) > MAX_COLUMNS:
        return {}
    for name in names:
        values = [value for row in rows if (value := row.get(name)) is not None]
        types = {_TYPES.get(kind) for kind in set(map(type, values))} | {fields.get(name, pa.null())}
        types -= {pa.null()}
        if types == {pa.int64(), _NUMBER} or (types == {pa.int64()} and max(map(abs, values), default=0) >= 2**63):
            types = {_NUMBER}
        if len(types) > 1 or None in types or NESTED in name or re.search('["\0]', name):
            return {}
        fields[name] = types.pop() if types else pa.null()
    fractions = [name for name, kind in fields.items() if kind == _NUMBER]
    return fields if len(fractions) <= _MOST_FRACTIONS and all(name[:1].isalnum() for name in fractions) else {}


def read(block: bytes, fields: Fields) -> pa.RecordBatch | None:
    parsing = pyarrow.json.ParseOptions(explicit_schema=pa.schema(fields), unexpected_field_behavior="error")
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=2**19)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(block), reading, parsing)
    except pa.ArrowException:
        return None
    schema, columns = [], []
    for field, chunks in zip(table.schema, table.columns, strict=True):
        column = chunks.combine_chunks()
        if field.type == _NUMBER and (column := _as_written(block, field.name, column)) is None:
            return None
        tag = {_NUMBER: DIGITS, pa.string(): STRING}.get(field.type)
        schema.append(tagged(field.name, tag) if tag else field)
        columns.append(column)
    return pa.record_batch(columns, schema=pa.schema(schema))


def _as_written(block: bytes, name: str, rounded: pa.Array) -> pa.Array | None:
    """In flat JSON with no quote in any key, `"name":` can only be that key, and a row has it at most once."""
    values = pc.split_pattern(as_one_value(pa.py_buffer(block)), f'"{name}":').values[1:]
    values = pc.binary_slice(values, 0, _LONGEST_NUMBER)
    for end in ",}":
        values = pc.list_element(pc.split_pattern(values, end, max_splits=1), 0)
    if (pc.max(pc.binary_length(values)).as_py() or 0) >= _LONGEST_NUMBER:
        return None
    values = pc.ascii_trim_whitespace(values.view(pa.string()))
    if rounded.null_count:
        values = values.filter(pc.not_equal(values, "null"))
    if len(values) != len(rounded) - rounded.null_count:
        return None  # the key is written another way somewhere
    if holds(values, r"[eE]|-0|0\.0{6}"):
        odd = pc.match_substring_regex(values, _RESPELLED)
        respelled = each(values.filter(odd), lambda number: str(exact_json.decode(number.encode())))
        values = pc.replace_with_mask(values, odd, respelled)
    if rounded.null_count:
        return pc.replace_with_mask(pa.nulls(len(rounded), pa.string()), rounded.is_valid(), values)
    return values
