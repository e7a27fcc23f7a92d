"""PyAirbyte into its PostgreSQL cache, with its cheapest write strategy and no `check`."""

import os
import sys
from urllib.parse import urlsplit

import airbyte
from airbyte.caches import PostgresCache

url = urlsplit(os.environ["DATABASE_URL"])
place = {"host": url.hostname, "port": url.port, "database": url.path[1:], "schema_name": "public"}
cache = PostgresCache(username=url.username, password=url.password, **place)
source = airbyte.get_source("source-recorded", local_executable=sys.argv[1], config={"path": sys.argv[2]})
source.read(cache, streams=["orders"], write_strategy="replace", force_full_refresh=True, skip_validation=True)
