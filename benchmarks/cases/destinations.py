"""A CSV of orders to Parquet, JSON Lines, Avro and Kafka."""

import shutil
from pathlib import Path

import duckdb
import fastavro

from benchmarks import orders
from benchmarks.harness import DLT, Bench, case
from tests.support.kafka import kafka_cluster

PATHWAY = ("pathway==0.33.*", "opentelemetry-sdk<1.39")


def _source(bench: Bench, count: int) -> Path:
    """The orders, with `id` renamed, since Pathway keeps that name for itself."""
    plain = orders.file(bench, "csv", count)
    return bench.input(f"orders-{count}-order_id.csv", lambda path: path.write_bytes(b"order_" + plain.read_bytes()))


def _to_files(bench: Bench, format: str) -> None:
    count = bench.rows(1_000_000)
    source, out = _source(bench, count), bench.folder("output") / "out"

    def loaded() -> object:
        files = [str(path) for path in out.rglob(f"*.{format}") if "_dlt" not in str(path)]
        if format == "avro":
            with open(files[0], "rb") as file:
                return sum(row["order_id"] + row["quantity"] + row["amount"] for row in fastavro.reader(file))
        reader = "read_parquet" if format == "parquet" else "read_json"
        return duckdb.sql(orders.SUMMARY.format(f"(select order_id as id, * from {reader}({files}))")).fetchall()

    options = {"before": lambda: shutil.rmtree(out, ignore_errors=True), "loaded": loaded}
    ours = bench.ours(
        f'pipeline.extract("orders", sources.Files("{source}")).load(destinations.Files("{out}", format="{format}"))',
        **options,
    )
    if format == "avro":
        peers = [bench.peer("fastavro loop", ["fastavro"], "to_avro_fastavro.py", source, out, **options)]
    else:
        peers = [bench.peer("dlt", DLT, "to_files_dlt.py", source, format, out, **options)]
    if format == "jsonl":  # Pathway writes Parquet only as Delta Lake or Iceberg, and for Delta asks for a licence key
        peers.append(bench.peer("Pathway", PATHWAY, "to_streams_pathway.py", source, format, out, **options))
    bench.race(f"{count:,} rows, CSV to {format} files", ours, *peers, target=1 if format == "avro" else 2)


@case
def to_parquet(bench: Bench) -> None:
    _to_files(bench, "parquet")


@case
def to_jsonl(bench: Bench) -> None:
    _to_files(bench, "jsonl")


@case
def to_avro(bench: Bench) -> None:
    _to_files(bench, "avro")


@case
def to_kafka(bench: Bench) -> None:
    """The broker is librdkafka's mock, in this process, so that it is the producers that are measured."""
    count, cluster = bench.rows(1_000_000), bench.cleanup.enter_context(kafka_cluster())
    source = _source(bench, count)
    kafka = f'destinations.Kafka("{cluster.brokers}", topic="cronload", key="order_id")'
    ours = bench.ours(
        f'pipeline.extract("orders", sources.Files("{source}")).load({kafka})',
        extras="kafka",
        loaded=lambda: cluster.count("cronload"),
    )
    ours.before = lambda: [path.unlink() for path in ours.folder.glob("warehouse.db*")]
    arguments = ("to_streams_pathway.py", source, "kafka", cluster.brokers)
    pathway = bench.peer("Pathway", PATHWAY, *arguments, loaded=lambda: cluster.count("pathway"))
    bench.race(f"{count:,} rows, CSV to Kafka", ours, pathway, target=2)
