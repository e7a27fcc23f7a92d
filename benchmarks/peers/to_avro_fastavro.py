"""to_avro_fastavro.py CSV FOLDER: a plain loop, with the types known in advance, no nulls and no compression."""

import csv
import os
import sys
from datetime import date, datetime
from decimal import Decimal

import fastavro

COLUMNS = {
    **dict.fromkeys(("order_id", "customer_id"), ("long", int)),
    **dict.fromkeys(("name", "email", "country", "status"), ("string", str)),
    "quantity": ("long", int),
    "amount": ({"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}, Decimal),
    "ordered_on": ({"type": "int", "logicalType": "date"}, date.fromisoformat),
    "updated_at": ({"type": "long", "logicalType": "timestamp-micros"}, datetime.fromisoformat),
}
schema = {"type": "record", "name": "Row", "fields": [{"name": n, "type": t} for n, (t, _) in COLUMNS.items()]}
parsers = [(name, parse) for name, (_, parse) in COLUMNS.items()]
path, folder = sys.argv[1:]
os.makedirs(folder)
with open(path, newline="") as source, open(f"{folder}/orders.avro", "wb") as target:
    lines = csv.reader(source)
    next(lines)
    records = ({name: parse(cell) for (name, parse), cell in zip(parsers, line, strict=True)} for line in lines)
    fastavro.writer(target, fastavro.parse_schema(schema), records)
