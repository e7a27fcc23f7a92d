"""Arrow from elsewhere, in our own few types. Structs become columns, and lists become JSON."""

from collections.abc import Iterator
from decimal import Decimal

import pyarrow as pa

from cronload.columns import kinds
from cronload.columns.arrow import Column, batch_of, field_of, tag_of, type_of
from cronload.columns.convert import as_text, each
from cronload.columns.names import NESTED, shown
from cronload.core import exact_json
from cronload.core.errors import CronloadError


def standardize(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Any Arrow batch in the types of `field_of`. Nanoseconds that are not zero make a column text."""
    columns = [column for pair in zip(batch.schema, batch.columns, strict=True) for column in _standard(*pair)]
    names = [field.name for field, _ in columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise CronloadError(f"Two columns are called {shown(twice)}.", "Give one of them another name.")
    return batch_of(columns, batch.num_rows)


def _standard(field: pa.Field, array: pa.Array) -> Iterator[Column]:
    name, held, types = field.name, array.type, pa.types
    if tag_of(field):
        yield field, array
    elif types.is_dictionary(held):
        yield from _standard(field.with_type(held.value_type), array.dictionary_decode())
    elif types.is_struct(held):
        for child, values in zip(held, array.flatten(), strict=True):
            yield from _standard(child.with_name(name + NESTED + child.name), values)
    elif types.is_nested(held):
        values = array.to_pylist(maps_as_pydicts="strict")
        yield field_of(name, kinds.JSON), pa.array([v if v is None else exact_json.encode(v) for v in values], "string")
    elif isinstance(held, pa.BaseExtensionType):
        if held.extension_name == "arrow.json":
            yield field_of(name, kinds.JSON), array.storage.cast(pa.string())
        elif held.extension_name == "arrow.uuid":
            yield field_of(name, kinds.UUID), each(array, str)
        else:
            yield from _standard(field.with_type(held.storage_type), array.storage)
    elif types.is_duration(held):
        per_second = {"s": 0, "ms": 3, "us": 6, "ns": 9}[held.unit]
        yield (
            field_of(name, kinds.INTERVAL),
            each(array.cast("int64"), lambda n: f"PT{Decimal(n).scaleb(-per_second):f}S"),
        )
    elif types.is_interval(held):
        yield field_of(name, kinds.INTERVAL), each(array, lambda v: f"P{v[0]}M{v[1]}DT{Decimal(v[2]).scaleb(-9):f}S")
    else:
        kind = _kind_for(held)
        if kind == kinds.NUMBER or (kind == kinds.FLOAT and held != pa.float64()):
            array = array.cast(pa.string())  # so that the float32 0.1 stays 0.1
        try:
            yield field_of(name, kind), array.cast(type_of(kind))
        except pa.ArrowInvalid:  # no destination's times hold nanoseconds
            yield field_of(name, kinds.TEXT), as_text(array, kind)


def _kind_for(held: pa.DataType) -> kinds.Kind:
    types = pa.types
    if types.is_decimal(held):
        fits = held.precision <= kinds.DECIMAL_DIGITS and 0 <= held.scale <= kinds.DECIMAL_DIGITS
        return kinds.Kind("decimal", held.scale) if fits else kinds.NUMBER
    if types.is_timestamp(held):
        return kinds.TIMESTAMPTZ if held.tz else kinds.TIMESTAMP
    families = [
        (types.is_null, kinds.NULL),
        (types.is_boolean, kinds.BOOLEAN),
        (types.is_uint64, kinds.Kind("decimal", 0)),
        (types.is_integer, kinds.INTEGER),
        (types.is_floating, kinds.FLOAT),
        (types.is_date, kinds.DATE),
        (types.is_time, kinds.TIME),
        (lambda held: "binary" in str(held), kinds.BINARY),
    ]
    return next((kind for belongs, kind in families if belongs(held)), kinds.TEXT)
