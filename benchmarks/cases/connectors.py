"""A recorded Airbyte stream into PostgreSQL, beside PyAirbyte."""

import json
import sys
from pathlib import Path

from benchmarks import orders
from benchmarks.harness import PEERS, Bench, case
from tests.support.servers import query

RECORD = '{"type":"RECORD","record":{"stream":"orders","data":%s,"emitted_at":1767225600000}}\n'
STATE = (
    '{"type":"STATE","state":{"type":"STREAM","stream":{"stream_descriptor":{"name":"orders"},"stream_state":%s}}}\n'
)


@case
def airbyte(bench: Bench) -> None:
    count = bench.rows(100_000)
    rows = orders.file(bench, "jsonl", count)

    def record(path: Path) -> None:
        with rows.open() as lines, path.open("w") as out:
            for number, line in enumerate(lines, 1):
                out.write(RECORD % line.rstrip())
                if number % 10_000 == 0 or number == count:
                    out.write(STATE % json.dumps({"id": number}))

    recording, folder = bench.input(f"airbyte-orders-{count}.jsonl", record), bench.folder("connector")
    connector, connection = folder / "source-recorded", folder / "connection.yaml"
    connector.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{PEERS / "recorded_source.py"}" "$@"\n')
    connector.chmod(0o755)
    connection.write_text(json.dumps({"source": {"executable": str(connector), "config": {"path": str(recording)}}}))

    def into_empty_database(**env: str) -> dict:
        url = bench.postgres.new_database()
        empty = "drop schema if exists public, cronload cascade; create schema public"
        return {
            "env": {"DATABASE_URL": url, **env},
            "before": lambda: query(url, empty),
            "loaded": lambda: query(url, orders.SUMMARY.format("orders")),
        }

    pipeline = f"""
        rows = pipeline.extract("orders", sources.Airbyte("{connection}", "orders"), full=True)
        rows.load(destinations.Database("orders", mode="replace"))
    """
    offline = into_empty_database(AIRBYTE_OFFLINE_MODE="1", NO_LIVE_PROGRESS="1")  # no telemetry, no registry
    bench.race(
        f"A recorded Airbyte stream of {count:,} rows to PostgreSQL",
        bench.ours(pipeline, extras="connectors", **into_empty_database()),
        bench.peer("PyAirbyte", ["airbyte==0.71.3"], "pyairbyte_postgres.py", connector, recording, **offline),
        target=2,
    )
