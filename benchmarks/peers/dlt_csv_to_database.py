"""dlt_csv_to_database.py FILE URL replace|upsert|delete-insert: Arrow batches and Parquet load files.

They are loaded by ADBC where its driver is installed: PostgreSQL and SQLite. The one for MySQL is not on PyPI.
"""

import sys

import dlt
import pyarrow.csv

path, url, how = sys.argv[1:]
dlt.config["data_writer.disable_compression"] = True
if url.startswith(("postgres", "redshift")):
    destination, dataset = dlt.destinations.postgres(url.replace("redshift:", "postgresql:")), "public"
elif url.startswith("duckdb"):
    destination, dataset = dlt.destinations.duckdb(url.removeprefix("duckdb:///")), "main"
else:
    destination = dlt.destinations.sqlalchemy(url.replace("mysql:", "mysql+pymysql:"))
    dataset = "main" if url.startswith("sqlite") else url.rpartition("/")[2]
mode = {"write_disposition": {"disposition": "merge", "strategy": how}, "primary_key": "id"}
dlt.pipeline("orders", destination=destination, dataset_name=dataset).run(
    iter(pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(block_size=16 * 2**20))),
    table_name="orders",
    loader_file_format="insert_values" if url.startswith("redshift") else "parquet",
    **({"write_disposition": how} if how == "replace" else mode),
)
