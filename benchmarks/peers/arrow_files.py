"""Files as Arrow batches, for the peers."""

from datetime import datetime, time

import pyarrow as pa
import pyarrow.compute as pc


def batches(path, kind, block_bytes=16 * 2**20):
    if kind == "csv":
        import pyarrow.csv

        yield from pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(block_size=block_bytes))
    elif kind == "jsonl":
        import pyarrow.json

        yield from pyarrow.json.open_json(path, pyarrow.json.ReadOptions(block_size=block_bytes))
    elif kind == "parquet":
        import pyarrow.parquet

        yield from pyarrow.parquet.ParquetFile(path).iter_batches(block_bytes // 128)
    elif kind == "avro":
        from itertools import islice

        import fastavro

        with open(path, "rb") as file:
            records = fastavro.reader(file)
            while some := list(islice(records, 50_000)):
                yield pa.RecordBatch.from_pylist(some)
    else:
        from python_calamine import CalamineWorkbook

        names, *cells = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()
        *columns, times = map(list, zip(*cells, strict=True))
        times = [at if type(at) is datetime else datetime.combine(at, time()) for at in times]  # midnight is a date
        yield pa.record_batch([*columns, times], names=names)


def only_paid(batch):
    return batch.filter(pc.equal(batch["status"], "paid")).drop_columns("email")
