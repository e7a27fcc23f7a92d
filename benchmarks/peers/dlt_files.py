"""dlt at its fastest on files: Arrow batches, Parquet load files and the ADBC driver.

python dlt_files.py PATTERN FORMAT [paid]
"""

import glob
import os
import sys

import dlt
import pyarrow as pa
from arrow_files import batches, only_paid

pattern, kind, *paid = sys.argv[1:]
paths = sorted(glob.glob(pattern))


def arrow():
    if len(paths) > 1:  # one table of all the small files, since each item has a fixed cost
        yield pa.Table.from_batches([batch for path in paths for batch in batches(path, kind)]).combine_chunks()
        return
    for batch in batches(paths[0], kind):
        yield only_paid(batch) if paid else batch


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
