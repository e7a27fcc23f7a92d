"""Commits as they are pushed, without their e-mail addresses, to JSON Lines, PostgreSQL and Kafka.

Name your repository in examples/github.yaml, set GITHUB_TOKEN, DATABASE_URL and KAFKA_BROKERS, and run:

    cronload run examples/live_commits.py --follow --every 30s

The connector reads by date, so it misses a commit that is pushed long after it was made. sources.GitHub does not.
"""

from cronload import Pipeline, destinations, env, sources

pipeline = Pipeline(schedule="manual")

commits = pipeline.extract("commits", sources.Airbyte("examples/github.yaml", "commits")).scrub_emails()

commits.load(destinations.Files("lake/commits", format="jsonl"))
commits.load(destinations.Database("commits", mode="merge", key="sha"))
commits.load(destinations.Kafka(env("KAFKA_BROKERS"), topic="commits", key="sha"))
