"""dlt at its fastest on files: Arrow batches, Parquet load files and the ADBC driver.

python dlt_files.py PATTERN FORMAT [paid]
"""

import glob
import os
import sys
from datetime import datetime, time

import dlt
import pyarrow as pa
import pyarrow.compute as pc

pattern, kind, *paid = sys.argv[1:]
paths = sorted(glob.glob(pattern))


def batches(path):
    if kind == "csv":
        import pyarrow.csv

        yield from pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(block_size=16 * 2**20))
    elif kind == "jsonl":
        import pyarrow.json

        yield from pyarrow.json.open_json(path, pyarrow.json.ReadOptions(block_size=16 * 2**20))
    elif kind == "parquet":
        import pyarrow.parquet

        yield from pyarrow.parquet.ParquetFile(path).iter_batches(2**17)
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


def arrow():
    if len(paths) > 1:  # one table of all the small files, since each item has a fixed cost
        yield pa.Table.from_batches([batch for path in paths for batch in batches(path)]).combine_chunks()
        return
    for batch in batches(paths[0]):
        yield batch.filter(pc.equal(batch["status"], "paid")).drop_columns("email") if paid else batch


def nested():
    """Nested rows need dlt's own normalizer, which is fastest with CSV load files and two workers."""
    from dlt.common import json

    with open(paths[0], "rb") as file:
        while lines := file.readlines(2**22):
            yield [json.loadb(line) for line in lines]


if __name__ == "__main__":
    dlt.config["data_writer.disable_compression"] = True
    if kind == "nested":
        dlt.config["normalize.workers"] = 2
        dlt.config["data_writer.file_max_items"] = 10_000
    destination = dlt.destinations.postgres(os.environ["DATABASE_URL"])
    pipeline = dlt.pipeline("files", destination=destination, dataset_name="public")
    rows, files = (nested(), "csv") if kind == "nested" else (arrow(), "parquet")
    pipeline.run(rows, table_name="orders", write_disposition="replace", loader_file_format=files)
