"""Reading files back as a user would: by pattern, with no manifest, and with other libraries."""

import csv
import io
import json
from decimal import Decimal

import fastavro
import polars


def exact(text):
    return json.loads(text, parse_float=Decimal)


def parse(content, format):
    if format == "parquet":
        return polars.read_parquet(content).to_dicts()
    if format == "avro":
        return list(fastavro.reader(io.BytesIO(content)))
    if format == "csv":
        rows = csv.DictReader(io.StringIO(content.decode(), newline=""))
        return [{name: value or None for name, value in row.items()} for row in rows]
    return exact(content) if format == "json" else [exact(line) for line in content.splitlines()]


def from_disk(folder, format):
    return [row for path in sorted(folder.rglob(f"*.{format}")) for row in parse(path.read_bytes(), format)]


def from_s3(s3, url, format):
    from pyarrow.fs import FileSelector

    found = s3.files.get_file_info(FileSelector(url.removeprefix("s3://"), allow_not_found=True, recursive=True))
    paths = sorted(file.path for file in found if file.is_file and file.extension == format)
    return [row for path in paths for row in parse(s3.get(path), format)]
