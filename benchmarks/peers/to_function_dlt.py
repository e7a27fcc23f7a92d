"""to_function_dlt.py CSV URL|FILE: dlt's custom destination, given Arrow batches. It posts rows, or logs a total."""

import sys

import dlt
import pyarrow.csv
import requests
from dlt.common import json

path, place = sys.argv[1:]
session = requests.Session()
dlt.config["data_writer.disable_compression"] = True


@dlt.destination(loader_file_format="parquet", batch_size=5000, skip_dlt_columns_and_tables=True)
def send(batch, table):
    rows = batch.to_pylist()
    if place.startswith("http"):
        session.post(place, json.dumpb(rows), headers={"Content-Type": "application/json"}).raise_for_status()
    else:
        with open(place, "a") as log:
            print(sum(row["quantity"] for row in rows), file=log)


batches = iter(pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(block_size=16 * 2**20)))
dlt.pipeline("function", destination=send).run(batches, table_name="orders")
