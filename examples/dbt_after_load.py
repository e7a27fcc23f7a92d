"""dbt after a load. Add the line `dbt-postgres` to pipelines/requirements.txt."""

from cronload import Pipeline, destinations, sources

pipeline = Pipeline()

orders = pipeline.extract("orders", sources.Files("examples/data/orders.csv")).drop("email")
orders.load(destinations.Database("orders", mode="merge", key="id")) >> pipeline.command(
    "dbt", ["dbt", "build", "--project-dir", "examples/dbt", "--profiles-dir", "examples/dbt"], warehouse=True
)
