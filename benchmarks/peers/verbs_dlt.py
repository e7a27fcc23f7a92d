"""verbs_dlt.py PARQUET QUERY: dlt has no SQL verbs of its own, so it is handed DuckDB's Arrow batches."""

import sys

import dlt
import duckdb

source, query = sys.argv[1:]
database = duckdb.connect(config={"memory_limit": "200MB"})
database.execute(f"create view this as from '{source}'").fetchall()
batches = (batch for batch in database.sql(query).to_arrow_reader(2**17))
pipeline = dlt.pipeline("verbs", destination=dlt.destinations.filesystem("out"))
pipeline.run(batches, table_name="orders", write_disposition="replace", loader_file_format="parquet")
