"""A floor for the verbs: Parquet through one bare query to Parquet, with no types proved and no state kept."""

import sys

import duckdb

source, query = sys.argv[1:]
database = duckdb.connect(config={"memory_limit": "200MB"})
database.execute(f"create view this as from '{source}'; copy ({query}) to 'out.parquet'").fetchall()
