"""Parallel split: one cleaned table goes to three places at once, each with a cursor of its own."""

from cronload import Pipeline, destinations, sources

pipeline = Pipeline()

orders = pipeline.extract("orders", sources.Files("examples/data/orders.csv", incremental=True))
paid = orders.filter("status = 'paid'").mask("email", "partial")

paid.load(destinations.Database("paid_orders", mode="merge", key="id"))
paid.load(destinations.Files("lake/orders", format="parquet", partition_by="country"))
paid.load(destinations.Callback(lambda rows: print(f"{len(rows)} paid orders")))
