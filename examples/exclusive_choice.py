"""Exclusive choice: Parquet on even days and Avro on odd ones. The task after the choice runs either way."""

from cronload import Pipeline, destinations, sources

pipeline = Pipeline()

orders = pipeline.extract("orders", sources.Files("examples/data/orders.csv")).drop("email")
pipeline.choose(
    lambda run: "parquet" if run.scheduled_for.day % 2 == 0 else "avro",
    parquet=orders.load(destinations.Files("lake/orders.parquet")),
    avro=orders.load(destinations.Files("lake/orders.avro")),
) >> pipeline.task("tell", lambda: print("Exported"))
