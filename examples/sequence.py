"""Sequence: load, then summarise in R, then tell someone."""

from cronload import Pipeline, destinations, sources

pipeline = Pipeline()


def tell(run):
    print(f"The report for {run.scheduled_for:%Y-%m-%d} is ready")


orders = pipeline.extract("orders", sources.Files("examples/data/orders.csv"))
loaded = orders.load(destinations.Database("orders", mode="merge", key="id"))

totals = pipeline.command("totals", ["Rscript", "examples/totals.R", "{input}", "{output}"], table=orders)
loaded >> totals
totals.load(destinations.Database("totals", mode="replace")) >> pipeline.task("tell", tell)
