"""A repository's commits, with every e-mail address removed."""

from cronload import Pipeline, destinations, env, sources

pipeline = Pipeline()

repository = env("SOURCE_REPOSITORY", None) or env("GITHUB_REPOSITORY", None)
source = sources.GitHub(repository, "commits") if repository else sources.Git(".")

commits = pipeline.extract("commits", source)
commits.scrub_emails().load(destinations.Database("commits", mode="merge", key="sha"))
