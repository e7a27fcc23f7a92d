"""Dropping the rows that a folder already holds, for a source that reads its recent rows again.

Beside the data lies a compressed index of each row's key and cursor value. Its older files are sealed, and are opened
only for a read that reaches back to them, so a commit costs as much as the look-back window and no more.
"""

import bisect
import errno
import glob
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from cronload.core.contracts import Load, Rows
from cronload.core.errors import CronloadError
from cronload.destinations.files.formats import read_parquet, write_file
from cronload.destinations.files.manifest import Manifest
from cronload.destinations.files.stores import Store
from cronload.destinations.spelling import identities, small_as_text
from cronload.destinations.window import position, positions

SEAL_ROWS = 20_000
WHOLE_ROW = ("*",)
_SETTINGS = {"memory_limit": "256MB", "threads": "2", "autoinstall_known_extensions": "false"}
_READ = pa.schema({"n": pa.int64(), "id": pa.string(), "place": pa.float64()})


def unseen(rows: Rows, load: Load, manifest: Manifest, store: Store, scratch: Path, new: dict[str, Path]) -> Rows:
    """The rows that are not in the index. They are added to it, in `manifest` and in files put in `new`."""
    key, cursor = load.traits.key, load.traits.cursor
    by = tuple(sorted({*key, cursor})) if key and cursor and len(key) < len(rows.schema) else WHOLE_ROW
    if manifest.files and manifest.indexed_by != by:
        raise _cannot_tell("its rows were written with another key or cursor column, or with none")
    manifest.indexed_by = by
    write_file(Rows(_READ, lambda _: _identified(rows, load, by)), scratch / "read", "parquet")
    lowest = position(load.rereads_from)
    wanted = [name for name, below in manifest.index.items() if below is None or lowest is None or lowest < below]
    held = {name: path for name in wanted if (path := store.fetch(name, scratch))}
    if len(held) < len(wanted):
        raise _cannot_tell("a file of its index is missing")

    with _database(scratch) as db:

        def keep(select: str, name: str) -> int:
            options = "format parquet, compression zstd, parquet_version v2"
            return int(db.execute(f"copy ({select}) to {_literal(scratch / name)} ({options})").fetchall()[0][0])

        identity = "md5(id)" if by == WHOLE_ROW else "id"
        db.execute(f"create view read as select n, {identity} id, place from {_scan([scratch / 'read'])}")
        unheld = f"read anti join {_scan(held.values())} using (id)" if held else "read"
        fresh = f"select min(n) n, id, min(place) place from {unheld} group by id"
        [(count,)] = db.execute(f"create table fresh as {fresh}").fetchall()
        repeated = keep("select n from read anti join fresh using (n) order by n", "repeats")
        if count:
            unsealed = [path for name, path in held.items() if manifest.index[name] is None]
            every = "(select id, place from fresh" + (f" union all from {_scan(unsealed)})" if unsealed else ")")
            bound = position(load.next_rereads_from)
            old = "false" if bound is None else f"coalesce(place < '{bound!r}'::double, false)"
            seal = db.execute(f"select count(*) from {every} where {old}").fetchall()[0][0] >= SEAL_ROWS
            manifest.index = {name: below for name, below in manifest.index.items() if below is not None}
            for condition, below in [(old, bound), (f"not {old}", None)] if seal else [("true", None)]:
                name = f"_cronload_index-{uuid.uuid4().hex[:12]}"
                keep(f"from {every} where {condition} order by id", name)
                manifest.index[name], new[name] = below, scratch / name
    return Rows(rows.schema, lambda names: _without(rows, names, scratch / "repeats"), count) if repeated else rows


@contextmanager
def _database(scratch: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with duckdb.connect(config={"temp_directory": str(scratch / "spill"), **_SETTINGS}) as db:
            yield db.execute("set enable_progress_bar = false")
    except duckdb.IOException as error:
        raise OSError(errno.ENOSPC if "No space" in str(error) else errno.EIO, "its index failed", str(error)) from None


def _scan(paths: Iterable[Path]) -> str:
    files = ", ".join(_literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{files}], hive_partitioning = false)"


def _cannot_tell(reason: str) -> CronloadError:
    return CronloadError(
        f"The source gives some rows again, and the folder cannot tell which it holds: {reason}.",
        "Undo the change, write to a new folder, or run once with --drop to discard the stored rows.",
    )


def _literal(path: Path | str) -> str:
    return "'" + str(path).replace("'", "''") + "'"


def _identified(rows: Rows, load: Load, by: Sequence[str]) -> Iterator[pa.RecordBatch]:
    done, like = 0, load.rereads_from if load.next_rereads_from is None else load.next_rereads_from
    for batch in small_as_text(rows if by == WHOLE_ROW else rows.read(by)):
        columns = [pa.arange(done, done + len(batch)), identities(batch), positions(batch, load.traits.cursor, like)]
        yield pa.record_batch(columns, schema=_READ)
        done += len(batch)


def _without(rows: Rows, names: Sequence[str], repeats: Path) -> Iterator[pa.RecordBatch]:
    """`repeats` holds row numbers, in order."""
    more, numbers, done = read_parquet([repeats]), pa.array([], pa.int64()), 0
    for batch in rows.read(names):
        while len(numbers) < len(batch) and (some := next(more, None)) is not None:
            numbers = pa.concat_arrays([numbers, some[0]])
        here = bisect.bisect_left(numbers, done + len(batch), key=lambda number: number.as_py())
        if here < len(batch):
            yield batch.filter(pc.invert(pc.is_in(pa.arange(done, done + len(batch)), numbers[:here])))
        numbers, done = numbers[here:], done + len(batch)
