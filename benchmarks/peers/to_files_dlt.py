"""to_files_dlt.py CSV FORMAT FOLDER: dlt at its fastest, on Arrow batches and with no compression of JSON."""

import os
import sys

os.environ |= {"DATA_WRITER__DISABLE_COMPRESSION": "true"}
if sys.argv[2] == "jsonl":  # it is rewritten row by row, so two workers pay off
    os.environ |= {"NORMALIZE__WORKERS": "2", "EXTRACT__DATA_WRITER__FILE_MAX_ITEMS": "100000"}

import dlt
import pyarrow.csv

if __name__ == "__main__":
    path, format, folder = sys.argv[1:]
    batches = (batch for batch in pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(block_size=16 * 2**20)))
    names = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL")
    keys = {name.lower().replace("aws_end", "end"): os.environ[name] for name in names if name in os.environ}
    pipeline = dlt.pipeline("files", destination=dlt.destinations.filesystem(folder, credentials=keys or None))
    pipeline.run(batches, table_name="orders", loader_file_format=format)
