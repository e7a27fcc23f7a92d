"""copy_floor.py PATH FORMAT [paid]: a floor for a file into PostgreSQL.

pyarrow guesses the types, and feeds one binary COPY while it still reads. Nothing is proved, and no state is kept.
"""

import os
import queue
import sys
import threading
from itertools import chain
from types import SimpleNamespace

import pgpq
import psycopg2
from arrow_files import batches, only_paid

path, kind, *paid = sys.argv[1:]
rows = map(only_paid, batches(path, kind, 2**21)) if paid else batches(path, kind, 2**21)
first, chunks = next(rows), queue.Queue(8)
encoder = pgpq.ArrowToPostgresBinaryEncoder(first.schema)
columns = ", ".join(f"{column.name} {column.data_type.ddl()}" for column in encoder.schema().columns)


def encode():
    chunks.put(encoder.write_header())
    for batch in chain([first], rows):
        if chunk := encoder.write_batch(batch):
            chunks.put(chunk)
    chunks.put(encoder.finish())
    chunks.put(b"")


threading.Thread(target=encode, daemon=True).start()
with psycopg2.connect(os.environ["DATABASE_URL"]) as connection, connection.cursor() as cursor:
    cursor.execute(f"create table if not exists orders ({columns}); delete from orders")
    cursor.copy_expert("copy orders from stdin (format binary)", SimpleNamespace(read=lambda _: chunks.get()))
