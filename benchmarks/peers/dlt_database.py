"""dlt from a table or a collection: dlt_database.py HOW, with SOURCE_URL and DATABASE_URL set"""

import os
import sys

how, source, target = sys.argv[1], os.environ["SOURCE_URL"], os.environ["DATABASE_URL"]
if how == "dicts":
    os.environ["NORMALIZE__WORKERS"] = "2"
    os.environ["DATA_WRITER__FILE_MAX_ITEMS"] = os.environ["DATA_WRITER__BUFFER_MAX_ITEMS"] = "10000"
    os.environ["DATA_WRITER__DISABLE_COMPRESSION"] = "true"

import dlt  # noqa: E402


def table():
    from dlt.sources.sql_database import sql_table

    url = source.replace("postgresql:", "postgresql+psycopg2:").replace("mysql:", "mysql+pymysql:")
    return sql_table(url, "orders", backend="connectorx", backend_kwargs={"conn": source.replace(":////", ":///")})


def batches():
    import duckdb

    yield from duckdb.connect(source.removeprefix("duckdb:///")).sql("from orders").to_arrow_reader(2**17)


def documents():
    import pymongo

    collection = pymongo.MongoClient(source, tz_aware=True).get_default_database().orders
    if how == "pymongoarrow":
        from pymongoarrow.context import PyMongoArrowContext

        for batch in collection.find_raw_batches(batch_size=50_000):
            context = PyMongoArrowContext(None, codec_options=collection.codec_options)
            context.process_bson_stream(batch)
            rows = context.finish()
            ids = [value.hex() for chunk in rows["_id"].chunks for value in chunk.storage.to_pylist()]
            yield rows.drop_columns("_id").append_column("_id", [ids])
    else:
        found = collection.find(batch_size=10_000)
        while page := found.to_list(10_000):
            for document in page:
                document["_id"] = str(document["_id"])
            yield page


if __name__ == "__main__":
    pipeline = dlt.pipeline("database", destination=dlt.destinations.postgres(target), dataset_name="public")
    rows = {"connectorx": table, "duckdb": batches}.get(how, documents)()
    form = "csv" if how == "dicts" else "parquet"
    pipeline.run(rows, table_name="orders", write_disposition="replace", loader_file_format=form)
