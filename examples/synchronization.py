"""Synchronization: three extracts run side by side, and one query waits for them all."""

from cronload import Pipeline, destinations, sources

pipeline = Pipeline()

hours = [pipeline.extract(f"hour_{h}", sources.Files(f"examples/data/logs/{h:02}.jsonl")) for h in range(3)]
day = pipeline.union(hours).sql("select page, count(*) as hits from this group by page")
day.load(destinations.Database("hits", mode="replace"))
