"""Handing rows to the user's function, and taking its results so that what it left alone keeps its type."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cronload.columns import frames, kinds
from cronload.columns.arrow import Column, batch_of, kind_of, pieces, tag_of
from cronload.columns.records import Shredder, as_values
from cronload.core import exact_json
from cronload.core.contracts import Records, Rows, VerbContext
from cronload.core.errors import CronloadError, explain, require, shape

Function = Callable[[Any], Any]
_DICTS_BYTES = 2**19  # of Arrow; as dicts they take about twenty times that


def by_row(function: Function, rows: Rows, context: VerbContext) -> Iterator[Records]:
    shredder, names, done = _shredder(context), rows.schema.names, 0
    for batch in pieces(rows, _DICTS_BYTES):
        given = dict(zip(names, map(as_values, batch.schema, batch.columns), strict=True))
        results: list[dict[str, Any]] = []
        origins: list[int] = []
        try:
            for place, values in enumerate(zip(*given.values(), strict=True)):
                row = dict(zip(names, values))  # noqa: B905
                if type(result := function(row)) is dict:
                    results.append(result if result is row else result.copy())
                    origins.append(place)
                elif result is not None:
                    results += _dicts(result)
                    origins += repeat(place, len(results) - len(origins))
        except Exception as error:
            raise _located(error, f"Row {done + place + 1:,}") from None
        done += len(batch)
        if results:
            yield batch_of(list(_columns(results, origins, batch, given, shredder)), len(results))


def _shredder(context: VerbContext) -> Shredder:
    return Shredder(context.notes, [name for name, kind in context.known.items() if kind == "json"])


def _located(error: Exception, where: str) -> CronloadError:
    safe = explain(error)
    return type(safe)(f"{where}: {safe}", private=safe.private)


def _dicts(result: Any) -> Iterator[dict[str, Any]]:
    """Copies, since a function may yield one dict again and again."""
    several = isinstance(result, Iterable) and not isinstance(result, Mapping | str | bytes)
    for row in result if several else [result]:
        if not isinstance(row, Mapping):
            raise CronloadError(f"The function gave {shape(row)}.", "Return a dict, several dicts, or None.")
        yield dict(row)


def _columns(
    results: list[dict[str, Any]],
    origins: list[int],
    batch: pa.RecordBatch,
    given: Mapping[str, list[Any]],
    shredder: Shredder,
) -> Iterator[Column]:
    in_place = origins == list(range(len(batch)))
    for key in dict.fromkeys(chain.from_iterable(results)):
        values = list(map(dict.get, results, repeat(key)))
        if key in given:
            field = batch.schema.field(key)
            same = all(map(operator.is_, values, given[key] if in_place else map(given[key].__getitem__, origins)))
            # A list or a dict may have been changed in place.
            if kind_of(field) == kinds.JSON and (same or any(isinstance(value, dict | list) for value in values)):
                yield field, pa.array([v if v is None else exact_json.encode(v) for v in values], pa.string())
                continue
            if same:
                yield field, batch[key] if in_place else batch[key].take(origins)
                continue
        yield from shredder.columns(values, (key,))


def by_batch(function: Function, rows: Rows) -> Iterator[Records]:
    done = 0
    for batch in rows:
        try:
            result = function(batch)
            for part in result if isinstance(result, Iterator) else [result]:
                if isinstance(part, list) and not (part and isinstance(part[0], pa.RecordBatch | pa.Table)):
                    yield part
                elif part is not None:
                    yield from (_retagged(_table(one), batch) for one in (part if isinstance(part, list) else [part]))
        except Exception as error:
            raise _located(error, f"Rows {done + 1:,} to {done + len(batch):,}") from None
        done += len(batch)


def _table(result: Any) -> pa.Table:
    if not isinstance(result, Mapping) and not hasattr(result, "__arrow_c_stream__"):
        raise CronloadError(f"The function gave {shape(result)}.", "Return an Arrow batch or table, or None.")
    return pa.table(result)


def _retagged(table: pa.Table, given: pa.RecordBatch | pa.Table) -> pa.Table:
    """Text is JSON, a UUID and so on if it came from such a column of the same name, and only then."""
    for place, field in enumerate(table.schema):
        if field.name in given.schema.names and tag_of(before := given.schema.field(field.name)):
            values = table[place]
            if field.type in (pa.string(), pa.large_string(), pa.string_view()):
                values = values.cast(pa.string())
                same = values.equals(pa.chunked_array(given[field.name])) or _among(values, given[field.name])
                table = table.set_column(place, before if same else before.remove_metadata(), values)
    return table


def _among(values: pa.ChunkedArray, given: pa.Array | pa.ChunkedArray) -> bool:
    return pc.all(pc.is_in(values.drop_null(), given)).as_py() is not False


def as_frame(function: Function, rows: Rows, context: VerbContext) -> Iterator[Records]:
    pandas = require("pandas", "pandas")
    table = pa.Table.from_batches(rows, rows.schema)
    # NumPy's own integers and booleans have no null, so pandas would make floats and objects of them.
    frame = table.to_pandas(types_mapper={pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}.get)
    try:
        result = function(frame.copy())
    except Exception as error:
        raise explain(error) from None
    if result is None:
        return
    if not isinstance(result, pandas.DataFrame):
        raise CronloadError(f"The function gave {shape(result)}.", "Return a DataFrame, or None.")
    result = frames.with_index(result)  # such as the keys of a groupby
    shredder, columns = _shredder(context), list[Column]()
    for label, series in result.items():
        name = frames.name_of(label)
        if name in frame and series.equals(frame[name]):
            columns.append((table.schema.field(name), table[name].combine_chunks()))
        elif series.dtype == object:
            values = series.where(series.notna(), None).tolist()
            if name in frame and set(map(id, values)) <= {id(None), *map(id, frame[name].to_numpy())}:
                columns.append((field := table.schema.field(name), pa.array(values, field.type)))
            else:
                columns += shredder.columns(values, (name,))
        else:
            part = _retagged(pa.table({name: pa.array(series)}), table)
            columns.append((part.schema.field(0), part[0].combine_chunks()))
    yield batch_of(columns, len(result))
