"""A CSV of orders to files, S3, Kafka, Logstash and a function."""

import shutil
from pathlib import Path

import duckdb
import fastavro
import pyarrow.parquet as pq
from pyarrow import fs

from benchmarks import orders
from benchmarks.harness import DLT, PATHWAY, Bench, Side, case
from tests.support.kafka import kafka_cluster
from tests.support.s3 import s3_server
from tests.support.web import serve

SUMMARY = orders.SUMMARY.format("(select order_id as id, * from {})")


def _to(source: Path, destination: str) -> str:
    return f'pipeline.extract("orders", sources.Files("{source}")).load(destinations.{destination})'


def _avro_rows(paths: list[str]):
    for path in paths:
        with open(path, "rb") as file:
            yield from fastavro.reader(file)


def _forget_cursors(side: Side) -> Side:
    side.before = lambda: [path.unlink() for path in side.folder.glob("warehouse.db*")]
    return side


def _to_files(bench: Bench, format: str) -> None:
    count = bench.rows(1_000_000)
    source, out = orders.for_pathway(bench, count), bench.folder("output") / "out"

    def loaded() -> object:
        files = [str(path) for path in out.rglob(f"*.{format}") if "_dlt" not in str(path)]
        if format == "avro":
            return sum(row["order_id"] + row["quantity"] + row["amount"] for row in _avro_rows(files))
        return duckdb.sql(SUMMARY.format(f"read_{format.replace('jsonl', 'json')}({files})")).fetchall()

    options = {"before": lambda: shutil.rmtree(out, ignore_errors=True), "loaded": loaded}
    destination = f'Files("{out}", format="{format}")'
    ours = bench.ours(_to(source, destination), copy=[source, out / f"orders.{format}"], **options)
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
def to_csv(bench: Bench) -> None:
    _to_files(bench, "csv")


@case
def to_s3(bench: Bench) -> None:
    count, server = bench.rows(1_000_000), bench.cleanup.enter_context(s3_server())
    source, folder = orders.for_pathway(bench, count), "lake/out"

    def loaded() -> object:
        listed = server.files.get_file_info(fs.FileSelector(folder, recursive=True))
        rows = pq.read_table([file.path for file in listed if file.extension == "parquet"], filesystem=server.files)
        return duckdb.from_arrow(rows).query("rows", SUMMARY.format("rows")).fetchall()

    options = {"env": server.env, "before": lambda: server.files.delete_dir_contents("lake"), "loaded": loaded}
    ours = bench.ours(_to(source, f'Files("s3://{folder}")'), copy=[source, f"s3://{folder}"], **options)
    dlt = bench.peer("dlt[s3]", (*DLT, "dlt[s3]"), "to_files_dlt.py", source, "parquet", f"s3://{folder}", **options)
    bench.race(f"{count:,} rows, CSV to Parquet on S3", ours, dlt, target=2)


@case
def to_avro(bench: Bench) -> None:
    _to_files(bench, "avro")


@case
def to_kafka(bench: Bench) -> None:
    """The broker is librdkafka's mock, in this process, so that it is the producers that are measured."""
    count, cluster = bench.rows(1_000_000), bench.cleanup.enter_context(kafka_cluster())
    source = orders.for_pathway(bench, count)
    counts = [0]

    def new_messages() -> int:
        counts.append(cluster.count("orders"))
        return counts[-1] - counts[-2]

    kafka = f'Kafka("{cluster.brokers}", topic="orders", key="order_id")'
    ours = _forget_cursors(bench.ours(_to(source, kafka), extras="kafka", loaded=new_messages))
    pathway = bench.peer(
        "Pathway", PATHWAY, "to_streams_pathway.py", source, "kafka", cluster.brokers, loaded=new_messages
    )
    bench.race(f"{count:,} rows, CSV to Kafka", ours, pathway, target=2)


@case
def to_logstash(bench: Bench) -> None:
    """The server only counts the events. Pathway's writer sends a request for each row, so dlt is the peer."""

    def count_events(request) -> str:
        server.requests.clear()
        counts.append(request.body.count(b'"order_id"'))
        return "ok"

    count, counts, server = bench.rows(1_000_000), [], bench.cleanup.enter_context(serve(count_events))
    source, checks = orders.for_pathway(bench, count), {"loaded": lambda: (sum(counts), counts.clear())}
    ours = _forget_cursors(bench.ours(_to(source, f'Logstash("{server.url}", key="order_id")'), **checks))
    dlt = bench.peer("dlt", DLT, "to_function_dlt.py", source, server.url, **checks)
    bench.race(f"{count:,} rows, CSV to a stand-in for Logstash", ours, dlt, target=2)


@case
def to_callback(bench: Bench) -> None:
    source, log = orders.for_pathway(bench, count := bench.rows(1_000_000)), bench.folder("callback") / "totals"
    checks = {"loaded": lambda: (sum(map(int, log.read_text().split())), log.unlink())}
    function = f"lambda rows: print(sum(row['quantity'] for row in rows), file=open('{log}', 'a'))"
    ours = _forget_cursors(bench.ours(_to(source, f'Callback({function}, key="order_id")'), **checks))
    dlt = bench.peer("dlt", DLT, "to_function_dlt.py", source, log, **checks)
    bench.race(f"{count:,} rows, CSV to a function that takes dicts", ours, dlt, target=2)
