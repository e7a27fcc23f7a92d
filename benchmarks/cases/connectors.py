"""Recorded Airbyte and Singer streams into PostgreSQL, beside PyAirbyte and Meltano's target."""

import json
import shlex
import sys
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks import orders
from benchmarks.harness import PEERS, Bench, Side, case
from tests.support.peers import environment

AIRBYTE = (
    '{"type":"RECORD","record":{"stream":"orders","data":%s,"emitted_at":1767225600000}}\n',
    '{"type":"STATE","state":{"type":"STREAM","stream":{"stream_descriptor":{"name":"orders"},"stream_state":%s}}}\n',
)
SINGER = '{"type":"RECORD","stream":"orders","record":%s}\n', '{"type":"STATE","value":%s}\n'
SUMMARY = orders.SUMMARY.format("orders")


def _recorded(bench: Bench, kind: str, count: int, record: str, state: str) -> tuple[Side, Path, Path]:
    """Our side, the connector, and the recording that it plays."""

    def make(path: Path) -> None:
        with rows.open() as lines, path.open("w") as out:
            for number, line in enumerate(lines, 1):
                out.write(record % line.rstrip())
                if number % 10_000 == 0 or number == count:
                    out.write(state % json.dumps({"id": number}))

    rows = orders.file(bench, "jsonl", count)
    recording, folder = bench.input(f"{kind.lower()}-orders-{count}.jsonl", make), bench.folder("connector")
    connector, connection = folder / "source-recorded", folder / "connection.yaml"
    connector.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{PEERS / "recorded_source.py"}" "$@"\n')
    connector.chmod(0o755)
    connection.write_text(json.dumps({"source": {"executable": str(connector), "config": {"path": str(recording)}}}))
    pipeline = f'pipeline.extract("orders", sources.{kind}("{connection}", "orders"), full=True).{orders.REPLACE}'
    return bench.ours(pipeline, extras="connectors", **bench.into_postgres(SUMMARY)), connector, recording


@case
def airbyte(bench: Bench) -> None:
    ours, *connector = _recorded(bench, "Airbyte", count := bench.rows(100_000), *AIRBYTE)
    offline = bench.into_postgres(SUMMARY, AIRBYTE_OFFLINE_MODE="1", NO_LIVE_PROGRESS="1")  # no telemetry, no registry
    peer = bench.peer("PyAirbyte", ["airbyte==0.71.3"], "pyairbyte_postgres.py", *connector, **offline)
    bench.race(f"A recorded Airbyte stream of {count:,} rows to PostgreSQL", ours, peer, target=2)


@case
def singer(bench: Bench) -> None:
    ours, tap, recording = _recorded(bench, "Singer", count := bench.rows(100_000), *SINGER)
    options, folder = bench.into_postgres(SUMMARY), bench.folder("target")
    url = urlsplit(options["env"]["DATABASE_URL"])
    config = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
    config |= {"database": url.path[1:], "default_target_schema": "public", "use_copy": True, "validate_records": False}
    (folder / "target.json").write_text(json.dumps(config | {"add_record_metadata": False, "activate_version": False}))
    (folder / "tap.json").write_text(json.dumps({"path": str(recording)}))
    target = environment("target-postgres", "meltanolabs-target-postgres").with_name("target-postgres")
    pipe = f"{shlex.quote(str(tap))} --config tap.json | {shlex.quote(str(target))} --config target.json"
    peer = Side("target-postgres", [["sh", "-c", pipe]], folder, **options)
    bench.race(f"A recorded Singer stream of {count:,} rows to PostgreSQL", ours, peer, target=2)
